"""The nodes of one Slurm job: salloc gets them, srun starts an agent on each, and scancel gives them back."""

import argparse
import contextlib
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from .._errors import Error
from .._launch import gpus
from .._net import sockets
from .._spec.command import Option
from .._spec.shape import Shape
from .._util import events, plural
from .._watchdog.client import watchdog
from .base import Disconnect, Launcher, quoted, spread

_PROGRAMS = ("salloc", "srun", "squeue", "scontrol", "scancel")
_TIMEOUT = 30
# With these, salloc would run no job that tfnb can use, or one that it can't find.
_TAKEN_SLURM_OPTIONS = ("no-shell", "ntasks", "ntasks-per-node", "quiet", "clusters", "help", "usage", "version")
_SLOWEST_POLL = 15.0  # squeue is a call to the scheduler that everyone shares


class SlurmLauncher(Launcher):
    """The launcher for the nodes of one Slurm job. Its setting is salloc's long options; "" for one with no value."""

    name = keyword = "slurm"
    options = (
        Option("--nodes N", "Slurm: the number of nodes"),
        Option("--partition P", "Slurm: the partition"),
        Option("--time T", "Slurm: the time limit"),
        Option("--account A", "Slurm: the account"),
        Option("--slurm K=V", "Slurm: any other long option of salloc; may be repeated", action="append", default=[]),
    )
    fix_hint = "For a new job, run the start again with --replace."
    _job = ""

    def _passes_on(self, variable: str) -> bool:
        # The notebook may itself run in a job, whose variables would make srun a step of that one.
        of_a_job = variable.startswith(("SLURM_", "SRUN_", "SQUEUE_", "SCANCEL_"))
        # CUDA_VISIBLE_DEVICES speaks of this host's GPUs.
        return variable.startswith("SLURM_CONF") or not (of_a_job or variable == gpus.VISIBLE)

    @classmethod
    def from_flags(cls, given: argparse.Namespace) -> dict[str, str] | None:
        named = {name: getattr(given, name) for name in ("nodes", "partition", "time", "account")}
        others = dict(option.partition("=")[::2] for option in given.slurm)
        return others | {name: value for name, value in named.items() if value is not None} or None

    @classmethod
    def checked(cls, setting: Any, shape: Shape) -> dict[str, str]:
        setting = setting or {}
        if not isinstance(setting, Mapping):
            raise Error(f"slurm is {setting!r}.", 'Give a dict, as in: slurm={"partition": "gpu", "time": "1:00:00"}')
        options: dict[str, str] = {}
        for key, value in setting.items():
            name = str(key).removeprefix("--").replace("_", "-")
            if not re.fullmatch(r"[a-z][a-z0-9-]+", name) or not isinstance(value, str | int):
                raise Error(f"{key}={value!r} is not an option of Slurm.", "Give a long option, as in: --slurm mem=8G")
            if name in _TAKEN_SLURM_OPTIONS or "\0" in str(value):
                raise Error(
                    f"tfnb can't pass --{name} on to Slurm.", "It runs one process a node. Leave the option out."
                )
            if value is not False:
                options[name] = "" if value is True else str(value)
        nodes, tasks = options.get("nodes", "1"), len(shape.names)
        if not re.fullmatch(r"[0-9]{1,9}", nodes) or not 1 <= int(nodes) <= tasks:
            raise Error(f"nodes is {nodes!r}, for {plural(tasks, 'task')}.", f"Give a whole number from 1 to {tasks}.")
        return options

    def flags(self) -> list[str]:
        flags = [f"--slurm {name}{'=' if value else ''}{value}" for name, value in self.setting.items()]
        return ["--launcher slurm", *flags, *super().flags()]

    @staticmethod
    def inspect_host() -> str:
        os.environ.setdefault(gpus.VISIBLE, "")  # a node's other GPUs belong to other jobs
        return sockets.source_toward(os.environ["SLURM_LAUNCH_NODE_IPADDR"])

    def _request(self) -> dict[str, str]:
        """salloc's options. Every node is asked for what the busiest needs, and the user's own options win."""
        tasks = self._shape.names
        homes = spread(tasks, [str(node) for node in range(int(self.setting.get("nodes", 1)))], {})
        request = {"job-name": "tfnb", "nodes": "1"}
        request["cpus-per-task"] = str(max(Counter(homes.values()).values()) * (self._options.threads or 1))
        workers = max(Counter(homes[task] for task in gpus.gpu_tasks(tasks)).values(), default=0)
        if self._options.gpus and workers and not any(name.startswith("gpus") for name in self.setting):
            request["gres"] = f"gpu:{workers * self._options.gpus}"
        return request | self.setting

    def acquire(self, raise_if_cancelled: Callable[[], object]) -> list[str]:
        if missing := [program for program in _PROGRAMS if not shutil.which(program)]:
            raise Error(f"Slurm's {missing[0]} is not on the PATH.", "Run Jupyter on a host that can submit jobs.")
        events.publish(events.Progressed("Asking Slurm for a job"))
        flags = [f"--{name}={value}" if value else f"--{name}" for name, value in self._request().items()]
        with tempfile.TemporaryFile() as output:
            salloc = subprocess.Popen(
                ["salloc", "--no-shell", "--ntasks-per-node=1", *flags],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=self.environment,
                start_new_session=True,
            )
            watchdog.watch(psutil.Process(salloc.pid))
            try:
                self._wait(salloc, output.fileno(), raise_if_cancelled)
            finally:
                salloc.terminate()  # which withdraws a request whose number it has not told yet
                with contextlib.suppress(subprocess.TimeoutExpired):
                    salloc.wait(5)
                salloc.kill()
                salloc.wait()
                watchdog.unwatch(salloc.pid)
                said = self._read(output.fileno())
        nodes = self._ask("squeue", "--noheader", f"--jobs={self._job}", "--format=%N") if self._job else ""
        if salloc.returncode or not nodes:
            raise Error(
                f"Slurm did not grant the job:{quoted(said)}",
                "Check --partition, --account, --time, --nodes and --gpus against what sinfo shows. "
                f"It was asked for: {' '.join(flags)}",
            )
        return (self._ask("scontrol", "show", "hostnames", nodes) or nodes).split()

    def _read(self, output: int) -> str:
        """What salloc has said. From the moment that it names the job, that is cancelled if the kernel dies."""
        said = os.pread(output, 1 << 16, 0).decode(errors="replace")
        if not self._job and (named := re.search(r"(?:Pending|Granted) job allocation (\d+)\s", said)):
            self._job, self.cleanup_command = named[1], ["scancel", "--quiet", named[1]]
            with watchdog.editing() as listed:
                listed.cleanup_commands.append(self._cancel)
        return said

    @property
    def _cancel(self) -> list[str]:
        """The cleanup command for the watchdog, whose environment may be older than Slurm's settings."""
        settings = [f"{name}={value}" for name, value in self.environment.items() if name.startswith("SLURM_CONF")]
        return ["env", *settings, f"PATH={self.environment.get('PATH', os.defpath)}", *self.cleanup_command]

    def _wait(self, salloc: subprocess.Popen[bytes], output: int, raise_if_cancelled: Callable[[], object]) -> None:
        began = time.monotonic()
        pause, due = 1.0, began + 0.5
        while salloc.poll() is None:
            raise_if_cancelled()
            self._read(output)
            if self._job and time.monotonic() > due:
                events.publish(events.Progressed(self._queue_status(time.monotonic() - began)))
                due, pause = time.monotonic() + pause, min(pause * 1.5, _SLOWEST_POLL)
            time.sleep(0.02)

    def _queue_status(self, waited: float) -> str:
        answer = self._ask("squeue", "--noheader", f"--jobs={self._job}", "--format=%T|%S|%r", timeout=5) or ""
        state, start, reason = [*answer.split("|", 2), "", ""][:3]
        if state != "PENDING":
            return f"Waiting for the nodes of Slurm job {self._job}"
        facts = [f"{int(waited // 60)}:{int(waited % 60):02} so far"]
        facts += [f"reason: {reason}"] if reason != "None" else []
        facts += [f"expected start: {start}"] if start != "N/A" else []
        return f"Slurm job {self._job} is waiting in the queue ({', '.join(facts)})"

    def _ask(self, *command: str, timeout: float = _TIMEOUT) -> str | None:
        """What one of Slurm's programs prints; None if it fails."""
        try:
            return subprocess.check_output(
                command,
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                text=True,
                env=self.environment,
                timeout=timeout,
                start_new_session=True,
            ).strip()
        except (OSError, subprocess.SubprocessError):
            return None

    def command(self, host: str, arguments: Sequence[str]) -> list[str]:
        step = [f"--jobid={self._job}", f"--nodelist={host}", "--nodes=1", "--ntasks=1", "--cpu-bind=none"]
        return ["srun", *step, "--job-name=tfnb", "--", str(Path(self.python).expanduser()), *arguments]

    def start_error(self, host: str, end: Disconnect) -> Error:
        if re.search("expired|Invalid job id|already completing", end.stderr):
            return Error(f"Slurm job {self._job} has ended.", self.fix_hint)
        if end.silent:
            return Error(
                f"Slurm started nothing on {host} in time.{quoted(end.stderr)}",
                "Check that the nodes can connect to this host, as srun needs, and that `srun hostname` works.",
            )
        return super().start_error(host, end)

    def loss_reason(self, host: str, end: Disconnect) -> str:
        if "TIME LIMIT" in end.stderr or "time limit" in end.stderr:
            return f"Slurm job {self._job} reached its time limit"
        if re.search("CANCELLED|revoked|aborted|Terminated", end.stderr) and not end.silent:
            return f"Slurm job {self._job} was cancelled"
        return super().loss_reason(host, end)

    def release(self) -> None:
        if not self.cleanup_command:
            return
        if self._ask(*self.cleanup_command) is None:
            events.notify(f"Slurm did not confirm the end of job {self._job}. Run: scancel {self._job}")
        with watchdog.editing() as listed:
            listed.cleanup_commands.remove(self._cancel)
        self.cleanup_command = []

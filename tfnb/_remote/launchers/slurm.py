"""The nodes of one Slurm job: salloc gets them, srun starts an agent on each, and scancel gives them back."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import psutil

from ..._errors import Error
from ..._util import events
from ..._watchdog.client import watchdog
from .. import protocol
from ..client import Disconnect
from . import base

_PROGRAMS = ("salloc", "srun", "squeue", "scontrol", "scancel")
_TIMEOUT = 30
_SLOWEST_POLL = 15.0  # squeue is a call to the scheduler that everyone shares


class Slurm:
    name = "slurm"
    fix_hint = "For a new job, run the start again with --replace."

    def __init__(self, options: Mapping[str, str], python: str) -> None:
        # The notebook may itself run in a job, whose variables would make srun a step of that one.
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if name.startswith("SLURM_CONF") or not name.startswith(("SLURM_", "SRUN_", "SQUEUE_", "SCANCEL_"))
        }
        self.environment.pop("CUDA_VISIBLE_DEVICES", None)  # it speaks of this host's GPUs
        self.farewell: list[str] = []
        self._options = options
        self._python = python
        self._job = ""

    def acquire(self, raise_if_cancelled: Callable[[], object]) -> list[str]:
        if missing := [program for program in _PROGRAMS if not shutil.which(program)]:
            raise Error(f"Slurm's {missing[0]} is not on the PATH.", "Run Jupyter on a host that can submit jobs.")
        events.publish(events.StartProgressed("Asking Slurm for a job"))
        flags = [f"--{name}={value}" if value else f"--{name}" for name, value in self._options.items()]
        with tempfile.TemporaryFile() as output:
            salloc = subprocess.Popen(
                ["salloc", "--no-shell", "--ntasks-per-node=1", *flags],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=self.environment,
                start_new_session=True,
            )
            watchdog.guard(psutil.Process(salloc.pid))
            try:
                self._wait(salloc, lambda: self._read(output.fileno()), raise_if_cancelled)
            finally:
                salloc.terminate()  # which withdraws a request whose number it has not told yet
                with contextlib.suppress(subprocess.TimeoutExpired):
                    salloc.wait(5)
                salloc.kill()
                salloc.wait()
                watchdog.release(salloc.pid)
                said = self._read(output.fileno())
        nodes = self._ask("squeue", "--noheader", f"--jobs={self._job}", "--format=%N") if self._job else ""
        if salloc.returncode or not nodes:
            raise Error(
                f"Slurm did not grant the job:{base.quoted(said)}",
                "Check --partition, --account, --time, --nodes and --gpus against what sinfo shows. "
                f"It was asked for: {' '.join(flags)}",
            )
        return self._ask("scontrol", "show", "hostnames", nodes).split() or [nodes]

    def _read(self, output: int) -> str:
        """What salloc has said. From the moment that it names the job, that is cancelled if the kernel dies."""
        said = os.pread(output, 1 << 16, 0).decode(errors="replace")
        if not self._job and (named := re.search(r"(?:Pending|Granted) job allocation (\d+)\s", said)):
            self._job, self.farewell = named[1], ["scancel", "--quiet", named[1]]
            watchdog.add_farewell(self._cancel)
        return said

    @property
    def _cancel(self) -> list[str]:
        """For the guardian, whose environment may be older than the settings that find Slurm."""
        settings = [f"{name}={value}" for name, value in self.environment.items() if name.startswith("SLURM_CONF")]
        return ["env", *settings, f"PATH={self.environment.get('PATH', os.defpath)}", *self.farewell]

    def _wait(
        self, salloc: subprocess.Popen[bytes], read: Callable[[], str], raise_if_cancelled: Callable[[], object]
    ) -> None:
        began = time.monotonic()
        pause, due = 1.0, began + 0.5
        while salloc.poll() is None:
            raise_if_cancelled()
            read()
            if self._job and time.monotonic() > due:
                events.publish(events.StartProgressed(self._queue_news(time.monotonic() - began)))
                due, pause = time.monotonic() + pause, min(pause * 1.5, _SLOWEST_POLL)
            time.sleep(0.02)

    def _queue_news(self, waited: float) -> str:
        answer = self._ask("squeue", "--noheader", f"--jobs={self._job}", "--format=%T|%S|%r", timeout=5)
        state, start, reason = [*answer.split("|", 2), "", ""][:3]
        if state != "PENDING":
            return f"Waiting for the nodes of Slurm job {self._job}"
        facts = [f"{int(waited // 60)}:{int(waited % 60):02} so far"]
        facts += [f"reason: {reason}"] if reason != "None" else []
        facts += [f"expected start: {start}"] if start != "N/A" else []
        return f"Slurm job {self._job} is waiting in the queue ({', '.join(facts)})"

    def _ask(self, *command: str, timeout: float = _TIMEOUT) -> str:
        try:
            return subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                env=self.environment,
                timeout=timeout,
                start_new_session=True,
            ).stdout.strip()
        except subprocess.TimeoutExpired:
            return ""

    def command(self, host: str) -> list[str]:
        step = [f"--jobid={self._job}", f"--nodelist={host}", "--nodes=1", "--ntasks=1", "--cpu-bind=none"]
        return ["srun", *step, "--job-name=tfnb", "--", str(Path(self._python).expanduser()), *protocol.AGENT_ARGUMENTS]

    def refusal(self, host: str, loss: Disconnect) -> Error:
        if re.search("expired|Invalid job id|already completing", loss.words):
            return Error(f"Slurm job {self._job} has ended.", self.fix_hint)
        if loss.silent:
            return Error(
                f"Slurm started nothing on {host} in time.{base.quoted(loss.words)}",
                "Check that the nodes can connect to this host, as srun needs, and that `srun hostname` works.",
            )
        return base.python_trouble(host, self._python, loss)

    def cause_of(self, host: str, loss: Disconnect) -> str:
        if "TIME LIMIT" in loss.words or "time limit" in loss.words:
            return f"Slurm job {self._job} reached its time limit"
        if re.search("CANCELLED|revoked|aborted|Terminated", loss.words) and not loss.silent:
            return f"Slurm job {self._job} was cancelled"
        return f"the link to {host} {'fell silent' if loss.silent else 'was closed'}"

    def release(self) -> None:
        if not self.farewell:
            return
        try:
            subprocess.run(
                self.farewell,
                capture_output=True,
                check=True,
                timeout=_TIMEOUT,
                env=self.environment,
                start_new_session=True,
            )
        except (OSError, subprocess.SubprocessError):
            events.publish(events.Notice(f"Slurm did not confirm the end of job {self._job}. Run: scancel {self._job}"))
        watchdog.remove_farewell(self._cancel)
        self.farewell = []

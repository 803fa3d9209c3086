"""A cluster's, or a run's, tasks on the hosts of a fleet."""

from __future__ import annotations

import copy
import math
import os
import secrets
import site
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent import futures
from pathlib import Path

from .._launch import gpus
from .._launch.backend import Reservation, Site
from .._launch.process import Process, Program
from .._net import firewall
from .._spec.hosts import spread
from .._spec.options import ClusterOptions
from .._util import events, settings, threads
from .._util.text import listing
from . import upload
from .host import Host, RemoteProcess, wait_briefly
from .launchers.slurm import Slurm
from .launchers.ssh import Ssh
from .pool import HostPool
from .service import CLUSTER

_KILL_TIMEOUT = 30


class RemoteSite(Site):
    """It is its own launcher, which hands each task to the agent on its host."""

    is_local = False

    def __init__(self, tasks: Sequence[str], options: ClusterOptions) -> None:
        super().__init__(tasks, self)
        destination = self._destination = options.destination
        python = destination.python or settings.remote_python()
        hosts = list(dict.fromkeys(host for listed in destination.hosts.values() for host in listed))
        carrier = Ssh(hosts, python) if hosts else Slurm(_slurm_request(tasks, options), python)
        self._pool = HostPool(carrier, python, options.legacy_keras)
        self._lease, self._fresh = CLUSTER, False
        self._homes: dict[str, Host] = {}
        self._variables: dict[str, str] = {}
        self._latest: dict[str, RemoteProcess] = {}

    def open(self, raise_if_cancelled: Callable[[], object]) -> None:
        self._pool.open(raise_if_cancelled)
        self.notebook_host, self.peers = self._pool.notebook_host, self._pool.peers
        self._spread()

    def beside(self, tasks: Sequence[str], *, fresh: bool = False) -> Site:
        other = copy.copy(self)
        other.tasks, other.launcher, other._latest = tasks, other, {}
        other._lease, other._fresh = secrets.token_hex(4), fresh
        other._spread()
        return other

    def _spread(self) -> None:
        pins = self._destination.hosts
        homes = spread(self.tasks, pins.get("") or list(self._pool.hosts), pins)
        self._homes = {task: self._pool.hosts[name] for task, name in homes.items()}

    @property
    def _hosts(self) -> list[Host]:
        return list(dict.fromkeys(self._homes.values()))

    def close(self) -> None:
        self._pool.close()

    def host_of(self, task: str) -> str:
        return self._homes[task].name

    def reserve(self, task: str) -> Reservation:
        return self._homes[task].reserve(self._pool.raise_if_cancelled)

    def environment(self, extra: Mapping[str, str]) -> dict[str, str]:
        """Only what is added to each host's own: the notebook's paths and secrets stay here."""
        inherited = {name: value for name, value in os.environ.items() if name.startswith("TF_")}
        inherited.pop("TF_CONFIG", None)
        return inherited | dict(extra)

    def search_path(self) -> tuple[str, ...]:
        """Not the notebook's Python installation: each host has its own."""
        installed = (sys.prefix, sys.base_prefix, site.getusersitepackages())
        return tuple(entry for entry in super().search_path() if not entry.startswith(installed))

    def deliver(self, script: Path) -> dict[str, Path]:
        real = script.resolve()  # Python looks for modules beside the file that a link leads to
        order = {"lease": self._lease, "folder": str(real.parent), "sources": upload.pack(real)}
        calls = {host: host.call("deliver", **order) for host in self._hosts}
        folders = {host: Path(host.result(call, self._pool.raise_if_cancelled)) for host, call in calls.items()}
        if copies := [host.name for host, folder in folders.items() if folder != real.parent]:
            events.publish(
                events.Notice(
                    f"Copied {listing(list(order['sources']))} to {listing(copies)}. Data files are not copied."
                )
            )
        return {task: folders[host] / real.name for task, host in self._homes.items()}

    def free_memory(self, host: str) -> int:
        return self._pool.hosts[host].ask(self._pool.raise_if_cancelled, "free_memory")

    def _gpus_on(self, host: str) -> list[str]:
        return self._pool.hosts[host].gpus

    def resume_later(self, process: Process, seconds: float | None) -> None:
        assert isinstance(process, RemoteProcess)
        process.resume_later(seconds)

    def pause_is_over(self, process: Process) -> bool:
        assert isinstance(process, RemoteProcess)
        return (process.resume_at or math.inf) <= time.monotonic()

    def catch_up(self, task: str | None = None) -> None:
        hosts = [self._homes[task]] if task else self._hosts
        key = self._latest[task].key if task in self._latest else None
        wait_briefly((host, host.call("flush", key=key)) for host in hosts)

    def firewall(self) -> str:
        fleet = self._pool
        ending = f"If this kernel dies or a link is cut, the tasks end by themselves within {fleet.timeout + 5:g} s."
        if fleet.unrestricted:
            who = f"On {listing(fleet.unrestricted)}, they are open to every host (confining them needs Linux 5.7)"
        else:
            who = f"They take connections only from {listing(fleet.peers, 16) or 'this host'}"
        return (
            f"TensorFlow's ports, on the tasks and in this kernel, have no authentication or encryption.\n{who}.\n"
            f"Anyone there can run code as you. Task cells, pushes and pulls are encrypted.\n{ending}"
        )

    # As a launcher

    def prepare(self, environment: dict[str, str]) -> Callable[[], bool]:
        self._variables = {name: value for name, value in environment.items() if name != "TMPDIR"}  # a path here
        calls = {host: self._prepare(host) for host in self._hosts if not host.channel.loss}

        def is_ready() -> bool:
            for host, call in calls.items():
                if call.done() and not host.channel.loss:
                    host.result(call, self._pool.raise_if_cancelled)
            return all(call.done() for call in calls.values())

        return is_ready

    def _prepare(self, host: Host) -> futures.Future[None]:
        return host.call("prepare", lease=self._lease, variables=self._variables, fresh=self._fresh)

    def start(self, program: Program, on_change: Callable[[Process], None]) -> Process:
        assert program.task
        host = self._homes[program.task]
        if host.channel.loss:
            host.reconnect(self._pool.raise_if_cancelled)
            host.result(self._prepare(host), self._pool.raise_if_cancelled)
        program.environment[firewall.PEERS] = ",".join([host.address, *self._pool.peers])
        program.environment[settings.HOST_TIMEOUT] = f"{self._pool.timeout:g}"
        self._latest[program.task] = host.start(self._lease, program, on_change)
        return self._latest[program.task]

    def kill(self, launched: Iterable[Process]) -> None:
        targets = [process for process in launched if isinstance(process, RemoteProcess) and not process.exit]
        for host in {target.host for target in targets}:
            host.call("kill", keys=[target.key for target in targets if target.host is host])
        threads.wait_until(lambda: all(target.exit for target in targets), _KILL_TIMEOUT + self._pool.timeout)

    def rest(self) -> None:
        wait_briefly((host, host.call("rest", lease=self._lease)) for host in self._hosts)


def _slurm_request(tasks: Sequence[str], options: ClusterOptions) -> dict[str, str]:
    """Every node is asked for what the busiest needs. The user's own options win."""
    homes = spread(tasks, [str(node) for node in range(options.destination.nodes)], {})
    request = {"job-name": "tfnb", "nodes": "1"}
    request["cpus-per-task"] = str(max(Counter(homes.values()).values()) * (options.threads or 1))
    workers = max(Counter(homes[task] for task in gpus.users(tasks)).values(), default=0)
    if options.gpus and workers and not any(name.startswith("gpus") for name in options.destination.slurm):
        request["gres"] = f"gpu:{workers * options.gpus}"
    return request | dict(options.destination.slurm)

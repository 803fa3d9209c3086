"""Where the tasks of a cluster or a run live. The base class is this host."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from .._net import sockets
from .._watchdog.client import watchdog
from . import environment, gpus, local
from .process import Launcher, Process


class Reservation(Protocol):
    @property
    def address(self) -> str: ...

    def release(self) -> None: ...


class Site:
    is_local = True
    # The notebook's address as the tasks know it, and the addresses that they call from.
    notebook_host = sockets.LOOPBACK
    peers: Collection[str] = ()

    def __init__(self, tasks: Sequence[str], launcher: Launcher = local.launcher) -> None:
        self.tasks = tasks
        self.launcher = launcher

    def open(self, raise_if_cancelled: Callable[[], object]) -> None:
        """Gets the hosts. `check_wanted` is called during this and any later wait, and raises to end it."""

    def close(self) -> None:
        """Gives the hosts back."""

    def beside(self, tasks: Sequence[str], *, fresh: bool = False) -> Site:
        """The same hosts, for work beside the cluster. With `fresh`, each process is a new Python."""
        return Site(tasks, local.launcher.beside(fresh=fresh))

    def host_of(self, task: str) -> str:
        return "localhost"

    def reserve(self, task: str) -> Reservation:
        return sockets.Port()

    def environment(self, extra: Mapping[str, str]) -> dict[str, str]:
        """What the launcher takes as the environment of a task with these extra variables."""
        return environment.for_tasks(extra)

    def search_path(self) -> tuple[str, ...]:
        """The part of the notebook's ``sys.path`` that its tasks follow."""
        return tuple(map(str, sys.path))

    def deliver(self, script: Path) -> dict[str, Path]:
        """By task, the path at which it finds the script."""
        return dict.fromkeys(self.tasks, script)

    def free_memory(self, host: str) -> int | None:
        """None for this host, which the caller can ask itself."""
        return None

    def tasks_by_host(self) -> dict[str, list[str]]:
        hosts = dict.fromkeys(map(self.host_of, self.tasks))
        return {host: [task for task in self.tasks if self.host_of(task) == host] for host in hosts}

    def gpu_variables(self, each: int | None, extra: Mapping[str, str]) -> dict[str, dict[str, str]]:
        """By task, what gives it its GPUs."""
        variables: dict[str, dict[str, str]] = {}
        for host, tasks in self.tasks_by_host().items():
            devices = gpus.listed_in(extra[gpus.VISIBLE]) if gpus.VISIBLE in extra else self._gpus_on(host)
            variables |= gpus.assign(host, tasks, devices, each)
        return variables

    def _gpus_on(self, host: str) -> list[str]:
        return gpus.available(os.environ.get(gpus.VISIBLE))

    def resume_later(self, process: Process, seconds: float | None) -> None:
        """Ends the process's pause after `seconds`, even if the kernel is stuck; None calls that off."""
        watchdog.resume_later(process.pid, seconds)

    def pause_is_over(self, process: Process) -> bool:
        return watchdog.pause_is_over(process.pid)

    def catch_up(self, task: str | None = None) -> None:
        """Returns once the task's log, or everyone's, has what was written before the call."""

    def exposure(self) -> str | None:
        """What the user must know of who can reach the tasks."""
        return None

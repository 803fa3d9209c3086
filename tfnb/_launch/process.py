"""What a cluster or a script's run needs of a launcher, wherever that starts its processes."""

from __future__ import annotations

import signal
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from .._stacks.collect import Stack


@dataclass(frozen=True)
class Program:
    module: str  # its run(settings) is the entry point
    settings: dict[str, Any]
    environment: dict[str, str]
    cwd: str
    log: str  # the file that gets stdout and stderr
    scratch: str
    task: str | None = None
    address: str | None = None  # only for a task that the kernel is attached to, and may be kept waiting by
    note: str | None = None  # a small file in the scratch folder that it writes, and the kernel reads


@dataclass(frozen=True)
class Exit:
    code: int | None  # negative for a signal; None if nobody was left to collect it
    cause: str = ""  # why, if its host was lost
    fix_hint: str = ""  # if a restart won't do

    def __str__(self) -> str:
        if self.code is None:
            return self.cause or "exit status unknown"
        if self.code >= 0:
            return f"exit code {self.code}"
        names = {slot.value: slot.name for slot in signal.Signals}
        return names.get(-self.code, f"signal {-self.code}")


@dataclass(frozen=True)
class Usage:
    cpu_percent: float
    memory_bytes: int


class Process(Protocol):
    pid: int
    exit: Exit | None

    def is_frozen(self) -> bool: ...

    def signal(self, number: int) -> None:
        """Signals the process and its children, as a terminal would."""

    def usage(self) -> Usage | None: ...

    def stack(self, insist: bool) -> Stack | None:
        """Where a task's process is, as JSON-ready data; None if it does not say within a few seconds."""


class Launcher(Protocol):
    def prepare(self, environment: dict[str, str]) -> Callable[[], bool]:
        """Begins whatever is slow. The result tells whether `start` would now be quick, or raises."""

    def start(self, program: Program, on_change: Callable[[Process], None]) -> Process:
        """`on_change` is called, on another thread, when the process exits, freezes or thaws."""

    def kill(self, launched: Iterable[Process]) -> None:
        """Returns once they and their children are gone."""

    def rest(self) -> None:
        """The cluster has stopped, or the run has ended."""

"""What the guardian looks after. The kernel sends all of it on every change, so a new guardian catches up."""

from __future__ import annotations

import signal
from dataclasses import asdict, dataclass, field
from typing import Any

import psutil

# Written to the wake-up pipe, among signal numbers, when the kernel's main thread runs Python again.
ANSWER = b"\xff"
THAW = signal.SIGUSR1  # asks a liaison to resume its host's frozen tasks


@dataclass(frozen=True)
class WatchedProcess:
    """A process to end with the kernel. A task also has a name and an address."""

    pid: int
    age_mark: float
    task: str | None = None
    address: str | None = None
    resume_at: float | None = None  # by time.monotonic(), which processes share

    def process(self) -> psutil.Process | None:
        try:
            process = psutil.Process(self.pid)
            return process if abs(age_mark(process) - self.age_mark) < 2 else None
        except psutil.Error:
            return None


def age_mark(process: psutil.Process) -> float:
    """Tells a process from a later one with its id, even if the wall clock was set in between."""
    return process.create_time() - psutil.boot_time()


@dataclass
class WatchList:
    processes: dict[int, WatchedProcess] = field(default_factory=dict)
    directories: list[str] = field(default_factory=list)
    # The kernel is attached to tasks that are no wards. The liaisons, by id, can resume those that tfnb started.
    distant_tasks: bool = False
    liaisons: list[int] = field(default_factory=list)
    farewells: list[list[str]] = field(default_factory=list)  # commands to run once the kernel is gone

    @property
    def tasks(self) -> list[WatchedProcess]:
        return [watched for watched in self.processes.values() if watched.task]

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"processes": [asdict(watched) for watched in self.processes.values()]}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> WatchList:
        return cls({watched["pid"]: WatchedProcess(**watched) for watched in data.pop("processes")}, **data)

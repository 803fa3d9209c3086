"""What tfnb knows of a task: a `TaskSlot` with its log, and a `TaskInstance` for each of its processes."""

import enum
import math
import os
import threading
import time
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from .._errors import Error
from .._spec.names import split_name
from .._stacks.analyze import StackTarget
from .._util import events, logfilter
from .backend import Process, Usage

_KEPT_AFTER_STOP = 1 << 20
_BLOCK = 1 << 20

# Code that runs on for this long after an interrupt counts as stuck.
INTERRUPT_TIMEOUT = 0.5


class OutputLog:
    """One task's log file. Positions are byte offsets, and stay valid across restarts of the task."""

    def __init__(self, path: Path) -> None:
        try:
            path.write_bytes(b"")
        except OSError as error:
            raise Error(f"{path} can't be written: {error.strerror}.", "Use another folder.") from None
        self.path: Path | None = path
        self._lock = threading.Lock()
        self._descriptor = os.open(path, os.O_RDONLY)
        self._tail = b""
        self._tail_start = 0

    def size(self) -> int:
        with self._lock:
            return os.fstat(self._descriptor).st_size if self.path else self._tail_start + len(self._tail)

    def read(self, start: int, end: int) -> bytes:
        with self._lock:
            if self.path:
                return os.pread(self._descriptor, max(0, end - start), start)
            return self._tail[max(0, start - self._tail_start) : max(0, end - self._tail_start)]

    def text(self) -> str:
        return self.read(0, self.size()).decode(errors="replace")

    def count_lines(self, start: int, end: int) -> int:
        return sum(self.read(at, min(at + _BLOCK, end)).count(b"\n") for at in range(start, end, _BLOCK))

    def last_lines(self, start: int, end: int | None = None, lines: int = 8) -> str:
        """The last lines, indented."""
        end = self.size() if end is None else end
        text = logfilter.without_noise(self.read(max(start, end - 8192), end).decode(errors="replace"))
        written = [line.rstrip("\r").rpartition("\r")[2][:300] for line in text.split("\n") if line.strip()]
        return "".join(f"    {line}\n" for line in written[-lines:]).rstrip("\n")

    def close(self) -> None:
        """Closes the file, which is about to be removed, and keeps its end in memory."""
        size = self.size()
        self._tail_start = max(0, size - _KEPT_AFTER_STOP)
        self._tail = self.read(self._tail_start, size)
        with self._lock:
            self.path = None
            os.close(self._descriptor)


class TaskState(enum.StrEnum):
    """The state of a task. Each equals its name in lower case, such as ``"idle"``."""

    STARTING = "starting"
    IDLE = "idle"
    BUSY = "busy"
    PAUSED = "paused"
    DEAD = "dead"
    STOPPED = "stopped"

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(eq=False)
class TaskInstance:
    """One process of a task, from its start to its end. Variables and results belong to this, not to the name."""

    name: str
    address: str
    resolved: tuple[str, ...] = ()  # the address in numbers, if it has a host's name
    engine_id: str = field(default_factory=lambda: str(uuid.uuid4()))
    process: Process = field(default_factory=Process)
    output_start: int = 0  # where its start-up noise ends
    serving: bool = False  # its server and engine are up
    ready: bool = False  # and the kernel is attached to it
    paused: bool = False
    resume_at: float = math.inf  # the end of a pause that tfnb began, by time.monotonic()
    exit_reason: str | None = None  # completes "ps:0 ...", as in "was restarted"
    fix_hint: str = ""  # how to get a working task back, while that is still needed
    gone: bool = False  # it has ended, and the kernel is detached from it
    # Of the request that it is serving.
    busy: bool = False
    interrupted_at: float | None = None
    sources: dict[str, list[str]] = field(default_factory=dict)  # of cells, which are on no disk

    @property
    def endpoints(self) -> tuple[str, ...]:
        return self.resolved or (self.address,)

    @property
    def is_stuck(self) -> bool:
        since = self.interrupted_at
        return self.busy and since is not None and time.monotonic() - since >= INTERRUPT_TIMEOUT

    def set_exit_reason(self, reason: str, fix_hint: str = "") -> bool:
        """Records why it ended, unless that is known. Returns whether it was not."""
        if self.exit_reason:
            return False
        self.fix_hint, self.exit_reason = fix_hint, reason
        return True


class TaskSlot:
    """A task through all its restarts: its name, address and log, and its current instance."""

    def __init__(self, name: str, position: int, address: str, scratch: Path, logs: Path) -> None:
        self.name = name
        self.job, self.index = split_name(name)
        self.position = position  # among the group's tasks
        self.address = address
        self.log = OutputLog(logs / f"{self.job}-{self.index}.log")
        self.status_path = scratch / f"{self.job}-{self.index}.json"
        self.instance = TaskInstance(name, address)
        self.stopped = False
        self.devices: list[str] = []
        self.usage: Usage | None = None
        # Output before this belongs to a task cell's pane, or to the task's start; None while that goes on.
        self.claimed_until: int | None = None

    @property
    def state(self) -> TaskState:
        instance = self.instance
        if self.stopped:
            return TaskState.STOPPED
        if instance.gone:
            return TaskState.DEAD
        if not instance.ready:
            return TaskState.STARTING
        if instance.paused:
            return TaskState.PAUSED
        return TaskState.BUSY if instance.busy else TaskState.IDLE

    def unavailable(self) -> Error | None:
        """Why the task can't take a cell, other than that one is running."""
        instance, state = self.instance, self.state
        if state is TaskState.STOPPED:
            cause, fix = "has stopped", "Start a cluster with: %tfcluster start 2 1"
        elif instance.exit_reason:
            cause, fix = instance.exit_reason, instance.fix_hint
        elif state is TaskState.STARTING:
            cause, fix = "is still starting", "Try again in a moment."
        elif instance.is_stuck and not instance.paused:
            cause = "is still busy after an interrupt, probably in native code such as server.join() or Session.run"
            fix = f"Free it, at the cost of its variables, with: %tfcluster restart {self.name}"
        else:
            return None
        return Error(f"{self.name} {cause}.", fix, message=f"{self.name} {cause}. {fix}".rstrip())

    def stack_target(self) -> StackTarget:
        instance, state = self.instance, self.state
        if state in (TaskState.IDLE, TaskState.BUSY):
            return StackTarget(self.name, instance.process, state, self.log.size(), instance.sources)
        return StackTarget(self.name, None, instance.exit_reason or state)

    def announce(self) -> None:
        events.publish(events.TaskChanged(self.name))

"""What tfnb knows of a task: a `TaskSlot` with its log, and a `TaskInstance` for each of its processes."""

import enum
import math
import time
import uuid
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .._errors import Error
from .._spec.names import names_of, split_name
from .._stacks.analyze import StackTarget
from .._util import events, settings
from .backend import Process, Usage
from .logs import OutputLog

# After an interrupt, code is waited for this long.
INTERRUPT_TIMEOUT = 0.5
_OVERDUE_AFTER = 60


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
    directory: str | None = None  # the notebook's, as it was last told
    paused: bool = False
    resume_at: float = math.inf  # the end of a pause that tfnb began, by time.monotonic()
    exit_reason: str | None = None  # completes "ps:0 ...", as in "was restarted"
    fix_hint: str = ""  # how to get a working task back, while that is still needed
    gone: bool = False  # it has ended, and the kernel is detached from it
    # Of the request that it is serving.
    busy: bool = False
    interrupted_at: float | None = None
    is_blocked: bool = False  # after the interrupt, in native code that only another task could end
    sources: dict[str, list[str]] = field(default_factory=dict)  # of cells, which are on no disk

    @property
    def endpoints(self) -> tuple[str, ...]:
        return self.resolved or (self.address,)

    @property
    def is_stopping(self) -> bool:
        """Whether its code runs on, a while after an interrupt."""
        return self._since_interrupt() >= INTERRUPT_TIMEOUT

    @property
    def is_overdue(self) -> bool:
        """Whether its code runs on, long after an interrupt."""
        return self._since_interrupt() >= _OVERDUE_AFTER

    def _since_interrupt(self) -> float:
        since = self.interrupted_at
        return time.monotonic() - since if self.busy and since is not None else -math.inf

    def set_exit_reason(self, reason: str, fix_hint: str = "") -> bool:
        """Records why it ended, unless that is known. Returns whether it was not."""
        if self.exit_reason:
            return False
        self.fix_hint, self.exit_reason = fix_hint, reason
        return True


def stopping_words(instance: TaskInstance, names: str) -> tuple[str, str]:
    """Why a task has not stopped after an interrupt, as words that follow its name; and what to do about `names`."""
    restart = f"at the cost of its variables, with: %tfcluster restart {names}"
    if instance.paused:
        return "is paused, so the interrupt has yet to take effect", f"End the pause with: %tfcluster resume {names}"
    if instance.is_blocked:
        cause = "is still busy after an interrupt, in native code that waits, such as server.join() or Session.run"
        return cause, f"Free it, {restart}"
    if instance.is_overdue:
        return "is still busy a minute after an interrupt", f"%tfcluster stack shows where. Wait, or free it, {restart}"
    return "was interrupted, and is still finishing a step or cleaning up", "Wait for that with: %tfwait"


def pause_words(instances: Sequence[TaskInstance]) -> str:
    """The sentences that name the pause of these tasks, and the way to end it."""
    names = names_of(instances)
    verb = "is" if len(instances) == 1 else "are"
    return f"{names} {verb} paused. To end the pause now, press Resume or run: %tfcluster resume {names}"


class TaskSlot:
    """A task through all its restarts: its name, address and log, and its current instance."""

    def __init__(self, name: str, position: int, address: str, scratch: Path, logs: Path | None) -> None:
        self.name = name
        self.job, self.index = split_name(name)
        self.position = position  # among the group's tasks
        self.address = address
        self.log = OutputLog((logs or scratch) / f"{self.job}-{self.index}.log", settings.output_limit(bool(logs)))
        self.status_path = scratch / f"{self.job}-{self.index}.json"
        self.instance = TaskInstance(name, address)
        self.earlier_instances = weakref.WeakSet[TaskInstance]()  # that something, such as a variable, still names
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

    def output(self) -> str:
        """All of its log, up to this moment."""
        self.instance.process.flush_log()
        return self.log.text()

    def unavailable(self) -> Error | None:
        """Why the task can't take a cell, other than that one is running."""
        instance, state = self.instance, self.state
        if state is TaskState.STOPPED:
            cause, fix = "has stopped", "Start a cluster with: %tfcluster start 2 1"
        elif instance.exit_reason:
            cause, fix = instance.exit_reason, instance.fix_hint
        elif state is TaskState.STARTING:
            cause, fix = "is still starting", "Try again in a moment."
        elif instance.is_stopping:
            cause, fix = stopping_words(instance, self.name)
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

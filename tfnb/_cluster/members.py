"""What tfnb knows of each task."""

from __future__ import annotations

import enum
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from .._launch.backend import Reservation
from .._launch.instance import Incarnation
from .._launch.output import OutputLog
from .._launch.process import Process, Usage
from .._util import events

if TYPE_CHECKING:
    from .request import TaskRequest


class TaskState(enum.StrEnum):
    STARTING = "starting"
    IDLE = "idle"
    BUSY = "busy"
    PAUSED = "paused"
    DEAD = "dead"
    STOPPED = "stopped"

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(eq=False)
class Life(Incarnation):
    engine: str = field(default_factory=lambda: str(uuid.uuid4()))
    process: Process | None = None
    serving: bool = False  # its server and engine are up
    ready: bool = False  # and the kernel is attached to it
    gone: bool = False  # it has ended, and the kernel is detached from it
    output_start: int = 0  # where its start-up noise ends
    call: TaskRequest | None = None
    catch_up: Callable[[], None] = lambda: None  # waits for output that is still on its way from another host

    def signal(self, number: int) -> None:
        if self.process:
            self.process.signal(number)


class TaskSlot:
    """A task through all its lives. Its name, addresses and log stay the same."""

    def __init__(self, name: str, position: int, scratch: Path, port: Reservation, strategy_port: Reservation) -> None:
        self.name = name
        self.position = position  # among the cluster's tasks
        self.port = port
        # MultiWorkerMirroredStrategy starts a server of its own, which can't share the task's port.
        self.strategy_port = strategy_port
        self.log = OutputLog(scratch / f"{name.replace(':', '-')}.log")
        self.instance = Life(name, self.port.address)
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
        return TaskState.BUSY if instance.call else TaskState.IDLE

    @property
    def trouble(self) -> str | None:
        """What keeps the task from taking a cell, other than a running one, and the way out."""
        instance, state = self.instance, self.state
        if state is TaskState.STOPPED:
            return f"{self.name} has stopped. Start a cluster with: %tfcluster start 2 1"
        if instance.exit_reason:
            return f"{self.name} {instance.exit_reason}. {instance.fix_hint}".rstrip()
        if state is TaskState.STARTING:
            return f"{self.name} is still starting. Try again in a moment."
        if (call := instance.call) and call.is_stuck and not instance.paused:
            return (
                f"{self.name} is still busy after an interrupt, probably in native code such as server.join() "
                f"or Session.run. Free it, at the cost of its variables, with: %tfcluster restart {self.name}"
            )
        return None

    def announce(self) -> None:
        events.publish(events.TaskChanged(self.name))

    def close(self) -> None:
        self.stopped = True
        self.usage = None
        self.port.release()
        self.strategy_port.release()
        self.log.close()
        self.announce()

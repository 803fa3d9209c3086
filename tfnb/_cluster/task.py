"""The public face of one task."""

from __future__ import annotations

from .._spec import names
from .members import TaskSlot, TaskState


class Task:
    """One process of a cluster. The object stays valid when the task is restarted."""

    __module__ = "tfnb"

    def __init__(self, slot: TaskSlot, host: str) -> None:
        self._slot = slot
        self.host = host
        self.name = slot.name
        self.job, self.index = names.split_name(slot.name)
        self.address = slot.port.address
        self.target = f"grpc://{self.address}"
        self.device = names.device_of(slot.name)

    @property
    def pid(self) -> int | None:
        process = self._slot.instance.process
        return process.pid if process else None

    @property
    def state(self) -> TaskState:
        """``starting``, ``idle``, ``busy``, ``paused``, ``dead`` or ``stopped``; equal to that string."""
        return self._slot.state

    @property
    def output(self) -> str:
        """All that the task has written so far. After a stop, its last megabyte."""
        return self._slot.log.text()

    def __repr__(self) -> str:
        return f"<Task {self.name} {self.state}>"

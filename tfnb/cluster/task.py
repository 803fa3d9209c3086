"""The public face of one task."""

from __future__ import annotations

from ..spec import names
from .members import Member, TaskState


class Task:
    """One process of a cluster. The object stays valid when the task is restarted."""

    __module__ = "tfnb"

    def __init__(self, member: Member, host: str) -> None:
        self._member = member
        self.host = host
        self.name = member.name
        self.job, self.index = names.split_name(member.name)
        self.address = member.port.address
        self.target = f"grpc://{self.address}"
        self.device = names.device_of(member.name)

    @property
    def pid(self) -> int | None:
        process = self._member.life.process
        return process.pid if process else None

    @property
    def state(self) -> TaskState:
        """``starting``, ``idle``, ``busy``, ``paused``, ``dead`` or ``stopped``; equal to that string."""
        return self._member.state

    @property
    def output(self) -> str:
        """All that the task has written so far. After a stop, its last megabyte."""
        return self._member.log.text()

    def __repr__(self) -> str:
        return f"<Task {self.name} {self.state}>"

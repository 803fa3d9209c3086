"""The notebook's part in MultiWorkerMirroredStrategy: workers meet, and are freed when one of them fails."""

from __future__ import annotations

import dataclasses
import itertools
import threading
from collections.abc import Iterable, Sequence

from ..spec.names import RING_JOBS, abbreviate, split_name
from ..task.config import FREED
from ..task.requests import Request
from .calls import Call, Question
from .engines import Engines
from .members import Member


class Ring:
    def __init__(self, members: Iterable[Member], engines: Engines) -> None:
        self.members = [member for member in members if split_name(member.name)[0] in RING_JOBS]
        self.in_use = False
        self._engines = engines
        self._lock = threading.RLock()
        self._tickets = itertools.count(1)
        self._round = 0
        self._broken = False
        self._waiting: dict[Member, Question] = {}

    def prepared(self, request: Request, members: Sequence[Member]) -> Request:
        """The first cell on all workers after a failure begins a new round."""
        with self._lock:
            if not (self._broken and request.runs_code and set(self.members) <= set(members)):
                return request
            self._round, self._broken = self._round + 1, False
            return dataclasses.replace(request, ring_round=self._round)

    def meet(self, question: Question) -> None:
        """Answers, with a number that no earlier meeting had, once every worker of the cell has asked."""
        if question.call.member not in self.members:
            question.answer(0)
            return
        with self._lock:
            self.in_use = True
            self._waiting[question.call.member] = question
            self.review()

    def review(self) -> None:
        with self._lock:
            waiting = {member: question for member, question in self._waiting.items() if not question.call.outcome}
            self._waiting = waiting
            for question in list(waiting.values()):
                coming = {call.member for call in question.call.peers if not call.outcome}
                if absent := [member.name for member in self.members if member not in coming]:
                    del waiting[question.call.member]
                    question.refuse(_absence(abbreviate(absent), question))
            if waiting and len(waiting) == len(self.members):
                ticket, self._waiting = next(self._tickets), {}
                for question in waiting.values():
                    question.answer(ticket)

    def break_up(self, member: Member, what_happened: str) -> None:
        """The member won't take part in the collectives that the others wait in, or are about to."""
        with self._lock:
            if self.in_use and member in self.members and not self._broken:
                self._broken = True
                for other in self.members:
                    if not other.life.fate:
                        reason = f"{member.name} {what_happened}"
                        self._engines.command(other.life.engine, "abort", round_number=self._round, reason=reason)


def _absence(absent: str, question: Question) -> str:
    if any(_went_wrong(call) for call in question.call.peers):
        return f"{FREED} {absent} did not get this far."
    return (
        f"Every worker must make the MultiWorkerMirroredStrategy, in the same cell, and {absent} did not.\n"
        "Run the cell on all of them, with plain %%tftask, and make the strategy outside any `if`."
    )


def _went_wrong(call: Call) -> bool:
    return bool(call.failure or call.loss)

"""The notebook's part in MultiWorkerMirroredStrategy: workers meet, and are freed when one of them fails."""

from __future__ import annotations

import dataclasses
import itertools
import threading
from collections.abc import Iterable, Sequence

from .._engine.protocol import FREED
from .._engine.requests import Request
from .._spec.names import COLLECTIVE_JOBS, abbreviate, split_name
from .engines import Engines
from .members import TaskSlot
from .request import Question, TaskRequest


class Ring:
    def __init__(self, slots: Iterable[TaskSlot], engines: Engines) -> None:
        self.slots = [slot for slot in slots if split_name(slot.name)[0] in COLLECTIVE_JOBS]
        self.in_use = False
        self._engines = engines
        self._lock = threading.RLock()
        self._tickets = itertools.count(1)
        self._round = 0
        self._broken = False
        self._waiting: dict[TaskSlot, Question] = {}

    def prepared(self, request: Request, slots: Sequence[TaskSlot]) -> Request:
        """The first cell on all workers after a failure begins a new round."""
        with self._lock:
            if not (self._broken and request.runs_code and set(self.slots) <= set(slots)):
                return request
            self._round, self._broken = self._round + 1, False
            return dataclasses.replace(request, collective_round=self._round)

    def meet(self, question: Question) -> None:
        """Answers, with a number that no earlier meeting had, once every worker of the cell has asked."""
        if question.call.slot not in self.slots:
            question.answer(0)
            return
        with self._lock:
            self.in_use = True
            self._waiting[question.call.slot] = question
            self.review()

    def review(self) -> None:
        with self._lock:
            waiting = {slot: question for slot, question in self._waiting.items() if not question.call.outcome}
            self._waiting = waiting
            for question in list(waiting.values()):
                coming = {call.slot for call in question.call.peers if not call.outcome}
                if absent := [slot.name for slot in self.slots if slot not in coming]:
                    del waiting[question.call.slot]
                    question.refuse(_absence(abbreviate(absent), question))
            if waiting and len(waiting) == len(self.slots):
                ticket, self._waiting = next(self._tickets), {}
                for question in waiting.values():
                    question.answer(ticket)

    def break_up(self, slot: TaskSlot, what_happened: str) -> None:
        """The member won't take part in the collectives that the others wait in, or are about to."""
        with self._lock:
            if self.in_use and slot in self.slots and not self._broken:
                self._broken = True
                for other in self.slots:
                    if not other.instance.exit_reason:
                        reason = f"{slot.name} {what_happened}"
                        self._engines.command(other.instance.engine, "abort", round_number=self._round, reason=reason)


def _absence(absent: str, question: Question) -> str:
    if any(_went_wrong(call) for call in question.call.peers):
        return f"{FREED} {absent} did not get this far."
    return (
        f"Every worker must make the MultiWorkerMirroredStrategy, in the same cell, and {absent} did not.\n"
        "Run the cell on all of them, with plain %%tftask, and make the strategy outside any `if`."
    )


def _went_wrong(call: TaskRequest) -> bool:
    return bool(call.failure or call.loss)

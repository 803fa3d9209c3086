"""The notebook's part in MultiWorkerMirroredStrategy. A task's part is _engine/collectives.py."""

import dataclasses
import itertools
import threading
from collections.abc import Iterable, Sequence

from .._engine.protocol import Request
from .._errors import Error
from .._launch.tasks import TaskSlot
from .._spec.names import COLLECTIVE_JOBS, abbreviate
from .._util.logfilter import COLLECTIVES_ABORTED
from .ipp import EngineClient
from .request import Question


class CollectiveCoordinator:
    """A barrier for the workers, and the abort that frees them all from their collectives when one fails.

    A round lasts until an abort. The next cell that runs on all workers begins a new one.
    """

    def __init__(self, slots: Iterable[TaskSlot], engines: EngineClient) -> None:
        self.workers = [slot for slot in slots if slot.job in COLLECTIVE_JOBS]
        self.is_aborted = False
        self._in_use = False
        self._engines = engines
        self._lock = threading.RLock()
        self._barriers = itertools.count(1)
        self._round = 0
        self._waiting: dict[TaskSlot, Question] = {}

    def with_round(self, request: Request, slots: Sequence[TaskSlot]) -> Request:
        """The request, with the number of a new round if it begins one."""
        with self._lock:
            if not (self.is_aborted and request.runs_code and set(self.workers) <= set(slots)):
                return request
            self._round, self.is_aborted = self._round + 1, False
            return dataclasses.replace(request, collective_round=self._round)

    def enter_barrier(self, question: Question) -> None:
        """Answers, with a number that no earlier barrier had, once every worker has asked."""
        if question.request.slot not in self.workers:
            question.answer(0)
            return
        with self._lock:
            self._in_use = True
            self._waiting[question.request.slot] = question
            self.check_barrier()

    def check_barrier(self) -> None:
        """Releases the waiting workers if all are there, and fails them if one can't come."""
        with self._lock:
            waiting = self._waiting = {
                slot: asked for slot, asked in self._waiting.items() if not asked.request.outcome
            }
            for question in list(waiting.values()):
                coming = {peer.slot for peer in question.request.peers if not peer.outcome}
                if absent := [slot.name for slot in self.workers if slot not in coming]:
                    del waiting[question.request.slot]
                    _refuse(question, abbreviate(absent))
            if waiting and len(waiting) == len(self.workers):
                number, self._waiting = next(self._barriers), {}
                for question in waiting.values():
                    question.answer(number)

    def abort(self, slot: TaskSlot, what_happened: str) -> None:
        """Aborts the round, because that task won't take part in the collectives that the others wait in."""
        with self._lock:
            if self._in_use and slot in self.workers and not self.is_aborted:
                self.is_aborted, reason = True, f"{slot.name} {what_happened}"
                for other in self.workers:
                    if not other.instance.exit_reason:
                        self._engines.command(
                            other.instance.engine_id, "abort", round_number=self._round, reason=reason
                        )


def _refuse(question: Question, absent: str) -> None:
    if any(peer.went_wrong for peer in question.request.peers):
        question.request.missed_barrier = True
        question.refuse(Error(f"{COLLECTIVES_ABORTED} {absent} did not get this far."))
        return
    cause = f"Every worker must make the MultiWorkerMirroredStrategy, in the same cell, and {absent} did not."
    fix = "Run the cell on all of them, with plain %%tftask, and make the strategy outside any `if`."
    question.refuse(Error(cause, fix))

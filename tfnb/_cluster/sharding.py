"""The notebook's part in sharding: it brings together what workers report. A task's part is _engine/sharding.py."""

import collections
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

from .._errors import Error
from .._launch.tasks import TaskSlot
from .._spec.names import abbreviate
from .._spec.sharding import different_wholes
from .._util import events
from .._util.logfilter import COLLECTIVES_ABORTED
from .request import Question, TaskRequest

TOPICS = ("whole", "dataset", "notice")

Queues = dict[TaskRequest, collections.deque[Question]]


@dataclass
class _Cell:
    """What the workers of one cell or call have reported, and what the user has been told."""

    unmatched: dict[tuple[str, str], Queues] = field(default_factory=dict)  # by topic and key
    told: set[str] = field(default_factory=set)


class ShardComparer:
    """Matches each report of a worker with those that the other workers make at the same point of the same cell."""

    def __init__(self, workers: Sequence[TaskSlot]) -> None:
        self._workers = workers
        self._lock = threading.RLock()
        self._cells: dict[TaskRequest, _Cell] = {}  # by the first request

    def receive(self, question: Question) -> None:
        request = question.request
        with self._lock:
            if request.outcome:
                return
            cell = self._cells.setdefault(request.peers[0], _Cell())
            if question.topic == "notice":
                _tell(cell, **question.details)
                return
            # task.shard also serves jobs that no strategy runs on.
            slots = self._workers or [peer.slot for peer in request.peers if peer.slot.job != "ps"]
            workers = [peer for peer in request.peers if peer.slot in slots]
            key = question.topic, question.details["key"]
            queues = cell.unmatched.setdefault(key, {worker: collections.deque() for worker in workers})
            if request in queues:
                queues[request].append(question)
                self._match(cell, queues)

    def ended(self, request: TaskRequest) -> None:
        """Frees the workers that wait for a report from that request."""
        with self._lock:
            if cell := self._cells.get(request.peers[0]):
                for queues in cell.unmatched.values():
                    self._match(cell, queues)
                if all(peer.outcome for peer in request.peers):
                    del self._cells[request.peers[0]]

    def _match(self, cell: _Cell, queues: Queues) -> None:
        while any(queues.values()) and all(queue or request.outcome for request, queue in queues.items()):
            absent = [request for request, queue in queues.items() if not queue]
            matched = [queue.popleft() for queue in queues.values() if queue]
            values = [question.details["value"] for question in matched]
            if matched[0].topic == "whole" and len(set(values)) > 1:
                _tell(cell, _different_wholes(matched))
            failed = [request.slot.name for request in absent if request.went_wrong]
            for question in matched:
                if not question.token or question.request.outcome:
                    continue
                if failed:
                    question.request.missed_barrier = True
                    question.refuse(Error(f"{COLLECTIVES_ABORTED} {abbreviate(failed)} did not get this far."))
                else:
                    question.answer(values if len(values) == len(self._workers) else None)


def _different_wholes(questions: list[Question]) -> str:
    first = questions[0]
    other = next(question for question in questions if question.details["value"] != first.details["value"])
    return different_wholes(f"{first.request.slot.name} and {other.request.slot.name}")


def _tell(cell: _Cell, text: str, once: bool = False) -> None:
    if text not in cell.told:
        cell.told.add(text)
        events.notify(text, once)

"""Routes what running code asks of the notebook, and acts on what one task's failure means for the others."""

from collections.abc import Callable, Mapping
from typing import Any

from .._client.client import client
from .._errors import Error
from .._launch.tasks import TaskInstance, TaskSlot
from . import copies, stale_modules
from .collectives import CollectiveCoordinator
from .ipp import EngineClient
from .metrics import MetricStore
from .request import Outcome, Question, TaskRequest
from .sharding import TOPICS, ShardComparer
from .stdin import StdinForwarder
from .tf1 import SharedVariables


class Router:
    """The listener to all requests of one cluster."""

    def __init__(self, slots: Mapping[str, TaskSlot], engines: EngineClient) -> None:
        self.slots = slots.values()
        self.engines = engines
        self.running: dict[TaskInstance, TaskRequest] = {}
        self.raised: list[TaskInstance] = []  # those with an error to debug; the latest cell's first to fail is last
        self.collectives = CollectiveCoordinator(slots.values(), engines)
        self.shards = ShardComparer(self.collectives.workers)
        self.metrics = MetricStore()
        self.stdin = StdinForwarder()
        variables = SharedVariables(slots, self.running)
        self._answers: dict[str, Callable[..., Any]] = {
            "clock": variables.clock,
            "variables": variables.check,
            "chief": variables.awaited,
            "traffic": lambda _: client.network and [[*pair, n] for pair, n in client.network.traffic().items()],
        }

    def asked(self, question: Question) -> None:
        if question.topic == "barrier":
            self.collectives.enter_barrier(question)
        elif question.topic in TOPICS:
            self.shards.receive(question)
        elif question.topic == "kept":
            copies.note_kept(question)
        elif question.topic == "stdin":
            self.stdin.receive(question)
        else:
            try:
                question.answer(self._answers[question.topic](question.request, **question.details))
            except Error as error:
                question.refuse(error)

    def checked_modules(self, request: TaskRequest) -> None:
        if all(peer.has_checked_modules or peer.outcome for peer in request.peers):
            stale_modules.report(request.peers)

    def interrupting(self, request: TaskRequest) -> None:
        # SIGINT alone does not free a task from a collective.
        self.collectives.abort(request.slot, "was interrupted")

    def is_collective_abort(self, request: TaskRequest) -> bool:
        if not (failure := request.failure):
            return False
        return (failure.is_abort and self.collectives.is_aborted) or bool(failure.own_error and request.missed_barrier)

    def ended(self, request: TaskRequest) -> None:
        if request.failure and request.runs_code:
            others = [instance for instance in self.raised if instance is not request.instance and not instance.gone]
            is_cause = not any(peer.failure and peer.outcome for peer in request.peers if peer is not request)
            self.raised = [*others, request.instance] if is_cause else [request.instance, *others]
        if request.outcome is not Outcome.DONE and request.runs_code:
            self.collectives.abort(request.slot, request.loss or "failed")
        self.collectives.check_barrier()
        if request.went_wrong or all(peer.outcome for peer in request.peers):
            stale_modules.report(request.peers)
        self.shards.ended(request)
        copies.report_kept(request.peers)

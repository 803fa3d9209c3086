"""Answers what running code asks of the notebook, and acts on what one task's failure means for the others."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from .._errors import Error
from .collectives import Ring
from .engines import Engines
from .members import Life, TaskSlot
from .metrics import MetricStore
from .request import Outcome, Question, TaskRequest
from .stdin import StdinForwarder
from .tf1 import SharedVariables


class Router:
    def __init__(self, slots: Mapping[str, TaskSlot], engines: Engines) -> None:
        self.engines = engines
        self.ring = Ring(slots.values(), engines)
        self.curves = MetricStore()
        self.stdin = StdinForwarder()
        self.raised: list[Life] = []  # those that hold an error to debug; the latest cell's first to fail comes last
        variables = SharedVariables(slots)
        self._answers: dict[str, Callable[..., Any]] = {
            "moment": variables.moment,
            "variables": variables.vet,
            "chief": variables.awaited,
        }

    def asked(self, question: Question) -> None:
        if question.topic in ("strategy", "round"):
            self.ring.meet(question)
            return
        if question.topic == "console":
            self.stdin.receive(question)
            return
        try:
            question.answer(self._answers[question.topic](question.call, **question.details))
        except Error as error:
            question.refuse(str(error))

    def interrupting(self, call: TaskRequest) -> None:
        # SIGINT alone does not free a task from a collective.
        self.ring.break_up(call.slot, "was interrupted")

    def ended(self, call: TaskRequest) -> None:
        if call.failure and call.runs_code:
            others = [instance for instance in self.raised if instance is not call.instance and not instance.gone]
            is_cause = not any(peer.failure and peer.outcome for peer in call.peers if peer is not call)
            self.raised = [*others, call.instance] if is_cause else [call.instance, *others]
        if call.outcome is not Outcome.DONE and call.runs_code:
            self.ring.break_up(call.slot, call.loss or "failed")
        self.ring.review()

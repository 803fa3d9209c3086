"""Answers what running code asks of the notebook, and acts on what one task's failure means for the others."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ..errors import Error
from .calls import Call, Outcome, Question
from .curves import Curves
from .desk import Desk
from .engines import Engines
from .members import Life, Member
from .ring import Ring
from .shared_variables import SharedVariables


class Mediator:
    def __init__(self, members: Mapping[str, Member], engines: Engines) -> None:
        self.engines = engines
        self.ring = Ring(members.values(), engines)
        self.curves = Curves()
        self.desk = Desk()
        self.raised: list[Life] = []  # those that hold an error to debug; the latest cell's first to fail comes last
        variables = SharedVariables(members)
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
            self.desk.receive(question)
            return
        try:
            question.answer(self._answers[question.topic](question.call, **question.details))
        except Error as error:
            question.refuse(str(error))

    def interrupting(self, call: Call) -> None:
        # SIGINT alone does not free a task from a collective.
        self.ring.break_up(call.member, "was interrupted")

    def ended(self, call: Call) -> None:
        if call.failure and call.runs_code:
            others = [life for life in self.raised if life is not call.life and not life.gone]
            is_cause = not any(peer.failure and peer.outcome for peer in call.peers if peer is not call)
            self.raised = [*others, call.life] if is_cause else [call.life, *others]
        if call.outcome is not Outcome.DONE and call.runs_code:
            self.ring.break_up(call.member, call.loss or "failed")
        self.ring.review()

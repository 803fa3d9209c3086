"""Puts tasks' prompts, from ``input()`` and pdb, to the user: one task at a time."""

from __future__ import annotations

import getpass
import math
import threading
import time

from .._util import events
from .request import Outcome, Question, TaskRequest

# After `next` or `quit`, a task keeps its turn this long. Not for ever: a step may wait for a peer at a prompt.
_STEP_TIMEOUT = 2.0


class StdinForwarder:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: list[Question] = []
        self._turn: TaskRequest | None = None
        self._turn_ends = 0.0

    def receive(self, question: Question) -> None:
        with self._lock:
            self._waiting = [*(other for other in self._waiting if not other.call.outcome), question]
        if question.call.in_background and not question.call.attended and "prompt" in question.details:
            events.publish(events.Notice(f"{question.call.slot.name} is at a breakpoint. Enter it with: %tfwait"))
        question.call.slot.announce()

    def is_waiting(self, call: TaskRequest) -> bool:
        return any(question.call is call for question in self._waiting)

    def serve(self, calls: list[TaskRequest]) -> None:
        """Called, again and again, by the thread that waits for `calls`. Blocks while the user types."""
        if not (question := self._next(calls)):
            return
        try:
            self._put(question, **question.details)
        except (EOFError, NotImplementedError, OSError):  # ipykernel raises the second if a front end has no stdin
            question.refuse(
                "This notebook has no input box (nbconvert and nbval have none), so the task can't be answered.\n"
                "Run the cell in JupyterLab, or leave out the input() or the debugger."
            )
        finally:
            with self._lock:
                self._waiting = [other for other in self._waiting if other is not question]
            question.call.slot.announce()

    def _next(self, calls: list[TaskRequest]) -> Question | None:
        turn = self._turn
        if turn and turn.outcome:
            self._turn_ends = min(self._turn_ends, time.monotonic() + _STEP_TIMEOUT)
        if turn and turn in calls and turn.outcome is not Outcome.DONE and time.monotonic() < self._turn_ends:
            calls = [turn]
        return next((q for q in self._waiting if q.call in calls and not q.call.outcome), None)

    def _put(
        self,
        question: Question,
        text: str = "",
        prompt: str | None = None,
        secret: bool = False,
        keep_turn: bool = False,
    ) -> None:
        question.call.instance.catch_up()
        if text:
            print(text, flush=True)
        line = None
        if prompt is not None:
            line = (getpass.getpass if secret else input)(f"[{question.call.slot.name}] {prompt}")
        self._turn = question.call if keep_turn else None
        self._turn_ends = time.monotonic() + (_STEP_TIMEOUT if prompt is None else math.inf)
        question.answer(line)

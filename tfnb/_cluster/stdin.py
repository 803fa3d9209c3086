"""Tasks' input() and pdb prompts, in the notebook."""

import getpass
import math
import threading
import time

from .._errors import Error
from .._util import events, interrupts
from .request import Outcome, Question, TaskRequest

# After `next` or `quit`, a task keeps its turn this long. Not for ever: a step may wait for a peer at a prompt.
_STEP_TIMEOUT = 2.0


class StdinForwarder:
    """A queue of tasks' prompts, which it shows in the notebook's input box, one task at a time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: list[Question] = []
        self._turn: TaskRequest | None = None
        self._turn_ends = 0.0

    def receive(self, question: Question) -> None:
        with self._lock:
            self._waiting = [*(other for other in self._waiting if not other.request.outcome), question]
        if question.request.in_background and not question.request.attended and "prompt" in question.details:
            events.notify(f"{question.request.slot.name} is at a breakpoint. Enter it with: %tfwait")
        question.request.slot.announce()

    def is_waiting(self, request: TaskRequest) -> bool:
        return any(question.request is request for question in self._waiting)

    def serve(self, requests: list[TaskRequest]) -> None:
        """Shows the next prompt of `requests`, if any, and blocks while the user types. Their waiter polls this."""
        if not (question := self._next(requests)):
            return
        try:
            self._prompt(question, **question.details)
        except EOFError:  # Ctrl-D
            question.answer(None)
        except (NotImplementedError, OSError):  # ipykernel raises the first if a front end has no stdin
            cause = "This notebook has no input box (nbconvert and nbval have none), so the task can't be answered."
            question.refuse(Error(cause, "Run the cell in JupyterLab, or leave out the input() or the debugger."))
        finally:
            with self._lock:
                self._waiting = [other for other in self._waiting if other is not question]
            question.request.slot.announce()

    def _next(self, requests: list[TaskRequest]) -> Question | None:
        turn = self._turn
        if turn and turn.outcome:
            self._turn_ends = min(self._turn_ends, time.monotonic() + _STEP_TIMEOUT)
        if turn and turn in requests and turn.outcome is not Outcome.DONE and time.monotonic() < self._turn_ends:
            requests = [turn]
        return next((q for q in self._waiting if q.request in requests and not q.request.outcome), None)

    def _prompt(
        self,
        question: Question,
        text: str = "",
        prompt: str | None = None,
        secret: bool = False,
        keep_turn: bool = False,
    ) -> None:
        question.request.instance.process.flush_log()
        if text:
            print(text, flush=True)
        line = None
        if prompt is not None:
            with interrupts.Allowed():
                line = (getpass.getpass if secret else input)(f"[{question.request.slot.name}] {prompt}")
        self._turn = question.request if keep_turn else None
        self._turn_ends = time.monotonic() + (_STEP_TIMEOUT if prompt is None else math.inf)
        question.answer(line)

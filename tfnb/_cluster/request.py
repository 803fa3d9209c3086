"""One request to one task, from its sending to its outcome."""

from __future__ import annotations

import enum
import signal
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .._engine import control, metrics, requests
from .._engine.failures import Failure
from .._engine.protocol import FREED
from .._engine.serialize import Serialized
from .._util import events
from .engines import Message
from .members import TaskSlot
from .metrics import MetricStore

if TYPE_CHECKING:
    from .router import Router

INTERRUPT_TIMEOUT = 0.5


class Outcome(enum.StrEnum):
    DONE = "done"
    FAILED = "failed"
    INTERRUPTED = "interrupted"
    FREED = "freed"  # from a collective that another task of the run never joined
    LOST = "lost"


@dataclass(frozen=True, eq=False)
class Display:
    """A figure or other rich output, as Jupyter's MIME bundle."""

    data: dict[str, Any]
    metadata: dict[str, Any]
    display_id: str | None


@dataclass(frozen=True)
class Question:
    """What running code has asked of the notebook, and waits for."""

    call: TaskRequest
    topic: str
    token: str
    details: dict[str, Any]

    def answer(self, value: Any, refusal: str | None = None) -> None:
        engines = self.call.router.engines
        engines.command(self.call.instance.engine, "answer", token=self.token, value=value, refusal=refusal)

    def refuse(self, reason: str) -> None:
        self.answer(None, reason)


class TaskRequest:
    def __init__(
        self, slot: TaskSlot, router: Router, curves: MetricStore, on_end: Callable[[TaskRequest], None]
    ) -> None:
        self.slot = slot
        self.instance = slot.instance
        self.router = router
        self.peers: list[TaskRequest] = []  # the calls of the same run, this one included
        self.attended = False  # whether the notebook is waiting for it, and so can start nothing else
        self.runs_code = False
        self.in_background = False
        self.sources: dict[str, list[str]] = {}
        self.awaits_chief = False
        self.outcome: Outcome | None = None
        self.failure: Failure | None = None
        self.loss: str | None = None  # why no answer will come
        self.value_text: str | None = None
        self.result: Serialized = ()
        self.displays: list[Display] = []
        self.output_start = slot.log.size()
        self.output_end: int | None = None
        self._engines = router.engines
        self._curves = curves
        self._on_end = on_end
        self._lock = threading.RLock()
        self._message_id: str | None = None
        self._started = False
        self._interrupted_at: float | None = None
        self._clear_before_next_display = False
        self._claims_output = False

    def send(self, request: requests.Request, serialized: Serialized, claim_output: bool) -> None:
        """`claim_output`: a pane of this call's own will show what the task prints meanwhile."""
        with self._lock:
            self.instance.call, self.runs_code = self, request.runs_code
            self.in_background = request.in_background
            self.sources = {request.filename: [*filter(None, [request.first_line]), *request.text.splitlines()]}
            if claim_output:
                self._claims_output, self.slot.claimed_until = True, None
            try:
                self._message_id = self._engines.send(
                    self.instance.engine, request, serialized, self._hear, self._answer
                )
            except BaseException:
                self.lose("never got the request")
                raise
        if self.instance.gone:  # between the check of its state and now
            self.lose(self.instance.exit_reason or "has ended")
        self.slot.announce()

    @property
    def is_stuck(self) -> bool:
        since = self._interrupted_at
        return not self.outcome and since is not None and time.monotonic() - since >= INTERRUPT_TIMEOUT

    def interrupt(self) -> None:
        with self._lock:
            if self.outcome:
                return
            self._interrupted_at = self._interrupted_at or time.monotonic()
            if self._started:  # else the engine would ignore the signal: _hear sends it
                self.instance.signal(signal.SIGINT)
        self.router.interrupting(self)

    def lose(self, reason: str) -> None:
        with self._lock:
            if self.outcome:
                return
            self.loss = reason
            if self._message_id:
                self._engines.forget(self._message_id)
            self._end(Outcome.LOST)

    def _answer(self, result: Any) -> None:
        self.instance.catch_up()
        with self._lock:
            if self.outcome:
                return
            if isinstance(result, BaseException):  # from the engine itself, not from the user's code
                result = [requests.Reply(Failure(type(result).__name__, str(result)))]
            reply, *self.result = result
            self.failure, self.value_text = reply.failure, reply.value_text
            if not self.failure:
                self._end(Outcome.DONE)
            elif self._interrupted_at and (self.failure.kind == "KeyboardInterrupt" or FREED in self.failure.message):
                self._end(Outcome.INTERRUPTED)
            elif FREED in self.failure.message and any(
                peer.failure or peer.loss for peer in self.peers if peer is not self
            ):
                self._end(Outcome.FREED)
            else:
                self._end(Outcome.FAILED)

    def _end(self, outcome: Outcome) -> None:
        self.output_end = self.slot.log.size()
        if self._claims_output and self.slot.instance is self.instance:
            self.slot.claimed_until = self.output_end
        self.instance.call = None
        self.outcome = outcome
        self.router.ended(self)  # first: the notebook may send the next cell as soon as the run has ended
        self._on_end(self)
        self.slot.announce()

    def _hear(self, message: Message) -> None:
        kind, content = message["header"]["msg_type"], message["content"]
        if kind == requests.STARTED:
            with self._lock:
                self._started = True
                if self._interrupted_at:
                    self.interrupt()
        elif kind == control.QUESTION:
            self.router.asked(Question(self, **content))
            return
        elif kind == metrics.POINTS:
            for name, buffer in zip(content["names"], message["buffers"], strict=True):
                for curves in (self._curves, self.router.curves):
                    curves.add(self.slot.name, name, buffer, source=self._message_id)
            events.publish(events.PointsLogged(self.slot.name))
            return
        elif kind == "clear_output":
            self._clear_before_next_display = content["wait"]
            self.displays = self.displays if content["wait"] else []
        elif kind in ("display_data", "update_display_data"):
            new = Display(content["data"], content["metadata"], content.get("transient", {}).get("display_id"))
            if kind == "update_display_data":
                self.displays = [new if old.display_id == new.display_id else old for old in self.displays]
            else:
                self.displays = [new] if self._clear_before_next_display else [*self.displays, new]
                self._clear_before_next_display = False
        else:
            return
        self.slot.announce()

"""One request to one task, from its sending to its outcome."""

from __future__ import annotations

import enum
import signal
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from .._engine import protocol
from .._engine.modules import Copy
from .._engine.protocol import Failure
from .._engine.serialize import Serialized
from .._errors import Error
from .._launch.tasks import TaskInstance, TaskSlot
from .._util import events
from .ipp import EngineClient, Message
from .metrics import MetricStore


class Outcome(enum.StrEnum):
    """How a request ended."""

    DONE = "done"
    FAILED = "failed"
    INTERRUPTED = "interrupted"
    FREED = "freed"  # from a collective that another task of the same cell never joined
    LOST = "lost"


@dataclass(frozen=True, eq=False)
class Display:
    """A figure or other rich output, as Jupyter's MIME bundle."""

    data: dict[str, Any]
    metadata: dict[str, Any]
    display_id: str | None


@dataclass(frozen=True)
class Displayed(events.Event):
    """Rich output that no task cell's view will show: that of a Python call, or an update of an earlier cell's."""

    task: str
    display: Display
    is_update: bool


@dataclass(frozen=True)
class Question:
    """What running code has asked of the notebook, and waits for."""

    request: TaskRequest
    topic: str
    token: str
    details: dict[str, Any]

    def answer(self, value: Any) -> None:
        self.request.command("answer", token=self.token, value=value, error=None)

    def refuse(self, error: Error) -> None:
        """Has the task raise the error."""
        self.request.command("answer", token=self.token, value=None, error=[error.cause, error.fix])


class RequestListener(Protocol):
    """What follows all requests of a cluster: the `Router`."""

    engines: EngineClient
    metrics: MetricStore
    running: dict[TaskInstance, TaskRequest]

    def asked(self, question: Question) -> None: ...

    def checked_modules(self, request: TaskRequest) -> None: ...

    def interrupting(self, request: TaskRequest) -> None: ...

    def is_collective_abort(self, request: TaskRequest) -> bool:
        """Whether the request's failure is only the effect of tfnb's abort of the collectives."""

    def ended(self, request: TaskRequest) -> None: ...


class TaskRequest:
    """One task's part of an `AsyncResult`. Its messages and its reply arrive on ipyparallel's client thread."""

    def __init__(
        self, slot: TaskSlot, listener: RequestListener, metrics: MetricStore, on_end: Callable[[TaskRequest], None]
    ) -> None:
        self.slot = slot
        self.instance = slot.instance
        self.peers: list[TaskRequest] = []  # those of the same cell or call, this one included
        self.attended = False  # whether the notebook is waiting for it, and so can start nothing else
        self.runs_code = False
        self.in_background = False
        self.awaits_chief = False
        self.missed_barrier = False  # because a peer failed before it got there
        self.outcome: Outcome | None = None
        self.failure: Failure | None = None
        self.loss: str | None = None  # why no reply will come
        self.value_text: str | None = None
        self.result: Serialized = ()
        self.observation: Any = None
        self.displays: list[Display] = []
        self.kept: list[str] | None = None  # the dependencies in conflict; None until the task has said
        self.has_checked_modules = False
        self.differing_modules: dict[str, Copy] = {}
        self.reported_modules: set[str] = set()
        self.output_start = slot.log.size()
        self.output_end: int | None = None
        self._listener = listener
        self._metrics = metrics
        self._on_end = on_end
        self._lock = threading.RLock()
        self._message_id: str | None = None
        self._started = False
        self._interrupted_at: float | None = None
        self._clear_before_next_display = False
        self._captures_output = False

    def send(self, request: protocol.Request, serialized: Serialized, capture: bool) -> None:
        """Sends it. With `capture`, what the task prints meanwhile is left to this request's own pane."""
        instance = self.instance
        with self._lock:
            self.runs_code, self.in_background = request.runs_code, request.in_background
            instance.sources = {request.filename: [*filter(None, [request.first_line]), *request.text.splitlines()]}
            instance.interrupted_at, instance.is_blocked, instance.busy = None, False, True
            self._listener.running[instance] = self
            if capture:
                self._captures_output, self.slot.claimed_until = True, None
            try:
                self._message_id = self._listener.engines.send(
                    instance.engine_id, request, serialized, self._handle_message, self._handle_reply
                )
            except BaseException:
                self.lose("never got the request")
                raise
        if instance.gone:  # between the check of its state and now
            self.lose(instance.exit_reason or "has ended")
        self.slot.announce()

    def command(self, name: str, **arguments: Any) -> None:
        self._listener.engines.command(self.instance.engine_id, name, **arguments)

    @property
    def is_stopping(self) -> bool:
        return not self.outcome and self.instance.is_stopping

    @property
    def is_sent(self) -> bool:
        return self._message_id is not None

    @property
    def went_wrong(self) -> bool:
        return bool(self.failure or self.loss)

    def interrupt(self) -> None:
        with self._lock:
            if self.outcome:
                return
            self.instance.interrupted_at = self._interrupted_at = self._interrupted_at or time.monotonic()
            if self._started:  # else the engine would ignore the signal: _handle_message sends it
                self.instance.process.signal(signal.SIGINT)
        self._listener.interrupting(self)

    def lose(self, reason: str) -> None:
        """Ends a request that will get no reply."""
        with self._lock:
            if self.outcome:
                return
            self.loss = reason
            if self._message_id:
                self._listener.engines.forget(self._message_id)
            self._end(Outcome.LOST)

    def _handle_reply(self, result: Any) -> None:
        self.instance.process.flush_log()
        with self._lock:
            if self.outcome:
                return
            if isinstance(result, BaseException):  # from the engine itself, not from the user's code
                result = [protocol.Reply(Failure(type(result).__name__, str(result)))]
            reply, *self.result = result
            self.failure, self.value_text = reply.failure, reply.value_text
            self.differing_modules, self.observation = reply.differing_modules, reply.observation
            aborted = self._listener.is_collective_abort(self)
            if not self.failure:
                self._end(Outcome.DONE)
            elif self._interrupted_at and (aborted or self.failure.kind == "KeyboardInterrupt"):
                self._end(Outcome.INTERRUPTED)
            elif aborted and any(peer.went_wrong for peer in self.peers if peer is not self):
                self._end(Outcome.FREED)
            else:
                self._end(Outcome.FAILED)

    def _end(self, outcome: Outcome) -> None:
        self.output_end = self.slot.log.size()
        if self._captures_output and self.slot.instance is self.instance:
            self.slot.claimed_until = self.output_end
        self._listener.running.pop(self.instance, None)
        self.instance.busy, self.instance.sources = False, {}
        self.outcome = outcome
        self._listener.ended(self)  # first: the notebook may send the next cell as soon as this one has ended
        self._on_end(self)
        self.slot.announce()

    def _handle_message(self, message: Message) -> None:
        kind, content = message["header"]["msg_type"], message["content"]
        if kind == protocol.STARTED:
            with self._lock:
                self._started = True
                if self._interrupted_at:
                    self.interrupt()
        elif kind == protocol.MODULES:
            self.differing_modules = {name: Copy(**copy) for name, copy in content.items()}
            self.has_checked_modules = True
            self._listener.checked_modules(self)
            return
        elif kind == protocol.QUESTION:
            self._listener.asked(Question(self, **content))
            return
        elif kind == protocol.POINTS:
            for name, buffer in zip(content["names"], message["buffers"], strict=True):
                for store in (self._metrics, self._listener.metrics):
                    store.add(self.slot.name, name, buffer, source=self._message_id)
            events.publish(events.PointsLogged())
            return
        elif kind == "clear_output":
            self._clear_before_next_display = content["wait"]
            self.displays = self.displays if content["wait"] else []
        elif kind in ("display_data", "execute_result", "update_display_data"):
            new = Display(content["data"], content["metadata"], content.get("transient", {}).get("display_id"))
            is_update = kind == "update_display_data"
            if is_update or not self._captures_output:
                events.publish(Displayed(self.slot.name, new, is_update))
            if is_update:
                self.displays = [new if old.display_id == new.display_id else old for old in self.displays]
            else:
                self.displays = [new] if self._clear_before_next_display else [*self.displays, new]
                self._clear_before_next_display = False
        else:
            return
        self.slot.announce()

"""Sends requests to the tasks that can take them, and keeps those that nobody has waited for yet."""

import dataclasses
import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any

from .._engine import modules, serialize
from .._engine.protocol import Request
from .._errors import Error, TaskError
from .._launch.group import ProcessGroup
from .._launch.tasks import TaskInstance, TaskSlot
from .._spec.names import names_of
from .._spec.options import require_seconds
from .._util import events, interrupts, log
from .._util.namespace import running_shell, user_namespace
from . import failure_text, observers
from .ipp import EngineClient
from .request import Outcome, TaskRequest
from .reruns import Origin
from .results import AsyncResult
from .router import Router

_serials = itertools.count(1)


class Executor:
    """The sender of all requests to one cluster's engines."""

    def __init__(self, group: ProcessGroup, engines: EngineClient, await_recovery: Callable[[], None]) -> None:
        self.router = Router(group.slots, engines)
        self._group, self._await_recovery = group, await_recovery
        self._lock = threading.Lock()
        self._outstanding: list[AsyncResult] = []

    def outstanding(self) -> list[AsyncResult]:
        """The results whose end no wait has seen."""
        self._outstanding = [result for result in self._outstanding if not result._joined]
        return list(self._outstanding)

    def running_on(self, slots: Sequence[TaskSlot]) -> list[TaskRequest]:
        return [request for slot in slots if (request := self.router.running.get(slot.instance))]

    def submit(
        self,
        slots: Sequence[TaskSlot],
        request: Request,
        serialized: serialize.Serialized = (),
        timeout: float | None = None,
        capture: bool = False,
    ) -> AsyncResult:
        if timeout is not None:
            require_seconds("timeout", timeout)
        observing = observers.current() if request.runs_code else None
        if request.action != "show":
            observers.note_missed("Values that are copied to tasks or back go another way, and are not counted.")
        request = dataclasses.replace(
            request,
            observer=observing.observer if observing else None,
            label=f"{request.label or 'Task code'} #{next(_serials)}",
            search_path=self._group.backend.search_path(),
            modules=modules.NotebookModules(modules.copies(), modules.Autoreload.of(running_shell())),
        )
        self._await_recovery()
        with interrupts.Deferred(), self._lock:
            _require_free(slots)
            log.debug("Sending %s (%s) to %s", request.label, request.action, [slot.name for slot in slots])
            result = AsyncResult(slots, self.router, Origin.of(request), timeout, capture)
            self._drop_earlier_runs(result._origin, slots)
            # Results that came back for Python code are that code's to hold on to.
            self._outstanding = [*(old for old in self.outstanding() if old._capture or not old.done), result]
            if observing:
                observing.submitted(result, request)
            result._begin(self.router.collectives.with_round(request, slots), serialized)
        return result

    def run(
        self,
        slots: Sequence[TaskSlot],
        request: Request,
        serialized: serialize.Serialized = (),
        timeout: float | None = None,
    ) -> dict[str, Any]:
        """Submits the request and waits for it, with no moment between in which an interrupt would leave it running."""
        with interrupts.Deferred():
            return self.submit(slots, request, serialized, timeout).finish()

    def _drop_earlier_runs(self, origin: Origin, slots: Sequence[TaskSlot]) -> None:
        """Keeps ``%tfwait`` from raising the error of a cell that has been run again."""
        for old in (old for old in self.outstanding() if old._capture and old.done and old._has_failed):
            failed = [request for request in old._requests if request.outcome is not Outcome.DONE]
            if origin.is_rerun_of(old._origin):
                old._joined = True
            elif origin.may_be_rerun_of(old._origin) and all(request.slot in slots for request in failed):
                old._joined = True
                if not (old._failure_reported or old._abandoned):
                    events.notify(
                        f"This cell takes the place of {old._origin.request.label.rpartition(' #')[0]}, which did not "
                        f"succeed on {failure_text.names(failed)}. %tfwait will not raise that error."
                    )

    def debug(self, slot: TaskSlot | None) -> None:
        self._await_recovery()
        raised = self.router.raised
        if not slot and raised:
            slot = self._group.slots[raised[-1].name]
        if slot and (error := slot.unavailable()):
            raise error
        if not slot or slot.instance not in raised:
            others = names_of(instance for instance in raised if not instance.gone)
            raise Error(
                f"{slot.name} has raised no error since it started." if slot else "No task has raised an error.",
                f"These have: {others}" if others else "To stop a task at a line, put breakpoint() in its cell.",
            )
        result = self.submit([slot], Request("debug"))
        try:
            result.finish()
        except TaskError:
            failure = result._requests[0].failure
            if failure and failure.own_error:  # no fault of the task's
                raise Error(*failure.own_error) from None
            raise

    def task_ended(self, instance: TaskInstance) -> None:
        reason = instance.exit_reason or "has ended"
        if request := self.router.running.get(instance):
            request.lose(reason)
        self.router.collectives.abort(self._group.slots[instance.name], reason)

    def abandon_requests(self, reason: str) -> None:
        """Interrupts and gives up every running request, because no reply can come."""
        for request in list(self.router.running.values()):
            request.interrupt()
            request.lose(reason)


def _require_free(slots: Sequence[TaskSlot]) -> None:
    if errors := list(filter(None, (slot.unavailable() for slot in slots))):
        more = [f"{len(errors) - 3} more tasks can't run code either: see %tfcluster status"] if errors[3:] else []
        causes, fixes = [error.cause for error in errors[:3]], filter(None, (error.fix for error in errors[:3]))
        raise Error("\n".join(causes + more), "\n".join(fixes), message="\n".join([*map(str, errors[:3]), *more]))
    if busy := names_of(slot for slot in slots if slot.instance.busy):
        raise Error(
            f"Earlier code is still running on {busy}, and a task runs one cell at a time.",
            f"Wait for it with %tfwait, or stop it with: %tfcluster interrupt {busy}",
        )


def pack(value: Any, description: str) -> serialize.Serialized:
    try:
        return serialize.pack(value, user_namespace())
    except Exception as error:
        raise Error(
            f"{description} can't be copied to the tasks: {error}",
            "Send plain data, or the function that makes it, and build the object in a %%tftask cell.",
        ) from None

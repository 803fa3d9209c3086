"""Sends requests to the tasks that can take them, and keeps those that nobody has waited for yet."""

from __future__ import annotations

import dataclasses
import itertools
import numbers
import threading
from collections.abc import Sequence
from typing import Any

from .._engine import serialize
from .._engine.requests import Request
from .._errors import Error, TaskError
from .._spec.names import abbreviate
from .._util.namespace import user_namespace
from .members import TaskSlot
from .plan import working_directory
from .results import AsyncResult
from .router import Router
from .supervisor import Supervisor

_LONGEST_WAIT = 10_000_000
_serials = itertools.count(1)


class Executor:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self.router = Router(supervisor.slots, supervisor.plan.engines)
        supervisor.on_death = self.router.ring.break_up
        self._lock = threading.Lock()
        self._cells: list[AsyncResult] = []

    def unjoined(self) -> list[AsyncResult]:
        """The task cells whose end the notebook has not seen."""
        self._cells = [run for run in self._cells if not run.joined]
        return list(self._cells)

    def submit(
        self,
        slots: Sequence[TaskSlot],
        request: Request,
        serialized: serialize.Serialized = (),
        *,
        timeout: float | None = None,
        claim_output: bool = False,
    ) -> AsyncResult:
        if timeout is not None:
            require_seconds("timeout", timeout)
        request = dataclasses.replace(
            request,
            label=f"{request.label or 'Task code'} #{next(_serials)}",
            cwd=working_directory(),
            search_path=self._supervisor.plan.site.search_path(),
        )
        self._supervisor.await_recovery()
        with self._lock:
            _require_free(slots)
            run = AsyncResult(slots, self.router, timeout, claim_output)
            # Results that came back for Python code are that code's to hold on to.
            self._cells = [cell for cell in self.unjoined() if cell.claims_output or not cell.done] + [run]
            run.begin(self.router.ring.prepared(request, slots), serialized)
        return run

    def debug(self, slot: TaskSlot | None) -> None:
        slots, raised = self._supervisor.slots, self.router.raised
        if not slot and raised:
            slot = slots[raised[-1].name]
        if slot and slot.trouble:
            raise Error(slot.trouble)
        if not slot or slot.instance not in raised:
            others = abbreviate(instance.name for instance in raised if not instance.gone)
            raise Error(
                f"{slot.name} has raised no error since it started." if slot else "No task has raised an error.",
                f"These have: {others}" if others else "To stop a task at a line, put breakpoint() in its cell.",
            )
        run = self.submit([slot], Request("debug"))
        try:
            run.finish()
        except TaskError:
            failure = run.calls[0].failure
            if failure and failure.kind == "Error":  # a refusal, and no fault of the task's
                raise Error(failure.message) from None
            raise


def _require_free(slots: Sequence[TaskSlot]) -> None:
    if troubles := list(filter(None, (slot.trouble for slot in slots))):
        more = f"\n{len(troubles) - 3} more tasks can't run code either: see %tfcluster status"
        raise Error("\n".join(troubles[:3]) + (more if len(troubles) > 3 else ""))
    if busy := abbreviate(slot.name for slot in slots if slot.instance.call):
        raise Error(
            f"Earlier code is still running on {busy}, and a task runs one cell at a time.",
            f"Wait for it with %tfwait, or stop it with: %tfcluster interrupt {busy}",
        )


def require_seconds(what: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < _LONGEST_WAIT:
        raise Error(f"The {what} is {value!r}.", "Give a number of seconds above 0, such as 30.")


def pack(value: Any, description: str) -> serialize.Serialized:
    try:
        return serialize.pack(value, user_namespace())
    except Exception as error:
        raise Error(
            f"{description} can't be copied to the tasks: {error}",
            "Send plain data, or the function that makes it, and build the object in a %%tftask cell.",
        ) from None

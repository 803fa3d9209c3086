"""Sends requests to the tasks that can take them, and keeps those that nobody has waited for yet."""

from __future__ import annotations

import dataclasses
import itertools
import numbers
import threading
from collections.abc import Sequence
from typing import Any

from ..errors import Error, TaskError
from ..link.naming import user_namespace
from ..spec.names import abbreviate
from ..task import parcels
from ..task.requests import Request
from .mediator import Mediator
from .members import Member
from .plan import working_directory
from .runs import Run
from .supervisor import Supervisor

_LONGEST_WAIT = 10_000_000
_serials = itertools.count(1)


class Dispatcher:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self.mediator = Mediator(supervisor.members, supervisor.plan.engines)
        supervisor.on_death = self.mediator.ring.break_up
        self._lock = threading.Lock()
        self._cells: list[Run] = []

    def unjoined(self) -> list[Run]:
        """The task cells whose end the notebook has not seen."""
        self._cells = [run for run in self._cells if not run.joined]
        return list(self._cells)

    def submit(
        self,
        members: Sequence[Member],
        request: Request,
        parcel: parcels.Parcel = (),
        *,
        timeout: float | None = None,
        claim_output: bool = False,
    ) -> Run:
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
            _require_free(members)
            run = Run(members, self.mediator, timeout, claim_output)
            # Results that came back for Python code are that code's to hold on to.
            self._cells = [cell for cell in self.unjoined() if cell.claims_output or not cell.done] + [run]
            run.begin(self.mediator.ring.prepared(request, members), parcel)
        return run

    def debug(self, member: Member | None) -> None:
        members, raised = self._supervisor.members, self.mediator.raised
        if not member and raised:
            member = members[raised[-1].name]
        if member and member.trouble:
            raise Error(member.trouble)
        if not member or member.life not in raised:
            others = abbreviate(life.name for life in raised if not life.gone)
            raise Error(
                f"{member.name} has raised no error since it started." if member else "No task has raised an error.",
                f"These have: {others}" if others else "To stop a task at a line, put breakpoint() in its cell.",
            )
        run = self.submit([member], Request("debug"))
        try:
            run.finish()
        except TaskError:
            failure = run.calls[0].failure
            if failure and failure.kind == "Error":  # a refusal, and no fault of the task's
                raise Error(failure.message) from None
            raise


def _require_free(members: Sequence[Member]) -> None:
    if troubles := list(filter(None, (member.trouble for member in members))):
        more = f"\n{len(troubles) - 3} more tasks can't run code either: see %tfcluster status"
        raise Error("\n".join(troubles[:3]) + (more if len(troubles) > 3 else ""))
    if busy := abbreviate(member.name for member in members if member.life.call):
        raise Error(
            f"Earlier code is still running on {busy}, and a task runs one cell at a time.",
            f"Wait for it with %tfwait, or stop it with: %tfcluster interrupt {busy}",
        )


def require_seconds(what: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < _LONGEST_WAIT:
        raise Error(f"The {what} is {value!r}.", "Give a number of seconds above 0, such as 30.")


def pack(value: Any, description: str) -> parcels.Parcel:
    try:
        return parcels.pack(value, user_namespace())
    except Exception as error:
        raise Error(
            f"{description} can't be copied to the tasks: {error}",
            "Send plain data, or the function that makes it, and build the object in a %%tftask cell.",
        ) from None

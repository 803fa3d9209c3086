"""Puts what went wrong on tasks into words, saying each thing once."""

from collections.abc import Iterable, Sequence

from .._engine.protocol import Failure
from .._launch.tasks import stopping_words
from .._spec.names import abbreviate
from .._spec.shape import SUPPORT_JOBS
from .._util import group_by
from .._util.namespace import user_namespace
from .request import Outcome, TaskRequest


class Fix(str):
    """A line of a report that says what to do."""


def names(requests: Iterable[TaskRequest]) -> str:
    return abbreviate(request.slot.name for request in requests)


def restart_hint(tasks: str) -> str:
    return f"Bring it back with: %tfcluster restart {tasks}"


def describe(ended: Sequence[TaskRequest], requests: Sequence[TaskRequest]) -> list[str]:
    """The lines of the report. `ended` is in the order of events."""
    lost = [request for request in ended if request.outcome is Outcome.LOST]
    freed = [r for r in requests if r.outcome is Outcome.FREED or (lost and _lost_a_peer(r))]
    # A peer notices a death before the notebook does, and the death is the cause.
    bad = lost + [request for request in ended if request.outcome is Outcome.FAILED and request not in freed]
    by_place = group_by(bad, lambda r: r.loss or (r.failure and (r.failure.kind, r.failure.trace)))
    lines = [line for group in by_place.values() for line in (_losses if group[0].loss else _failures)(group) if line]
    if freed:
        lines.append(f"Freed from waiting for it in a collective: {names(freed)}")
    if interrupted := [request for request in requests if request.outcome is Outcome.INTERRUPTED]:
        lines.append(f"Interrupted: {names(interrupted)}")
    if running := [request for request in requests if not request.outcome and not request.is_stopping]:
        lines.append(f"Still running: {names(running)}. %tfwait waits, and %tfcluster interrupt stops the work.")
    return lines + stopping_tasks(requests)


def stopping_tasks(requests: Iterable[TaskRequest]) -> list[str]:
    """A line for each reason why tasks have not stopped after an interrupt."""
    stopping = [request for request in requests if request.is_stopping]
    lines = []
    for group in group_by(stopping, lambda request: stopping_words(request.instance, "")).values():
        cause, fix = stopping_words(group[0].instance, names(group))
        lines.append(f"{'Each of ' if group[1:] else ''}{names(group)} {cause}. {fix}")
    return lines


def _lost_a_peer(request: TaskRequest) -> bool:
    failure = request.failure
    return bool(failure and failure.kind == "UnavailableError" and "collective" in failure.message.lower())


def _losses(requests: list[TaskRequest]) -> list[str]:
    first = requests[0]
    lines = [f"{names(requests)} {first.loss} while the code ran."]
    if last_lines := first.slot.log.last_lines(first.output_start, first.output_end):
        lines += [f"The last output of {first.slot.name}:", last_lines]
    if first.instance.fix_hint:
        lines.append(Fix(restart_hint(names(requests))))
    return lines


def _failures(requests: list[TaskRequest]) -> list[str]:
    failure = requests[0].failure
    assert failure
    by_message = group_by(requests, lambda request: request.failure and request.failure.headline)
    endings = [f"[{names(group)}] {headline}" for headline, group in by_message.items()]
    endings = [failure.headline] if len(endings) == 1 else endings
    return [f"{names(requests)} failed.", failure.trace.rstrip("\n"), *endings, Fix(_advice(failure, requests) or "")]


def _advice(failure: Failure, requests: list[TaskRequest]) -> str | None:
    name = failure.missing_name
    if not name or name not in user_namespace():
        return failure.hint
    only_support = all(request.slot.job in SUPPORT_JOBS for request in requests)
    return (
        f"The notebook has `{name}`, but each task has names of its own. "
        f"Copy it with: %tfpush {name}{f' --to {names(requests)}' if only_support else ''}"
    )

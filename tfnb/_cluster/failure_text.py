"""Puts what went wrong on tasks into words, saying each thing once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from .._engine.failures import Failure
from .._spec.names import abbreviate
from .._util.namespace import user_namespace
from .request import Outcome, TaskRequest

Key = TypeVar("Key", bound=Hashable)


def names(calls: Iterable[TaskRequest]) -> str:
    return abbreviate(call.slot.name for call in calls)


def describe(ended: Sequence[TaskRequest], calls: Sequence[TaskRequest]) -> str:
    """`ended` is in the order of events."""
    lost = [call for call in ended if call.outcome is Outcome.LOST]
    freed = [call for call in calls if call.outcome is Outcome.FREED or (lost and _lost_a_peer(call))]
    # A peer notices a death before the notebook does, and the death is the cause.
    bad = lost + [call for call in ended if call.outcome is Outcome.FAILED and call not in freed]
    by_place = _grouped(bad, lambda call: call.loss or (call.failure and (call.failure.kind, call.failure.trace)))
    parts = [_losses(group) if group[0].loss else _failures(group) for group in by_place.values()]
    if freed:
        parts.append(f"Freed from waiting for it in a collective: {names(freed)}")
    if interrupted := [call for call in calls if call.outcome is Outcome.INTERRUPTED]:
        parts.append(f"Interrupted: {names(interrupted)}")
    if running := [call for call in calls if not call.outcome and not call.is_stuck]:
        parts.append(f"Still running: {names(running)}. %tfwait waits, and %tfcluster interrupt stops the work.")
    return "\n".join(parts + troubles(calls))


def _lost_a_peer(call: TaskRequest) -> bool:
    failure = call.failure
    return bool(failure and failure.kind == "UnavailableError" and "collective" in failure.message.lower())


def troubles(calls: Iterable[TaskRequest]) -> list[str]:
    stuck = [call for call in calls if call.is_stuck]
    if len(stuck) > 1:
        return [
            f"{names(stuck)} are still busy after an interrupt: paused, or in native code such as Session.run. "
            f"Free them, at the cost of their variables, with: %tfcluster restart {names(stuck)}"
        ]
    return list(filter(None, (call.slot.trouble for call in stuck)))


def _grouped(calls: Iterable[TaskRequest], key: Callable[[TaskRequest], Key]) -> dict[Key, list[TaskRequest]]:
    groups: dict[Key, list[TaskRequest]] = {}
    for call in calls:
        groups.setdefault(key(call), []).append(call)
    return groups


def _losses(calls: list[TaskRequest]) -> str:
    first = calls[0]
    lines = [f"{names(calls)} {first.loss} while the code ran."]
    if last_lines := first.slot.log.last_lines(first.output_start, first.output_end):
        lines += [f"The last output of {first.slot.name}:", last_lines]
    if first.instance.fix_hint:
        lines.append(f"Bring it back with: %tfcluster restart {names(calls)}")
    return "\n".join(lines)


def _failures(calls: list[TaskRequest]) -> str:
    failure = calls[0].failure
    assert failure
    by_message = _grouped(calls, lambda call: call.failure and call.failure.headline)
    endings = [f"[{names(group)}] {headline}" for headline, group in by_message.items()]
    lines = [f"{names(calls)} failed.", failure.trace.rstrip("\n")]
    lines += [failure.headline] if len(endings) == 1 else endings
    return "\n".join(filter(None, [*lines, _advice(failure, calls)]))


def _advice(failure: Failure, calls: list[TaskRequest]) -> str | None:
    name = failure.missing_name
    if not name or name not in user_namespace():
        return failure.hint
    only_support = all(call.slot.name.startswith(("ps:", "evaluator:")) for call in calls)
    return (
        f"The notebook has `{name}`, but each task has names of its own. "
        f"Copy it with: %tfpush {name}{f' --to {names(calls)}' if only_support else ''}"
    )

"""Unpickles what tasks send back, and tells the user where a copy is not what its original is."""

from collections.abc import Sequence
from typing import Any

from .._engine import serialize
from .._spec.names import abbreviate, abbreviate_by
from .._util import events
from .request import Question, TaskRequest

_MOST_NAMED = 4


def values_of(requests: Sequence[TaskRequest]) -> dict[str, Any]:
    """The results by task name."""
    values, senders, names = serialize.unpack_together({r.slot.name: r.result for r in requests if r.result})
    if names:
        listed = ", ".join(names[:_MOST_NAMED]) + (", ..." if names[_MOST_NAMED:] else "")
        events.notify(
            f"These variables hold only what {abbreviate(senders)} saw, because the workers combine them at each "
            f"read: {listed}. Trainable weights are the same on every worker.\n"
            "For the combined values, copy the same object from all workers at once, and take any one's: "
            "leave out --from, or on=."
        )
    return {request.slot.name: values.get(request.slot.name, request.value_text) for request in requests}


def note_kept(question: Question) -> None:
    """Takes a task's list of the dependencies that both it and the notebook have changed."""
    request = question.request
    request.kept = question.details["names"]
    report_kept(request.peers)
    if question.token:
        question.answer(None)


def report_kept(peers: Sequence[TaskRequest]) -> None:
    """Names those dependencies, once every task of the push or call has listed its own."""
    if any(request.kept is None and not request.outcome for request in peers):
        return
    kept = {request.slot.name: " ".join(request.kept) for request in peers if request.kept}
    for request in peers:
        request.kept = []
    for names, tasks in abbreviate_by(kept).items():
        events.notify(
            f"Kept the task's own {', '.join(f'`{name}`' for name in names.split())} on {tasks}: it has changed both "
            f"there and in the notebook.\nTo overwrite it with the notebook's: %tfpush {names} --to {tasks}"
        )

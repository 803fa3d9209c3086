"""Finds that a run's remaining tasks wait for one that has ended."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from .._spec.names import COLLECTIVE_JOBS, abbreviate, abbreviate_by, split_name
from .._spec.waits import IN_A_QUEUE, Wait
from .status import ScriptStatus

# What a task did before it ended may still be on its way, and gRPC takes a second to try an address again.
_PATIENCE = 3.0
_PATIENCE_IN_A_QUEUE = 10.0

_SAME_STEPS = (
    "Every worker must make the strategy and run the same collectives. Look for an `if` on the task's index, an "
    "early exit, or datasets of different lengths."
)
_FIXES = {
    Wait.STRATEGY: _SAME_STEPS,
    Wait.COLLECTIVE: _SAME_STEPS,
    Wait.SERVERS: "A task must serve for as long as others need it: have it start its Server, and call server.join().",
    Wait.SCHEDULED: "A worker must serve for as long as the coordinator needs it: have it call server.join().",
    Wait.CHIEF: "The chief must initialise every shared variable, on a task that stays alive, before it ends.",
}
_QUEUE_FIX = "The task at the queue's other end must go on until the others have finished, or close the queue."


@dataclass(frozen=True)
class Deadlock:
    """Tasks that do nothing but wait, and the ended tasks that they need."""

    waits: dict[str, Wait]  # by task; not those that only serve
    ended: list[str]
    is_certain: bool  # False if it has not yet lasted long enough to end a run

    @property
    def cause(self) -> str:
        groups = abbreviate_by(self.waits).items()
        waiting = [f"{names} {'waits' if names in self.waits else 'wait'} {wait}" for wait, names in groups]
        return f"{' and '.join(waiting)}, but {have_ended(self.ended)}."

    @property
    def fix(self) -> str:
        return "\n".join(dict.fromkeys(_FIXES.get(wait, _QUEUE_FIX) for wait in self.waits.values()))


def have_ended(tasks: Collection[str]) -> str:
    return f"{abbreviate(tasks)} {'has' if len(tasks) == 1 else 'have'} ended"


class DeadlockDetector:
    """A detector that goes by the tasks' own reports, so that a task that is slow or paused never counts."""

    def __init__(self) -> None:
        self._seen: object = None  # which waits and ended tasks
        self._waited_before: dict[str, float] = {}  # by the time that those were first seen together

    def find(self, remaining: Mapping[str, ScriptStatus | None], ended: Collection[str]) -> Deadlock | None:
        """The deadlock, if there is one now. Call it again and again; neither argument has evaluators."""
        statuses = {task: status for task, status in remaining.items() if status and status.wait}
        seen = {task: status.wait_began for task, status in statuses.items()}, set(ended)
        if seen != self._seen:
            self._seen, self._waited_before = seen, {task: status.waited for task, status in statuses.items()}
        waits = {task: Wait(status.wait) for task, status in statuses.items() if status.wait != Wait.JOIN}
        needed = [task for task in ended if any(_needs(wait, task, remaining) for wait in waits.values())]
        if len(statuses) < len(remaining) or not needed:
            return None
        patience = _PATIENCE_IN_A_QUEUE if IN_A_QUEUE & set(waits.values()) else _PATIENCE
        patience += max(status.wait_period for status in statuses.values())
        lasted = min(status.waited - self._waited_before[task] for task, status in statuses.items())
        return Deadlock(waits, needed, lasted >= patience)


def _needs(wait: Wait, ended: str, remaining: Collection[str]) -> bool:
    job, _ = split_name(ended)
    if wait is Wait.SCHEDULED:  # any one worker would do
        return job == "worker" and not any(split_name(task)[0] == "worker" for task in remaining)
    return job in COLLECTIVE_JOBS or wait not in (Wait.STRATEGY, Wait.COLLECTIVE)

"""When a run's tasks are taken to wait in vain."""

import pytest

from tfnb._scripts.deadlock import DeadlockDetector
from tfnb._scripts.status import ScriptStatus
from tfnb._spec.waits import Wait


def after(seconds, waits, ended, period=0.0, began=1.0):
    """The finding when tasks that had long waited have gone on for `seconds` since the others ended."""
    detector = DeadlockDetector()
    for waited, start in ((100, 1.0), (100 + seconds, began)):
        statuses = {
            task: ScriptStatus(wait=wait or "", wait_began=start, waited=waited, wait_period=period)
            for task, wait in waits.items()
        }
        found = detector.find(statuses, ended)
    return found


@pytest.mark.parametrize(
    ("wait", "period", "seconds"), [(Wait.COLLECTIVE, 0, 3), (Wait.EMPTY_QUEUE, 0, 10), (Wait.CHIEF, 30, 33)]
)
def test_a_wait_must_outlast_the_ended_task_for_a_while(wait, period, seconds):
    tasks = {"worker:1": wait, "ps:0": Wait.JOIN}, ["worker:0"], period
    assert not after(seconds - 0.5, *tasks).is_certain
    assert after(seconds, *tasks).is_certain
    assert after(seconds, *tasks).cause == f"worker:1 waits {wait}, but worker:0 has ended."


def test_the_time_counts_again_for_a_new_wait():
    assert not after(60, {"worker:1": Wait.COLLECTIVE}, ["worker:0"], began=2.0).is_certain


@pytest.mark.parametrize(
    ("waits", "ended"),
    [
        ({"worker:0": Wait.COLLECTIVE, "worker:1": Wait.COLLECTIVE}, []),
        ({"worker:0": Wait.EMPTY_QUEUE, "worker:1": None}, ["worker:2"]),
        ({"worker:0": Wait.COLLECTIVE}, ["ps:0"]),
        ({"chief:0": Wait.SCHEDULED, "worker:1": Wait.JOIN}, ["worker:0"]),
        ({"ps:0": Wait.JOIN}, ["worker:0"]),
    ],
)
def test_there_is_none_while_a_task_works_or_no_ended_one_is_needed(waits, ended):
    assert after(600, waits, ended) is None

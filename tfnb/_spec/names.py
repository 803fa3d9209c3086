"""Task names (``worker:1``), and the TASKS syntax that selects them."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence

from .._errors import Error
from .._util.text import did_you_mean

NOTEBOOK = "notebook"
NOTEBOOK_JOB = "localhost"
COLLECTIVE_JOBS = ("chief", "worker")  # those that MultiWorkerMirroredStrategy trains on
JOB_PATTERN = r"[A-Za-z][A-Za-z0-9_]*"

_DEVICE = re.compile(rf"/?job:({JOB_PATTERN})(?:/replica:0)?(?:/task:([0-9]+))?(?:/(?i:device|cpu|gpu):.*)?")
_INDEX_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")
_SYNTAX = "Name tasks as in: worker, worker:1, worker:0,2, worker:0-3, all, /job:ps/task:0"


def split_name(name: str) -> tuple[str, int]:
    job, _, index = name.partition(":")
    return job, int(index)


def device_of(name: str) -> str:
    job, index = split_name(name)
    return f"/job:{job}/replica:0/task:{index}"


def task_of(device: str) -> str:
    """The name of the task that holds a full device string."""
    match = _DEVICE.fullmatch(device)
    if not match or match[1] == NOTEBOOK_JOB:
        return NOTEBOOK
    return f"{match[1]}:{match[2] or 0}"


def select(text: str, names: Sequence[str]) -> list[str]:
    """The tasks that TASKS names, each once, in the cluster's order."""
    # A comma separates indices, but one before a job's name can only separate tasks.
    words = re.sub(r"\s*,\s*(?=[0-9])", ",", re.sub(r",\s*(?=[A-Za-z/])", " ", text)).split()
    if not words:
        raise Error("No task was named.", _SYNTAX)
    chosen = {name for word in words for name in _select_word(word, names)}
    return [name for name in names if name in chosen]


def _select_word(word: str, names: Sequence[str]) -> Iterable[str]:
    if word == "all":
        return names
    if device := _DEVICE.fullmatch(word):
        word = device[1] if device[2] is None else f"{device[1]}:{device[2]}"
    job, colon, indices = word.partition(":")
    in_job = [name for name in names if split_name(name)[0] == job]
    if not in_job:
        jobs = {split_name(name)[0] for name in names}
        raise Error(
            f"There is no job named {job!r}.{did_you_mean(job, [*jobs, 'all'])}",
            f"The cluster's tasks are: {abbreviate(names)}",
        )
    if not colon:
        return in_job
    chosen: list[str] = []
    for part in indices.split(","):
        bounds = _INDEX_RANGE.fullmatch(part)
        if not bounds or int(bounds[1]) > int(bounds[2] or bounds[1]):
            raise Error(f"{word!r} does not name tasks.", _SYNTAX)
        first, last = int(bounds[1]), int(bounds[2] or bounds[1])
        # Servers that tfnb only connects to may leave gaps in their numbers.
        if missing := [index for index in (last, first) if f"{job}:{index}" not in in_job]:
            raise Error(
                f"There is no task {job}:{missing[0]}; tasks are numbered from 0.",
                f"The cluster's tasks are: {abbreviate(names)}",
            )
        chosen += [name for name in in_job if first <= split_name(name)[1] <= last]
    return chosen


def abbreviate(names: Iterable[str]) -> str:
    """The shortest TASKS that selects `names`, such as ``worker:0-3,7 ps:0``."""
    jobs: dict[str, list[int]] = {}
    for job, index in map(split_name, names):
        jobs.setdefault(job, []).append(index)
    return " ".join(f"{job}:{_ranges(indices)}" for job, indices in jobs.items())


def _ranges(indices: Iterable[int]) -> str:
    groups = itertools.groupby(enumerate(sorted(set(indices))), lambda pair: pair[1] - pair[0])
    runs = [[index for _, index in group] for _, group in groups]
    return ",".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)

"""Task names (``worker:1``), the TASKS syntax that selects them, and device strings, whole or partial."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

from .._errors import Error
from .._util import did_you_mean, group_by

NOTEBOOK = "notebook"
NOTEBOOK_JOB = "localhost"
COLLECTIVE_JOBS = ("chief", "worker")  # those that MultiWorkerMirroredStrategy trains on
JOB_PATTERN = r"[A-Za-z][A-Za-z0-9_]*"

_DEVICE = re.compile(rf"/?job:({JOB_PATTERN})(?:/replica:0)?(?:/task:([0-9]+))?(?:/(?i:device|cpu|gpu):.*)?")
_INDEX_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")
_TASKS_SYNTAX = "Name tasks as in: worker, worker:1, worker:0,2, worker:0-3, all, /job:ps/task:0"

_DEVICE_SYNTAX = "Name a device as in: ps:0, ps, /job:worker/task:1, /job:ps/task:0/device:CPU:0, /cpu:0"
_NUMBER = r"[0-9]{1,9}"
_DEVICE_PARTS = [
    re.compile(rf"job:(?P<job>{JOB_PATTERN})"),
    re.compile(rf"replica:(?P<replica>{_NUMBER})"),
    re.compile(rf"task:(?P<task>{_NUMBER})"),
    re.compile(rf"device:(?P<kind>[A-Za-z_]+)(?::(?:(?P<index>{_NUMBER})|\*))?"),
    re.compile(rf"(?P<kind>(?i:cpu|gpu|tpu))(?::(?:(?P<index>{_NUMBER})|\*))?"),
]
_TASK_NAME = re.compile(rf"(?P<job>{JOB_PATTERN})(?::(?P<task>{_NUMBER}))?")


def split_name(name: str) -> tuple[str, int]:
    job, _, index = name.partition(":")
    return job, int(index)


def is_ps(name: str) -> bool:
    return name.startswith("ps:")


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
        raise Error("No task was named.", _TASKS_SYNTAX)
    chosen = {name for word in words for name in _select_word(word, names)}
    return [name for name in names if name in chosen]


def select_ends(text: str, ends: Sequence[str]) -> list[str]:
    """Like `select`, but `ends` begins with the notebook, which may be named too."""
    tasks, mentions = re.subn(rf"(?<![^\s,]){NOTEBOOK}(?:,|(?!\S))", " ", text)
    chosen = select(tasks.strip(", "), ends[1:]) if tasks.strip(", ") or not mentions else []
    return [NOTEBOOK] * bool(mentions) + chosen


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
            raise Error(f"{word!r} does not name tasks.", _TASKS_SYNTAX)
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
    jobs = group_by(map(split_name, names), lambda task: task[0])
    return " ".join(f"{job}:{_ranges(index for _, index in tasks)}" for job, tasks in jobs.items())


class _Named(Protocol):
    """A task, a slot or an instance."""

    @property
    def name(self) -> str: ...


def names_of(tasks: Iterable[_Named]) -> str:
    """The shortest TASKS that selects those tasks, slots or instances."""
    return abbreviate(task.name for task in tasks)


def abbreviate_by(labels: Mapping[str, str]) -> dict[str, str]:
    """Given a label for each task, such as its state, the abbreviated tasks that have each label."""
    return {label: abbreviate(names) for label, names in group_by(labels, labels.__getitem__).items()}


def _ranges(indices: Iterable[int]) -> str:
    groups = itertools.groupby(enumerate(sorted(set(indices))), lambda pair: pair[1] - pair[0])
    runs = [[index for _, index in group] for _, group in groups]
    return ",".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


def by_job(addresses: Mapping[str, str]) -> dict[str, list[str]]:
    """Addresses by task name, regrouped as a ClusterSpec takes them."""
    jobs = group_by(addresses, lambda name: split_name(name)[0])
    return {job: [addresses[name] for name in names] for job, names in jobs.items()}


@dataclass(frozen=True)
class Device:
    """A device, with None for whatever its string leaves open."""

    job: str | None = None
    task: int | None = None
    kind: str | None = None
    index: int | None = None

    @classmethod
    def parse(cls, text: str, jobs: frozenset[str] = frozenset()) -> Self:
        """Reads a device string. `jobs` settles what ``gpu:0`` means in a cluster with a job named gpu."""
        parts = [part for part in text.strip().split("/") if part]
        if not parts:
            raise Error("No device was named.", _DEVICE_SYNTAX)
        fields: dict[str, str] = {}
        for position, part in enumerate(parts):
            patterns = list(_DEVICE_PARTS)
            if position == 0 and not text.strip().startswith("/"):
                patterns.insert(0 if part.partition(":")[0] in jobs else len(patterns), _TASK_NAME)
            match = next(filter(None, (pattern.fullmatch(part) for pattern in patterns)), None)
            found = {key: value for key, value in match.groupdict().items() if value} if match else {}
            if not found or found.keys() & fields.keys():
                raise Error(f"{text.strip()!r} is not a device.", _DEVICE_SYNTAX)
            fields |= found
        if int(fields.get("replica", 0)):
            raise Error(f"{text.strip()!r} does not exist: every task is in replica 0.", _DEVICE_SYNTAX)
        return cls(
            job=NOTEBOOK_JOB if fields.get("job") == NOTEBOOK else fields.get("job"),
            task=int(fields["task"]) if "task" in fields else None,
            kind=fields["kind"].upper() if "kind" in fields else None,
            index=int(fields["index"]) if "index" in fields else None,
        )

    def __str__(self) -> str:
        job = f"/job:{self.job}" if self.job else ""
        task = f"/task:{self.task}" if self.task is not None else ""
        device = f"/device:{self.kind}:{'*' if self.index is None else self.index}" if self.kind else ""
        return job + task + device

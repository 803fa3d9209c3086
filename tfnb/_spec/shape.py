"""The shape of a cluster: how many tasks each job has."""

import operator
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from .._errors import Error
from .names import JOB_PATTERN, NOTEBOOK, NOTEBOOK_JOB, split_name

MAX_TASKS = 128

_RESERVED_JOBS = ("all", NOTEBOOK, NOTEBOOK_JOB, "job")
SUPPORT_JOBS = ("ps", "evaluator")
_START = "%tfcluster start "
_SYNTAX = (
    "Give the numbers of workers and parameter servers, as in: {0}2 1\n"
    "or name the jobs, as in: {0}chief=1 worker=2 ps=1"
)


@dataclass(frozen=True)
class Shape:
    """The number of tasks in each job. Equal shapes have the same jobs and counts, in any order."""

    jobs: Mapping[str, int]

    @classmethod
    def parse(cls, text: str, command: str = _START) -> Self:
        """Reads ``W [P]`` or ``job=count ...``. `command` comes before the examples in an error."""
        words = re.sub(r"\s*=\s*", "=", text).replace(",", " ").split()
        if not words:
            raise Error("The cluster's shape is missing.", _SYNTAX.format(command))
        if not any("=" in word for word in words):
            if len(words) > 2:
                raise Error(f"{text.strip()!r} has more than two numbers.", _SYNTAX.format(command))
            return cls.of(dict(zip(("worker", "ps"), (_parse_count(w, command) for w in words), strict=False)), command)
        jobs: dict[str, int] = {}
        for word in words:
            job, equals, count = word.partition("=")
            if not equals:
                raise Error(f"{word!r} has no job name, but other counts have.", _SYNTAX.format(command))
            if job in jobs:
                raise Error(f"The job {job!r} is given twice.", _SYNTAX.format(command))
            jobs[job] = _parse_count(count, command)
        return cls.of(jobs, command)

    @classmethod
    def of(cls, jobs: Mapping[str, Any], command: str = _START) -> Self:
        counts = {_checked_job(job): _checked_count(job, count) for job, count in jobs.items()}
        total = sum(counts.values())
        if total == 0:
            raise Error("A cluster needs at least one task.", _SYNTAX.format(command))
        if total > MAX_TASKS:
            raise Error(
                f"{total:,} tasks are too many: the limit is {MAX_TASKS}, and each is a process.",
                f"Start fewer, as in: {command}2 1",
            )
        return cls({job: count for job, count in counts.items() if count})

    @classmethod
    def of_names(cls, tasks: Iterable[str]) -> Self:
        return cls.of(Counter(split_name(name)[0] for name in tasks))

    @classmethod
    def from_arguments(cls, workers: Any, ps: Any) -> Self:
        """Reads the arguments of ``tfnb.start``: two counts, or a whole shape as text or a dict."""
        if isinstance(workers, str):
            workers = cls.parse(workers).jobs
        if not isinstance(workers, Mapping):
            return cls.of({"worker": workers, "ps": ps})
        if ps and "ps" in workers:
            raise Error("The number of ps tasks is given twice.", "Leave out the ps argument.")
        return cls.of({**workers, "ps": ps} if ps else workers)

    @property
    def names(self) -> list[str]:
        return [f"{job}:{index}" for job, count in self.jobs.items() for index in range(count)]

    @property
    def trainers(self) -> list[str]:
        """Every task but parameter servers and evaluators: those that run a task cell by default."""
        return [name for name in self.names if split_name(name)[0] not in SUPPORT_JOBS]

    @property
    def chief(self) -> str | None:
        """The task that leads training, by TensorFlow's convention."""
        conventional = [f"{job}:0" for job in ("chief", "master", "worker") if job in self.jobs]
        return next(iter(conventional + self.trainers), None)

    def job_with_task(self, index: int, device: str) -> str:
        """The one job that has a task with that index, for a `device` that names no job."""
        having = [job for job, count in self.jobs.items() if index < count]
        if len(having) != 1:
            raise Error(f"{device!r} does not say which job.", f"Add one, as in: {(having or ['worker'])[0]}:{index}")
        return having[0]

    def __str__(self) -> str:
        return " ".join(f"{job}={count}" for job, count in self.jobs.items())


def _parse_count(word: str, command: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", word):
        raise Error(f"{word!r} is not a number of tasks.", _SYNTAX.format(command))
    return int(word)


def _checked_job(job: Any) -> str:
    if not isinstance(job, str) or not re.fullmatch(JOB_PATTERN, job):
        raise Error(
            f"TensorFlow does not accept {job!r} as a job's name.",
            "Use letters, digits and underscores, and begin with a letter.",
        )
    if job in _RESERVED_JOBS:
        raise Error(f"The name {job!r} is reserved.", "Give the job another name, such as worker.")
    return job


def _checked_count(job: str, count: Any) -> int:
    if isinstance(count, bool) or not hasattr(count, "__index__") or count < 0:
        raise Error(f"{count!r} is not a number of {job} tasks.", "Give a whole number, 0 or more.")
    return operator.index(count)

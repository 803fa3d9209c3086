"""The cluster that a notebook starts, and the tasks and devices of it that its cells name."""

import argparse
import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from .. import _launchers
from .._cluster.api import start
from .._errors import Error
from .._spec.names import COLLECTIVE_JOBS, NOTEBOOK_JOB, Device, select, split_name
from .._spec.options import ClusterOptions
from .._spec.shape import Shape
from .notebook import Place, or_skip
from .statements import Tasks, literal

CLUSTER = "_tfnb_cluster_"  # stands for the program's Cluster, until a name that the notebook leaves free is chosen

_OPTIONS = ("cpus", "threads", "env", "legacy_keras", "gpus", "direct")


@dataclass(frozen=True)
class Start:
    """A cluster's shape and options. `slurm`, `setup` and `python` are as ``tfnb.start`` takes them."""

    shape: Shape
    options: ClusterOptions = field(default_factory=ClusterOptions)
    slurm: Mapping[str, str | int] = field(default_factory=dict)
    setup: Sequence[str] = ()
    python: str | None = None

    @classmethod
    def from_line(cls, given: argparse.Namespace) -> Self:
        options = {name: getattr(given, name) for name in _OPTIONS} | {"env": dict(given.env or ())}
        return cls.from_call([given.text], options | _launchers.arguments(given))

    @classmethod
    def from_call(cls, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Self:
        try:
            call = inspect.signature(start).bind(*arguments, **keywords)
        except TypeError as error:
            raise Error(f"tfnb.start can't be called so: {error}.", "As in: tfnb.start(2, ps=1)") from None
        call.apply_defaults()
        given = call.arguments
        return cls(
            Shape.from_arguments(given["workers"], given["ps"]),
            ClusterOptions.checked(*(given[name] for name in _OPTIONS)),
            given["slurm"] or {},
            [given["setup"]] if isinstance(given["setup"], str) else given["setup"] or (),
            given["python"],
        )


class NotebookCluster:
    """The cluster, as far as the notebook has been read. `fallback` is the shape for one that it does not start."""

    def __init__(self, fallback: Shape | None) -> None:
        self.start = Start(fallback) if fallback else None
        self.started_at: Place | None = None
        self.needs: set[str] = set()  # the tasks that are named one by one
        self.has_stopped = False

    def begin(self, start: Start, place: Place, replaces: bool) -> None:
        if self.started_at and (self.has_stopped or start != self.start or replaces):
            self.has_stopped = False
            raise Error("This starts a second cluster, but a job has one.", or_skip("Split the notebook"))
        self.start, self.started_at, self.has_stopped = start, self.started_at or place, False

    def connect(self, place: Place) -> None:
        if not self.start:
            raise Error("The notebook does not say how many tasks it connects to.", "Export with, say: --shape 2 1")
        self.begin(self.start, place, replaces=False)

    @property
    def shape(self) -> Shape:
        if not self.start:
            raise Error("No cluster is running here.", "Start one in an earlier cell, as in: %tfcluster start 2 1")
        return self.start.shape

    def tasks(self, text: str) -> Tasks:
        """The tasks of a task cell, a push or a pull."""
        shape = self.shape
        workers = [name for name in shape.names if split_name(name)[0] in COLLECTIVE_JOBS]
        chosen = select(text, shape.names) if text and text != "all" else shape.trainers or shape.names
        if others := [name for name in chosen if name not in workers]:
            raise Error(
                f"A job runs task cells only on the jobs chief and worker, and this is for {others[0]}.",
                or_skip("Use those"),
            )
        # With one worker, `worker:0` is not taken to mean all of a larger job's.
        is_all = chosen == workers and (len(chosen) > 1 or not re.search(r":\d", text))
        is_job = text == "worker" and not is_all
        self.needs |= set() if is_all or is_job else set(chosen) - {str(shape.chief)}
        if is_all:
            return Tasks(tuple(chosen), "")
        if chosen == [shape.chief]:
            return Tasks(tuple(chosen), "task.is_chief")
        if is_job:
            return Tasks(tuple(chosen), 'task.name.startswith("worker")')
        named = f"== {literal(chosen[0])}" if len(chosen) == 1 else f"in ({', '.join(map(literal, chosen))})"
        return Tasks(tuple(chosen), f"task.name {named}")

    def device(self, text: str) -> str:
        """TensorFlow's spelling of one of the notebook's devices, in the program."""
        wanted = Device.parse(text, frozenset(self.start.shape.jobs if self.start else ()))
        job = wanted.job
        if job is None and wanted.task is not None:
            job = self.shape.job_with_task(wanted.task, text)
        if job not in (None, NOTEBOOK_JOB):
            self.needs.update(select(f"{job}:{wanted.task or 0}", self.shape.names))
        return str(Device("chief" if job == NOTEBOOK_JOB else job, wanted.task, wanted.kind, wanted.index))

    def spreading(self, words: Sequence[str], by_size: bool) -> str:
        """The scope for ``--variables``. A job's name stands for all its tasks, however many the job has."""
        if set(words) <= self.shape.jobs.keys():
            self.needs |= {f"{job}:0" for job in words}
        else:
            words = select(" ".join(words), self.shape.names)
            self.needs.update(words)
        arguments = [*map(literal, words), *([] if by_size else ["by_size=False"])]
        return f"{CLUSTER}.spread_variables({', '.join(arguments)})"

    def needs_argument(self) -> str:
        """For the constructor in the program, which checks TF_CONFIG."""
        return f"needs=[{', '.join(map(literal, sorted(self.needs)))}]" if self.needs else ""

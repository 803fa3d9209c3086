"""`Cluster`: what users can do with a running cluster."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .._client.client import client
from .._engine.requests import Request
from .._errors import Error
from .._spec import names
from .._stacks import analyze
from .._util import threads
from . import executor, external, results
from .members import TaskSlot, TaskState
from .metrics import Curve
from .supervisor import Supervisor
from .task import Task

DEFAULT_PAUSE = 10.0


Tasks = str | Task | Iterable[str | Task] | None


class Cluster:
    """A running cluster, from `start` or `current`. As a context manager, it stops on exit.

    ``on`` is a TASKS string such as ``"worker:0,2"``, a `Task`, or a list of them.
    """

    __module__ = "tfnb"

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._plan = supervisor.plan
        self._own_dispatcher = None if self._plan.is_foreign else executor.Executor(supervisor)
        self._tasks = {name: Task(slot, self._plan.host_of(name)) for name, slot in supervisor.slots.items()}

    @property
    def tasks(self) -> list[Task]:
        return list(self._tasks.values())

    def __getitem__(self, name: str) -> Task:
        return self._tasks[self._select_one(name).name]

    @property
    def spec(self) -> Any:
        """The servers, as a ``tf.train.ClusterSpec``."""
        import tensorflow as tf

        return tf.train.ClusterSpec(self._plan.servers)

    def resolver(self) -> Any:
        """A cluster resolver for the servers, such as ``ParameterServerStrategy`` takes."""
        import tensorflow as tf

        return tf.distribute.cluster_resolver.SimpleClusterResolver(self.spec)

    def tf_config(self, task: str | Task) -> dict[str, Any]:
        """The TF_CONFIG that cells on that task see."""
        return self._plan.tf_config(self._select_one(task).name)

    def run(self, code: str | Callable[[], Any], on: Tasks = None, *, timeout: float | None = None) -> dict[str, Any]:
        """Runs source code, or calls a function, on tasks at once. Returns the last values by task name.

        By default, that is every task but parameter servers and evaluators.
        """
        return self._submit(code, on, timeout, in_background=False).finish()

    def submit(
        self, code: str | Callable[[], Any], on: Tasks = None, *, timeout: float | None = None
    ) -> results.AsyncResult:
        """Like `run`, but returns at once, with an object that has ``wait()``, ``done`` and ``interrupt()``."""
        return self._submit(code, on, timeout, in_background=True)

    def push(self, values: Mapping[str, Any], on: Tasks = None) -> None:
        """Copies values into the tasks' namespaces, with the notebook names that any functions use."""
        slots = self._select_workers(on)
        if not isinstance(values, Mapping):
            raise Error(f"push takes a dict, not a {type(values).__name__}.", 'As in: cluster.push({"x": x})')
        for name in values:
            _require_identifier(name)
        try:
            serialized = executor.pack(dict(values), "The values")
        except Error:
            for name, value in values.items():  # to name the one at fault
                executor.pack(value, f"`{name}`")
            raise
        self._executor.submit(slots, Request("push"), serialized).finish()

    def pull(self, name: str, on: Tasks = None) -> dict[str, Any]:
        """Copies a value from each task's namespace. Returns them by task name."""
        _require_identifier(name)
        return self._executor.submit(self._select_workers(on), Request("pull", name)).finish()

    def metrics(self) -> dict[str, dict[str, Curve]]:
        """What ``task.log`` has recorded: ``steps, values = cluster.metrics()["loss"]["worker:0"]``."""
        return self._executor.router.curves.read()

    def stack(self, on: Tasks = "all") -> str:
        """Where the tasks are right now, in the user's own lines. Tasks at the same place are listed together."""
        return analyze.describe(analyze.places_of([*map(analyze.subject_of, self._select_running(on))]))

    def debug(self, task: str | Task | None = None) -> None:
        """Opens pdb at a task's last error; by default on the task that raised first in the last failed cell."""
        self._executor.debug(self._select_one(task) if task else None)

    def interrupt(self, on: Tasks = "all") -> None:
        """Raises KeyboardInterrupt in whatever code the tasks are running."""
        results.interrupt_calls([call for slot in self._select_running(on) if (call := slot.instance.call)])

    def kill(self, on: Tasks) -> None:
        """Ends tasks with SIGKILL, as a failed machine would. Their variables are lost."""
        slots = self._select_running(on)
        _uninterrupted("kill", lambda: self._supervisor.kill(slots))

    def pause(self, on: Tasks, seconds: float = DEFAULT_PAUSE) -> None:
        """Freezes tasks. They resume by themselves after `seconds`."""
        executor.require_seconds("length of the pause", seconds)
        slots = self._select_running(on)
        for slot in slots:
            if slot.state in (TaskState.DEAD, TaskState.STARTING):
                raise Error(slot.trouble or f"{slot.name} is {slot.state}.")
        instances = [slot.instance for slot in slots]
        _uninterrupted("pause", lambda: self._supervisor.membership.pause(instances, float(seconds)))

    def resume(self, on: Tasks = "all") -> None:
        """Ends a pause early."""
        instances = [slot.instance for slot in self._select_running(on)]
        _uninterrupted("resume", lambda: self._supervisor.membership.resume(instances))
        client.catch_up(instances)

    def restart(self, on: Tasks = "all") -> None:
        """Gives tasks fresh processes, with the same names and addresses. The other tasks keep their state."""
        slots = self._select_running(on)
        _uninterrupted("restart", lambda: self._supervisor.restart(slots))

    def stop(self) -> None:
        """Ends every process of the cluster and removes its files. The notebook's own variables stay.

        After `connect`, it only detaches.
        """
        _uninterrupted("stop", self._supervisor.stop)

    def __enter__(self) -> Cluster:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<Cluster {self._plan.shape}{' stopped' if self._stopped else ''}>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a Cluster belongs to the notebook; on a task, use task.spec")

    @property
    def _stopped(self) -> bool:
        return self._supervisor.stopping.is_set()

    @property
    def _executor(self) -> executor.Executor:
        if not self._own_dispatcher:
            raise external.not_ours()
        return self._own_dispatcher

    def _submit(
        self, code: str | Callable[[], Any], on: Tasks, timeout: float | None, in_background: bool
    ) -> results.AsyncResult:
        slots = self._select_workers(on)
        if isinstance(code, str):
            return self._executor.submit(slots, Request("evaluate", code, in_background=in_background), timeout=timeout)
        if not callable(code):
            raise Error(f"A {type(code).__name__} can't be run.", "Give source code, or a function with no arguments.")
        request = Request("call", in_background=in_background)
        return self._executor.submit(slots, request, executor.pack(code, "The function"), timeout=timeout)

    def _select(self, on: Tasks) -> list[TaskSlot]:
        items = on if isinstance(on, Iterable) and not isinstance(on, str) else [on]
        text = " ".join(item.name if isinstance(item, Task) else str(item) for item in items)
        return [self._supervisor.slots[name] for name in names.select(text, list(self._tasks))]

    def _select_one(self, on: Tasks) -> TaskSlot:
        first, *others = self._select(on)
        if others:
            raise Error(f"{on!r} names {len(others) + 1} tasks.", f"Name one, such as {first.name}.")
        return first

    def _select_running(self, on: Tasks) -> list[TaskSlot]:
        if self._stopped:
            raise Error("This cluster has stopped.", "Start a new one with: %tfcluster start 2 1")
        if self._plan.is_foreign:
            raise external.not_ours()
        return self._select(on)

    def _select_workers(self, on: Tasks) -> list[TaskSlot]:
        if on is None and not self._plan.shape.trainers:
            raise Error("This cluster has no workers.", f"Name the tasks, such as {self.tasks[0].name}.")
        return self._select_running(self._plan.shape.trainers if on is None else on)


def _require_identifier(name: object) -> None:
    if not isinstance(name, str) or not name.isidentifier():
        raise Error(f"{name!r} is not a Python name.", "Give the value a name of its own first.")


def _uninterrupted(name: str, work: Callable[[], None]) -> None:
    """An interrupt ends the wait, and the work still completes."""
    threads.result_of(threads.in_background(name, work))

"""The ``task`` object of task cells. Its ``log`` sends numbers to the notebook in batches."""

import array
import math
import threading
import time
from collections.abc import Mapping
from typing import Any

from .._errors import Error
from .._spec.names import abbreviate, split_name
from . import control
from .protocol import POINTS

MOST_NAMES = 64
_INTERVAL = 0.1

_lock = threading.RLock()
_unsent: dict[str, list[float]] = {}  # step, value, step, value, ...
_next_steps: dict[str, float] = {}
_users_names: set[str] = set()
_last_sent = 0.0
_timer: threading.Timer | None = None


class ThisTask:
    """The task that this code runs on."""

    __module__ = "tfnb"

    def __init__(self, name: str, is_chief: bool, server: Any, spec: Any, trainers: list[str]) -> None:
        self.name = name
        self.job, self.index = split_name(name)
        self.is_chief = is_chief
        self.server = server
        self.target: str = server.target
        self.spec = spec
        self._trainers = trainers

    def shard(self, data: Any) -> Any:
        """This task's part of a ``tf.data.Dataset``, an array or a list, or of each member of a tuple or dict of them.

        The parts of the chief and the workers are disjoint, and together they are the whole.
        """
        from . import sharding  # the notebook imports this module too, and must not wait for TensorFlow

        if self.name not in self._trainers:
            raise Error(f"{self.name} has no shard: data is split over {abbreviate(self._trainers)}.")
        return sharding.shard(data)

    def log(self, step: Any = None, **values: Any) -> None:
        """Adds a point to a live curve for each value, as in ``task.log(step=step, loss=loss)``.

        With no `step`, a cell's points count from 0. The notebook reads them back with ``cluster.metrics()``.
        """
        if not values:
            raise Error("task.log was given nothing to log.", "Name each number, as in: task.log(step=step, loss=loss)")
        if not control.is_serving():
            raise Error("task.log needs a running task cell, and this one has ended.", "Use %%tftask --background.")
        numbers = {name: _number(name, value) for name, value in values.items()}
        at = None if step is None else _number("step", step)
        if at is not None and not math.isfinite(at):
            raise Error(f"The step is {at}.", "Give a finite number.")
        with _lock:
            if len(_next_steps.keys() | numbers) > MOST_NAMES:
                raise Error(
                    f"A cell can log at most {MOST_NAMES} different names.",
                    "Keep the name the same and let the step vary, as in: task.log(step=step, loss=loss)",
                )
            _users_names.update(numbers)
            _add_points(at, numbers)

    def __repr__(self) -> str:
        return f"<task {self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("`task` holds a running server; send one of its fields, such as task.name")


_this_task: ThisTask | None = None


def set_this_task(task: ThisTask) -> None:
    global _this_task
    _this_task = task


def is_task() -> bool:
    return _this_task is not None


def this_task() -> ThisTask:
    """The task that this code runs on: the same object as ``task`` in a task cell."""
    if _this_task is None:
        raise Error(
            "This code runs in the notebook's own process or in a script, not on a task of the cluster.",
            "Call tfnb.this_task() in a %%tftask cell, or in a function given to cluster.run().",
        )
    return _this_task


def log_for_fit(step: int, values: Mapping[str, float]) -> None:
    """Adds ``fit``'s metrics to the curves, except under names that the cell logs itself."""
    with _lock:
        if control.is_serving():
            names = [name for name in values if name not in _users_names]
            _add_points(step, {name: values[name] for name in names[: MOST_NAMES // 2]})


def _add_points(at: float | None, numbers: Mapping[str, float]) -> None:
    global _timer
    for name, number in numbers.items():
        place = _next_steps.get(name, 0.0) if at is None else at
        _unsent.setdefault(name, []).extend((place, number))
        _next_steps[name] = place + 1
    if time.monotonic() - _last_sent >= _INTERVAL:
        _send()
    elif not _timer:
        _timer = threading.Timer(_INTERVAL, _send)
        _timer.daemon = True
        _timer.start()


def flush_points() -> None:
    """Sends the points that are left when a request ends. The next one counts its steps from 0."""
    with _lock:
        _send()
        _next_steps.clear()
        _users_names.clear()


def _send() -> None:
    global _last_sent, _timer
    with _lock:
        if _timer:
            _timer.cancel()
        _timer, _last_sent = None, time.monotonic()
        if _unsent:
            # Not as JSON, which has no NaN: a loss that diverges is the one that users most need to see.
            buffers = [array.array("d", numbers).tobytes() for numbers in _unsent.values()]
            control.tell(POINTS, {"names": list(_unsent)}, buffers)
            _unsent.clear()


def _number(name: str, value: Any) -> float:
    if hasattr(value, "graph") and not hasattr(value, "numpy"):
        raise Error(
            f"`{name}` is a symbolic tensor, which has no value yet.",
            "Call task.log outside the tf.function, on what that returns, or on the result of Session.run.",
        )
    try:
        if not isinstance(value, str | bytes):
            return float(value)
    except OverflowError:  # a Python int has no limit
        return math.inf if value > 0 else -math.inf
    except (TypeError, ValueError):
        pass
    shape = f" of shape {tuple(value.shape)}" if hasattr(value, "shape") else ""
    raise Error(f"`{name}` is a {type(value).__name__}{shape}.", "Log single numbers; reduce an array first.")

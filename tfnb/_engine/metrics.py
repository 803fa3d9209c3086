"""``task.log``: numbers on their way to the notebook, in batches."""

from __future__ import annotations

import array
import math
import threading
import time
from collections.abc import Mapping
from typing import Any

from .._errors import Error
from . import control

POINTS = "tfnb_points"  # an iopub message: names, and for each a buffer of doubles (step, value, step, ...)

MOST_NAMES = 64
_INTERVAL = 0.1

_lock = threading.RLock()
_unsent: dict[str, list[float]] = {}  # step, value, step, value, ...
_next_steps: dict[str, float] = {}
_last_sent = 0.0
_timer: threading.Timer | None = None


def record(step: Any, values: Mapping[str, Any]) -> None:
    global _timer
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


def end_request() -> None:
    with _lock:
        _send()
        _next_steps.clear()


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
    except (TypeError, ValueError):
        pass
    shape = f" of shape {tuple(value.shape)}" if hasattr(value, "shape") else ""
    raise Error(f"`{name}` is a {type(value).__name__}{shape}.", "Log single numbers; reduce an array first.")

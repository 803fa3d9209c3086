"""The numbers that tasks have logged, kept within a bound."""

import threading
from typing import Any, NamedTuple

import numpy as np

from .._spec.names import NOTEBOOK, split_name

Points = Any  # an array of rows (step, value)

MOST_POINTS = 100_000
_MOST_NAMES = 256


class Curve(NamedTuple):
    """What one task logged under one name, as two NumPy arrays."""

    steps: Any
    values: Any


def job_and_index(source: str) -> tuple[str, int]:
    """Those of the task that logged a curve. The notebook logs the curves of its own ``fit``."""
    return (NOTEBOOK, 0) if source == NOTEBOOK else split_name(source)


def extremes(points: Points, width: int) -> Points:
    """The lowest and the highest of each `width` points, so that no spike is lost. A remainder stays whole."""
    whole = len(points) // width * width
    if width <= 2 or not whole:
        return points
    values = points[:whole, 1].reshape(-1, width)
    chosen = np.sort(np.stack([values.argmin(1), values.argmax(1)], 1)) + np.arange(0, whole, width)[:, None]
    return np.concatenate([points[chosen.ravel()], points[whole:]])


class _Series:
    """One task's points under one name: exact up to MOST_POINTS, and evenly thinned beyond that."""

    def __init__(self, source: object) -> None:
        self.source = source
        self._width = 2  # how many logged points each kept pair stands for
        self._kept: Points = np.empty((0, 2))
        self._recent: list[Points] = []
        self._recent_count = 0
        self.last_step = 0.0

    def add(self, points: Points) -> None:
        self._recent.append(points)
        self._recent_count += len(points)
        self.last_step = points[-1, 0]
        if len(self._recent) > 256 or len(self._kept) + self._recent_count > MOST_POINTS:
            self._absorb()

    def _absorb(self) -> None:
        recent = np.concatenate(self._recent)
        whole = (len(recent) - 1) // self._width * self._width  # the last point stays as it is
        self._kept = np.concatenate([self._kept, extremes(recent[:whole], self._width)])
        self._recent, self._recent_count = [recent[whole:].copy()], len(recent) - whole
        while len(self._kept) + self._recent_count > MOST_POINTS and len(self._kept) >= 4:
            self._kept, self._width = extremes(self._kept, 4), self._width * 2

    def curve(self) -> Curve:
        points = np.concatenate([self._kept, *self._recent])
        return Curve(points[:, 0], points[:, 1])


class MetricStore:
    """The series that ``task.log`` has recorded, by name and task. `version` counts the changes."""

    def __init__(self) -> None:
        self.version = 0
        self._lock = threading.Lock()
        self._series: dict[str, dict[str, _Series]] = {}

    def add(self, task: str, name: str, buffer: Any, source: object) -> None:
        """Adds points. A new `source` (a cell) continues a curve if its steps do, and otherwise begins it afresh."""
        points = np.frombuffer(buffer).reshape(-1, 2).copy()
        with self._lock:
            by_task = self._series.setdefault(name, {})
            series = by_task.get(task)
            if not series or (series.source != source and points[0, 0] <= series.last_step):
                series = by_task[task] = _Series(source)
            series.source = source
            series.add(points)
            if len(self._series) > _MOST_NAMES:
                del self._series[next(iter(self._series))]
            self.version += 1

    def read(self) -> dict[str, dict[str, Curve]]:
        with self._lock:
            return {
                name: {task: by_task[task].curve() for task in sorted(by_task, key=job_and_index)}
                for name, by_task in self._series.items()
            }

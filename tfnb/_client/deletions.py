"""Keeps garbage collection, which can strike in any line, from waiting for a paused task or failing on a lost one."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Callable, Mapping

import tensorflow as tf

from .._launch.instance import Incarnation
from .._spec.names import task_of
from .._tf import resources


class DeferredDeleter:
    def __init__(self, latest: Mapping[str, Incarnation]) -> None:
        self._latest = latest
        self._put_off: deque[tuple[Incarnation | None, Callable[[], None]]] = deque()
        resources.intercept_deletions(self._delete)

    def catch_up(self) -> None:
        with contextlib.suppress(IndexError):  # another thread took the last
            for _ in range(len(self._put_off)):
                self._delete_on(*self._put_off.popleft())

    def _delete(self, device: str | None, delete: Callable[[], None]) -> None:
        if device is None:
            self._delete_on(None, delete)
        elif home := self._latest.get(task_of(device)):
            self._delete_on(home, delete)
        else:
            delete()

    def _delete_on(self, home: Incarnation | None, delete: Callable[[], None]) -> None:
        """With no home, the deletion calls every task."""
        if home and home.exit_reason:
            return
        if any(
            instance.paused and not instance.exit_reason
            for instance in ([home] if home else list(self._latest.values()))
        ):
            self._put_off.append((home, delete))
            return
        with contextlib.suppress(tf.errors.OpError):  # it belonged to an earlier life of the task
            delete()

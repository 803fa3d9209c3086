"""Tells a ClusterCoordinator what really became of its workers and parameter servers."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import tensorflow as tf

from .._launch.instance import Incarnation
from .._spec.names import task_of
from .._util import threads
from .annotator import DEATH_NOTICE_DELAY

_POLL = 0.05


class CoordinatorWatch:
    """`attached` gives the tasks that TensorFlow can reach now, and `addresses` the running cluster's, by name."""

    def __init__(
        self,
        latest: Mapping[str, Incarnation],
        attached: Callable[[], Mapping[str, Incarnation]],
        addresses: Callable[[], Mapping[str, str]],
    ) -> None:
        self._latest = latest
        self._attached = attached
        self._addresses = addresses
        self._cluster = addresses()
        # The life of each worker on which the coordinator has built its datasets.
        self._known = {name: latest[name] for name in self._cluster if name in latest}
        self._servers = [name for name in self._known if name.startswith("ps:")]

    def _has_stopped(self) -> bool:
        return self._addresses() is not self._cluster

    def fatal_error(self, cause: BaseException | None = None) -> Exception | None:
        if self._has_stopped():
            return _unavailable(
                "This coordinator's cluster was stopped.\nStart one, then make a new strategy and coordinator."
            )
        for name in self._servers:
            instance = self._latest[name]
            if instance.exit_reason or f"lived on {name}," in str(cause):
                return _unavailable(
                    f"The parameter server {name} {instance.exit_reason or 'was restarted'}, and the variables on it are gone.\n"
                    f"{instance.fix_hint}\nThen make the variables again, and restore them from a checkpoint."
                )
        return None

    def worker_is_lost(self, worker: str, cause: BaseException | None = None) -> bool:
        instance = self._known.get(task_of(worker))
        if isinstance(cause, tf.errors.OpError):
            threads.wait_until(lambda: (instance and instance.exit_reason) or self.fatal_error(), DEATH_NOTICE_DELAY)
        return bool(instance and instance.exit_reason)

    def await_worker(self, worker: str, wanted: Callable[[], bool]) -> None:
        name = task_of(worker)

        def is_back() -> bool:
            instance = self._attached().get(name)
            return bool(instance and not instance.exit_reason)

        threads.wait_until(lambda: self._has_stopped() or not wanted() or is_back(), math.inf, _POLL)
        self._known[name] = self._latest[name]


def _unavailable(text: str) -> Exception:
    return tf.errors.UnavailableError(None, None, f"tfnb: {text}".replace("\n\n", "\n"))

"""Tells a ClusterCoordinator what really became of its workers and parameter servers."""

import math
from collections.abc import Callable, Mapping

import tensorflow as tf

from .._launch.tasks import TaskInstance
from .._spec.names import is_ps, task_of
from .._util import threads
from .annotator import await_death_report, lost_tasks, unavailable

_POLL = 0.05


class CoordinatorWatch:
    """One coordinator's view of its tasks.

    `attached` gives the tasks that TensorFlow can reach now, and `addresses` the running cluster's, by name.
    """

    def __init__(
        self,
        latest: Mapping[str, TaskInstance],
        attached: Callable[[], Mapping[str, TaskInstance]],
        addresses: Callable[[], Mapping[str, str]],
    ) -> None:
        self._latest = latest
        self._attached = attached
        self._addresses = addresses
        self._cluster = addresses()
        # The instance of each worker on which the coordinator has built its datasets.
        self._known = {name: latest[name] for name in self._cluster if name in latest}
        self._servers = [name for name in self._known if is_ps(name)]

    def _has_stopped(self) -> bool:
        return self._addresses() is not self._cluster

    def fatal_error(self, cause: BaseException | None = None) -> Exception | None:
        if self._has_stopped():
            return unavailable(
                "This coordinator's cluster was stopped.\nStart one, then make a new strategy and coordinator."
            )
        for name in self._servers:
            instance = self._latest[name]
            if instance.exit_reason or name in lost_tasks(cause):
                reason = instance.exit_reason or "was restarted"
                lines = [
                    f"The parameter server {name} {reason}, and the variables on it are gone.",
                    instance.fix_hint,
                    "Then make the variables again, and restore them from a checkpoint.",
                ]
                return unavailable("\n".join(filter(None, lines)))
        return None

    def worker_is_lost(self, worker: str, cause: BaseException | None = None) -> bool:
        instance = self._known.get(task_of(worker))
        if isinstance(cause, tf.errors.OpError):
            suspects = [self._latest[name] for name in self._servers] + ([instance] if instance else [])
            await_death_report(suspects, lambda: (instance and instance.exit_reason) or self.fatal_error())
        return bool(instance and instance.exit_reason)

    def await_worker(self, worker: str, wanted: Callable[[], bool]) -> None:
        name = task_of(worker)

        def is_back() -> bool:
            instance = self._attached().get(name)
            return bool(instance and not instance.exit_reason)

        threads.wait_until(lambda: self._has_stopped() or not wanted() or is_back(), math.inf, _POLL)
        self._known[name] = self._latest[name]

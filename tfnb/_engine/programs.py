"""``tfnb.sharder`` and ``tfnb.gather``: what a task has, for a worker of all-reduce that tfnb did not start."""

from collections.abc import Callable
from typing import Any

from .._errors import Error


def sharder(strategy: Any) -> Callable[[Any], Any]:
    """Returns a function that does what ``task.shard`` does, in a program with a ``MultiWorkerMirroredStrategy``.

    Every worker calls this once, and from then on they distribute each dataset at the same point.
    """
    from . import sharding, this_task

    workers = _workers_of(strategy, "sharder")
    if this_task.is_task():
        return this_task.this_task().shard
    sharding.install_in_program(workers)
    return sharding.shard


def gather(strategy: Any, value: Any) -> dict[str, Any]:
    """Copies of every worker's value, by task name, as ``%tfpull`` makes them. All workers must make the call."""
    from . import serialize

    workers, resolver = _workers_of(strategy, "gather"), strategy.cluster_resolver
    data, manifest, *buffers = serialize.pack(value)
    name = f"{resolver.task_type or 'worker'}:{resolver.task_id or 0}"
    sent = dict(workers.exchange((name, [data, manifest, *map(bytes, buffers)])))
    return serialize.unpack_together(sent)[0]


def _workers_of(strategy: Any, function: str) -> Any:
    import tensorflow as tf

    from .._keras.workers import Workers

    if not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        raise Error(
            f"tfnb.{function} was given a {type(strategy).__name__}.", "Give it the MultiWorkerMirroredStrategy."
        )
    return Workers.of(strategy)

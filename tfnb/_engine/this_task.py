"""The ``task`` object of task cells."""

from __future__ import annotations

from typing import Any

from .._errors import Error
from .._spec.names import abbreviate, split_name
from . import metrics


class ThisTask:
    """The task that this code runs on."""

    def __init__(self, name: str, is_chief: bool, server: Any, spec: Any, trainers: list[str]) -> None:
        self.name = name
        self.job, self.index = split_name(name)
        self.is_chief = is_chief
        self.server = server
        self.target: str = server.target
        self.spec = spec
        self._trainers = trainers

    def shard(self, data: Any) -> Any:
        """This task's part of a ``tf.data.Dataset``, an array or a list.

        The parts of the chief and the workers are disjoint, and together they are the whole.
        """
        import tensorflow as tf

        from .._tf.datasets import has_unseeded_shuffle

        if self.name not in self._trainers:
            raise Error(f"{self.name} has no shard: data is split over {abbreviate(self._trainers)}.")
        count, position = len(self._trainers), self._trainers.index(self.name)
        if not isinstance(data, tf.data.Dataset | tf.compat.v1.data.Dataset):
            return data[position::count]
        if count > 1 and has_unseeded_shuffle(data):
            raise Error(
                "Each task shuffles this dataset in its own way, so the shards would overlap and miss elements.",
                "Shard first and shuffle afterwards, or give the shuffle (or list_files) a seed.",
            )
        options = tf.data.ClusterOptions()
        # Else a strategy would shard the shard.
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
        return data.shard(count, position).with_options(options)

    def log(self, step: Any = None, **values: Any) -> None:
        """Adds a point to a live curve for each value, as in ``task.log(step=step, loss=loss)``.

        With no `step`, a cell's points count from 0. The notebook reads them back with ``cluster.metrics()``.
        """
        metrics.record(step, values)

    def __repr__(self) -> str:
        return f"<task {self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("`task` holds a running server; send one of its fields, such as task.name")


_this_task: ThisTask | None = None


def become(task: ThisTask) -> None:
    global _this_task
    _this_task = task


def this_task() -> ThisTask:
    """The task that this code runs on: the same object as ``task`` in a task cell."""
    if _this_task is None:
        raise Error(
            "This code runs in the notebook's own process, not on a task.",
            "Call tfnb.this_task() in a %%tftask cell, or in a function given to cluster.run().",
        )
    return _this_task

"""How many steps a worker takes over its shard. A batch size is global, so it takes several over each batch."""

import itertools
from collections.abc import Collection
from typing import Any

import tensorflow as tf
from tensorflow.python.data.experimental.ops.distribute import batch_sizes_for_worker, compute_batch_size
from tensorflow.python.data.ops.batch_op import _BatchDataset, _ParallelBatchDataset
from tensorflow.python.data.ops.cache_op import CacheDataset
from tensorflow.python.data.ops.dataset_ops import _OptionsDataset
from tensorflow.python.data.ops.prefetch_op import _PrefetchDataset

from .._errors import Error

PREDICTING_SHARDS = (
    "predict was given shards. On every worker it returns the predictions for all workers' rows, in "
    "an order that is neither the shard's nor the whole's. Give predict the whole data."
)


def batch_size_of(dataset: Any) -> int | None:
    return size if (size := int(compute_batch_size(dataset))) >= 0 else None


def rows_of(dataset: Any, batches: int) -> int | None:
    """The number of rows in all batches together, if that is known."""
    spec = tf.nest.flatten(dataset.element_spec)[0]
    if isinstance(spec, tf.TensorSpec) and spec.shape.rank and spec.shape[0] is not None:
        return batches * spec.shape[0]
    while isinstance(dataset, _OptionsDataset | _PrefetchDataset | CacheDataset):
        dataset = dataset._input_dataset
    if isinstance(dataset, _BatchDataset | _ParallelBatchDataset):
        return int(dataset._input_dataset.cardinality())
    return None


def batch_sizes(strategy: Any, rows: int, batch_size: int) -> list[int]:
    """The sizes of the batches that the strategy makes of this worker's rows, for one replica after another."""
    workers = strategy.extended
    cycle = batch_sizes_for_worker(
        batch_size, workers._num_workers, len(workers.worker_devices), workers._id_in_cluster
    )
    sizes = []
    for size in itertools.cycle(cycle.numpy().tolist()):
        if not rows:
            break
        sizes.append(min(size, rows))
        rows -= sizes[-1]
    return sizes


def steps_over(strategy: Any, rows: int, batch_size: int) -> int:
    return -(-len(batch_sizes(strategy, rows, batch_size)) // len(strategy.extended.worker_devices))


def require_equal(steps_of_workers: Collection[int | None]) -> None:
    if len(set(steps_of_workers)) > 1:
        raise Error(
            f"The workers were given different numbers of steps, {steps_of_workers}, so one would wait for ever.",
            "Count the steps from the length of the whole data, not from that of a shard.",
        )


def counts_of_batches(batches: int, batch_size: int | None, lengths: Collection[int]) -> set[int]:
    """The numbers that a user may get by counting the batches of shards of those lengths, also before a ``repeat``."""
    size = batch_size or 1
    return {batches}.union(*({length, length // size, -(-length // size)} for length in lengths))


def notice_of_too_few(strategy: Any, asked: int | None, needed: int | None, counts: Collection[int]) -> str | None:
    """The notice for a number of steps that was counted from a shard."""
    if asked is None or asked not in counts or (needed is not None and asked >= needed):
        return None
    return (
        f"The number of steps, {asked}, is that of the batches in one shard. But the batch size is that of all "
        f"workers together, so those steps cover only about 1/{strategy.extended._num_workers} of the rows. "
        "Count the steps from the length of the whole data."
    )

"""Makes an epoch of tf-keras cover the whole of every worker's shard.

A batch size is global, so a worker takes several steps over each batch of its shard. tf-keras counts one.
"""

import itertools
import sys
import traceback
from collections.abc import Callable
from typing import Any

import tensorflow as tf
import wrapt
from tensorflow.python.data.experimental.ops.distribute import batch_sizes_for_worker, compute_batch_size
from tensorflow.python.data.ops.batch_op import _BatchDataset, _ParallelBatchDataset
from tensorflow.python.data.ops.cache_op import CacheDataset
from tensorflow.python.data.ops.dataset_ops import _OptionsDataset
from tensorflow.python.data.ops.prefetch_op import _PrefetchDataset

from .._errors import Error
from .._patches.catalogue import KERAS_EPOCHS
from . import datasets

_UNKNOWN = -1


def install(notify: Callable[[str], None], lengths: Callable[[Any], set[int]]) -> None:
    """Patches tf-keras when it is imported. ``lengths(dataset)`` are those of the shards that a dataset reads."""

    def patch(module: Any) -> None:
        def configure(original: Any, handler: Any, strategy: Any, x: Any, steps: int | None, *others: Any) -> None:
            original(handler, strategy, x, steps, *others)
            if handler._dataset is x or (shard := datasets.shard_behind(handler._dataset)) is None:
                return
            if _is_predicting():
                notify(
                    "predict was given shards. On every worker it returns the predictions for all workers' rows, in "
                    "an order that is neither the shard's nor the whole's. Give predict the whole data."
                )
            of_arrays = isinstance(handler._adapter, module.TensorLikeDataAdapter | module.ListsOfScalarsDataAdapter)
            needed: int | None
            if of_arrays:
                batches, needed = {handler._adapter.get_size()}, _distribute_arrays(handler, strategy, shard)
            else:
                batches, needed = _batch_counts(handler, shard, lengths), _steps_of_dataset(handler, strategy, shard)
            _set_steps(handler, strategy, steps, needed, batches, notify)

        KERAS_EPOCHS.wrap(module.DataHandler, "_configure_dataset_and_inferred_steps", configure)

    wrapt.register_post_import_hook(patch, "tf_keras.src.engine.data_adapter")


def _set_steps(
    handler: Any, strategy: Any, asked: int | None, needed: int | None, batches: set[int], notify: Callable[[str], None]
) -> None:
    if asked is None:
        if needed is None and handler._steps_per_execution.numpy() > 1:
            needed = sum(1 for _ in handler._dataset)  # tf-keras needs a number for that
        # With None, the first epoch goes on until every worker's data has ended, and sets the number for the others.
        handler._inferred_steps = handler._steps_per_epoch = needed
        return
    if len(set(all_asked := _from_all_workers(strategy, asked))) > 1:
        raise Error(
            f"The workers were given different numbers of steps, {all_asked}, so one would wait for ever.",
            "Count the steps from the length of the whole data, not from that of a shard.",
        )
    if asked == needed and hasattr(handler._adapter, "_user_steps"):
        handler._adapter._user_steps = None  # so that the next epoch starts the dataset again
    elif asked in batches and (needed is None or asked < needed):
        notify(
            f"The number of steps, {asked}, is that of the batches in one shard. But the batch size is that of all "
            f"workers together, so those steps cover only about 1/{strategy.extended._num_workers} of the rows. "
            "Count the steps from the length of the whole data."
        )


def _distribute_arrays(handler: Any, strategy: Any, shard: Any) -> int:
    """Gives every worker the same number of steps an epoch, with empty batches at the end of a shorter shard.

    One iterator serves all epochs, so a worker with fewer rows would otherwise run ahead into the next.
    """
    adapter = handler._adapter
    batch_size = adapter.batch_size()
    rows = (adapter.get_size() - 1) * batch_size + (adapter.partial_batch_size() or batch_size)
    sizes, replicas = _batch_sizes(strategy, rows, batch_size), len(strategy.extended.worker_devices)
    steps = max(_from_all_workers(strategy, -(-len(sizes) // replicas)))
    sizes += [0] * (steps * replicas - len(sizes))
    rebatched = shard.rebatch(sizes) if rows else shard
    handler._dataset = strategy.distribute_datasets_from_function(lambda _: rebatched.prefetch(replicas))
    return steps


def _steps_of_dataset(handler: Any, strategy: Any, shard: Any) -> int | None:
    """The steps that the longest shard takes; None if only iterating can tell."""
    batches, batch_size = _batches(handler, shard), int(compute_batch_size(shard))
    if batches < 0:
        steps = _UNKNOWN
    elif batch_size == _UNKNOWN:  # the strategy then cuts each batch into a piece for every replica
        steps = batches * strategy.extended._num_workers
    elif (rows := _rows(shard, batches)) is not None:
        steps = -(-len(_batch_sizes(strategy, rows, batch_size)) // len(strategy.extended.worker_devices))
    else:
        steps = _UNKNOWN
    counts = _from_all_workers(strategy, steps)
    return None if _UNKNOWN in counts else max(counts)


def _batches(handler: Any, shard: Any) -> int:
    """The number of batches in the shard; negative if that is unknown or infinite."""
    size = handler._adapter.get_size()
    return int(shard.cardinality()) if size is None else size


def _batch_counts(handler: Any, shard: Any, lengths: Callable[[Any], set[int]]) -> set[int]:
    """The numbers that a user may get by counting the shard's batches, also before a ``repeat``."""
    size, counts = max(int(compute_batch_size(shard)), 1), {_batches(handler, shard)}
    return counts.union(*({length, length // size, -(-length // size)} for length in lengths(shard)))


def _rows(dataset: Any, batches: int) -> int | None:
    """The number of rows in all batches together, if that is known."""
    spec = tf.nest.flatten(dataset.element_spec)[0]
    if isinstance(spec, tf.TensorSpec) and spec.shape.rank and spec.shape[0] is not None:
        return batches * spec.shape[0]
    while isinstance(dataset, _OptionsDataset | _PrefetchDataset | CacheDataset):
        dataset = dataset._input_dataset
    if isinstance(dataset, _BatchDataset | _ParallelBatchDataset):
        return int(dataset._input_dataset.cardinality())
    return None


def _batch_sizes(strategy: Any, rows: int, batch_size: int) -> list[int]:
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


def _from_all_workers(strategy: Any, number: int) -> list[int]:
    """Each replica's number. Not by ``gather``, which traces a function each time, and then warns of that."""

    def place(context: Any) -> Any:
        return tf.one_hot(context.replica_id_in_sync_group, context.num_replicas_in_sync, dtype=tf.int64) * number

    return strategy.reduce("sum", strategy.experimental_distribute_values_from_function(place), None).numpy().tolist()


def _is_predicting() -> bool:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return next((f.f_code.co_name for f in frames if f.f_code.co_qualname.startswith("Model.")), "") == "predict"

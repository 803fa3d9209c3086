"""Makes an epoch of tf-keras cover the whole of every worker's shard.

A batch size is global, so a worker takes several steps over each batch of its shard. tf-keras counts one.
"""

import sys
import traceback
from collections.abc import Callable
from typing import Any

import tensorflow as tf
import wrapt

from .._patches.catalogue import KERAS_EPOCHS
from . import datasets, shard_steps

_UNKNOWN = -1


def install(notify: Callable[[str], None], lengths: Callable[[Any], set[int]]) -> None:
    """Patches tf-keras when it is imported. ``lengths(dataset)`` are those of the shards that a dataset reads."""

    def patch(module: Any) -> None:
        def configure(original: Any, handler: Any, strategy: Any, x: Any, steps: int | None, *others: Any) -> None:
            original(handler, strategy, x, steps, *others)
            if handler._dataset is x or (shard := datasets.shard_behind(handler._dataset)) is None:
                return
            if _is_predicting():
                notify(shard_steps.PREDICTING_SHARDS)
            of_arrays = isinstance(handler._adapter, module.TensorLikeDataAdapter | module.ListsOfScalarsDataAdapter)
            needed: int | None
            if of_arrays:
                batches, needed = {handler._adapter.get_size()}, _distribute_arrays(handler, strategy, shard)
            else:
                size, needed = shard_steps.batch_size_of(shard), _steps_of_dataset(handler, strategy, shard)
                batches = shard_steps.counts_of_batches(_batches(handler, shard), size, lengths(shard))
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
    shard_steps.require_equal(_from_all_workers(strategy, asked))
    if asked == needed and hasattr(handler._adapter, "_user_steps"):
        handler._adapter._user_steps = None  # so that the next epoch starts the dataset again
    elif notice := shard_steps.notice_of_too_few(strategy, asked, needed, batches):
        notify(notice)


def _distribute_arrays(handler: Any, strategy: Any, shard: Any) -> int:
    """Gives every worker the same number of steps an epoch, with empty batches at the end of a shorter shard.

    One iterator serves all epochs, so a worker with fewer rows would otherwise run ahead into the next.
    """
    adapter = handler._adapter
    batch_size = adapter.batch_size()
    rows = (adapter.get_size() - 1) * batch_size + (adapter.partial_batch_size() or batch_size)
    sizes, replicas = shard_steps.batch_sizes(strategy, rows, batch_size), len(strategy.extended.worker_devices)
    steps = max(_from_all_workers(strategy, -(-len(sizes) // replicas)))
    sizes += [0] * (steps * replicas - len(sizes))
    rebatched = shard.rebatch(sizes) if rows else shard
    handler._dataset = strategy.distribute_datasets_from_function(lambda _: rebatched.prefetch(replicas))
    return steps


def _steps_of_dataset(handler: Any, strategy: Any, shard: Any) -> int | None:
    """The steps that the longest shard takes; None if only iterating can tell."""
    batches, batch_size = _batches(handler, shard), shard_steps.batch_size_of(shard)
    if batches < 0:
        steps = _UNKNOWN
    elif batch_size is None:  # the strategy then cuts each batch into a piece for every replica
        steps = batches * strategy.extended._num_workers
    elif (rows := shard_steps.rows_of(shard, batches)) is not None:
        steps = shard_steps.steps_over(strategy, rows, batch_size)
    else:
        steps = _UNKNOWN
    counts = _from_all_workers(strategy, steps)
    return None if _UNKNOWN in counts else max(counts)


def _batches(handler: Any, shard: Any) -> int:
    """The number of batches in the shard; negative if that is unknown or infinite."""
    size = handler._adapter.get_size()
    return int(shard.cardinality()) if size is None else size


def _from_all_workers(strategy: Any, number: int) -> list[int]:
    """Each replica's number. Not by ``gather``, which traces a function each time, and then warns of that."""

    def place(context: Any) -> Any:
        return tf.one_hot(context.replica_id_in_sync_group, context.num_replicas_in_sync, dtype=tf.int64) * number

    return strategy.reduce("sum", strategy.experimental_distribute_values_from_function(place), None).numpy().tolist()


def _is_predicting() -> bool:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return next((f.f_code.co_name for f in frames if f.f_code.co_qualname.startswith("Model.")), "") == "predict"

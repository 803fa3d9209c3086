"""Which rows each replica of all-reduce takes at each step."""

import itertools
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import keras
import tensorflow as tf

from .._errors import Error
from . import batches, reports
from .batches import Batch
from .workers import Workers


class Rows(NamedTuple):
    """Some rows of a batch. There may be none, but the batch has some."""

    batch: Batch
    start: int
    stop: int


class Portion(NamedTuple):
    """The rows of one step: those of each of this worker's replicas, and the number that all workers have together."""

    rows: list[Rows]
    total: int


def of_whole(source: Iterator[Batch], workers: Workers, length_is_known: bool) -> Iterator[Portion]:
    """Splits each batch over the replicas, in order. Every worker reads the same batches."""
    for step, batch in enumerate(itertools.chain(source, [None])):
        count = batches.rows_in(batch.data) if batch else -1
        if step == 0 and batch is not None:
            _warn_if_different(batch, workers)
        if not length_is_known and len(set(counts := workers.gather([count]))) > 1:
            raise Error(
                f"The workers' data differ: at step {step} they have {[max(n, 0) for n in counts]} rows.",
                FIX_FOR_DIFFERENT_DATA,
            )
        if batch and count:
            bounds = _bounds(count, workers.replicas, 0)[workers.first_replica :][: workers.local_replicas + 1]
            yield Portion([Rows(batch, *pair) for pair in itertools.pairwise(bounds)], count)


FIX_FOR_DIFFERENT_DATA = (
    "Give every worker all the data, in the same order. For a worker's own part, use task.shard, or a dataset whose "
    "options have experimental_distribute.auto_shard_policy set to OFF."
)


def _warn_if_different(batch: Batch, workers: Workers) -> None:
    """Compares labels only: random augmentation rightly makes the inputs differ."""
    labels = keras.utils.unpack_x_y_sample_weight(batch.data)[1]
    digest = zlib.crc32(b"".join(batches.serialize(batches.components(labels)).numpy()))
    if len(set(workers.gather([digest]))) > 1:
        reports.warn(
            "The workers' first batches have different labels. Each worker uses only its part of every batch, so "
            f"rows may be left out or seen twice. {FIX_FOR_DIFFERENT_DATA}"
        )


def of_shard(source: Iterator[Batch], workers: Workers, is_split: bool) -> Iterator[Portion]:
    """Takes this worker's own batches, until every worker's have ended.

    Unless each batch `is_split` for one replica already, its size is that of all replicas together.
    """
    nonempty = (batch for batch in source if batches.rows_in(batch.data))
    whole_batches = (Rows(batch, 0, batches.rows_in(batch.data)) for batch in nonempty)
    pieces = whole_batches if is_split else _pieces(whole_batches, workers)
    latest = None
    while True:
        mine = list(itertools.islice(pieces, workers.local_replicas))
        latest = mine[-1].batch if mine else latest
        counts = workers.gather([sum(rows.stop - rows.start for rows in mine) if latest else -1, len(mine)])
        if not any(counts[1::2]):
            return
        if latest is None or min(counts) < 0:
            raise Error(f"The shard of worker {counts[::2].index(-1)} has no rows.", "Give every worker some data.")
        if total := sum(counts[::2]):
            yield Portion(mine + [Rows(latest, 0, 0)] * (workers.local_replicas - len(mine)), total)


def _pieces(source: Iterator[Rows], workers: Workers) -> Iterator[Rows]:
    """Cuts batches as TensorFlow does. At each step, the workers' pieces add up to the batch size."""
    size = 0
    for batch, _, count in source:
        size = max(size, count)
        for start, stop in itertools.pairwise(_bounds(size, workers.replicas, workers.first_replica)):
            if start < count or count == size:
                yield Rows(batch, start, min(stop, count))


def _bounds(rows: int, replicas: int, first: int) -> list[int]:
    """Where the replicas' rows begin and end, if replica `first` takes the first."""
    sizes = (rows // replicas + ((first + place) % replicas < rows % replicas) for place in range(replicas))
    return [0, *itertools.accumulate(sizes)]


def on_this_replica(data: object, start: tf.Tensor, stop: tf.Tensor) -> object:
    """The rows; if there are none, the batch's first, since many layers fail or give NaN on an empty batch."""
    is_empty = tf.equal(start, stop)
    return batches.take(data, tf.where(is_empty, 0, start), tf.where(is_empty, 1, stop))

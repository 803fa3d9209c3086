"""What Keras's epoch loop reads in place of a distributed dataset."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

import tensorflow as tf

from . import batches


class Pending(Protocol):
    """The work that a step function has left for the end of the epoch."""

    def finish(self) -> None: ...
    def cancel(self) -> None: ...


class Feed:
    """The data of one ``fit``, ``evaluate`` or ``predict``. Each iteration over it calls `start`."""

    def __init__(self, dataset: Any, start: Callable[[], Iterator[Any]]) -> None:
        self.dataset = dataset
        self.start = start
        self.pending: Pending | None = None

    def __iter__(self) -> "FeedIterator":
        return FeedIterator(self, self.start())

    def end_epoch(self) -> None:
        if self.pending:
            self.pending.finish()
            self.pending = None

    def close(self) -> None:
        if self.pending:
            self.pending.cancel()


class FeedIterator:
    """One pass over a feed. Keras hands it to the step function."""

    def __init__(self, feed: Feed, items: Iterator[Any]) -> None:
        self.feed, self._items = feed, items

    def __iter__(self) -> "FeedIterator":
        return self

    def __next__(self) -> Any:
        return next(self._items)


def read(source: Any) -> Iterator[batches.Batch]:
    """The batches of a dataset, or of any iterable of arrays."""
    # The iterator is made at once, as Keras makes it: with each one, a dataset shuffles anew.
    return _read(iter(source), source.element_spec if isinstance(source, tf.data.Dataset) else None)


def _read(iterator: Iterator[Any], declared: Any) -> Iterator[batches.Batch]:
    has_one_spec = declared is not None and batches.has_ranks(declared)
    is_ready = declared is not None and batches.has_only_tensors(declared)
    spec = None
    for item in iterator:
        data = item if is_ready else batches.of_tensors(item)
        if spec is None or not has_one_spec:
            spec = batches.spec_of(data, declared)
        yield batches.Batch(data, spec)

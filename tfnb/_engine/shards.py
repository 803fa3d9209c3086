"""``task.shard``: takes this task's part of the data, and remembers enough of it to know it again."""

import contextlib
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf

from .._errors import Error
from .._tf import datasets
from .._tf.datasets import DATASETS, Kind
from . import references
from .fingerprints import every, fingerprint, sample, shape_of

_TWICE = (
    "This is already a shard. Sharding it again would leave out rows.",
    ("Keep the whole under a name of its own, as in: my_x = task.shard(x)"),
)


class Shards:
    """The shards that this task has taken."""

    def __init__(self, count: int, position: int) -> None:
        self.count, self.position = count, position
        self.in_use = False
        self.lengths: set[int] = set()  # of every worker's shards, so that all workers hold the same
        # Of the shards that are the same on all workers, as those of np.ones are. No comparison can find those.
        self.equal_shapes: set[tuple[int | None, ...]] = set()
        self._taken: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def take(self, data: Any) -> tuple[Any, list[Any]]:
        """This task's shard, and the fingerprints of the whole."""
        whole: list[Any] = []
        shard = self._take(data, whole)
        self.in_use = True
        datasets.mark_traced_function()
        return shard, whole

    def _take(self, data: Any, whole: list[Any]) -> Any:
        if isinstance(data, DATASETS):
            return self._take_dataset(data, whole)
        if isinstance(data, Mapping):
            return {key: None if member is None else self._take(member, whole) for key, member in data.items()}
        if isinstance(data, tuple) and any(map(_is_column, data)):
            members = [None if member is None else self._take(member, whole) for member in data]
            return data._make(members) if hasattr(data, "_make") else tuple(members)
        return self._take_rows(data, whole)

    def _take_rows(self, data: Any, whole: list[Any]) -> Any:
        if isinstance(data, str | bytes) or not hasattr(data, "__getitem__") or _is_scalar(data):
            raise Error(
                f"task.shard can't split {'a single value' if _is_scalar(data) else 'this'}: {type(data).__name__}.",
                "Give it a tf.data.Dataset, an array, a list, or a tuple or dict of those.",
            )
        if self.count > 1 and self._taken.get(id(data)) is data:
            raise Error(*_TWICE)
        shard = every(data, self.position, self.count)
        with contextlib.suppress(TypeError):  # a list can't be weakly referenced; the notebook's comparison finds it
            self._taken[id(shard)] = shard
        if _has_values(shard):
            length = shape_of(data)[0] or 0
            self._note_length(length)
            parts = [fingerprint(sample(data, start, self.count))[:2] for start in range(self.count)]
            if len(set(parts)) == 1:
                self.equal_shapes.add(shape_of(shard))
            whole += [length, *parts]
        return shard

    def _take_dataset(self, dataset: Any, whole: list[Any]) -> Any:
        if self.count > 1:
            _require_one_order(dataset)
            kinds = {source.kind for source in datasets.sources(dataset)} - {Kind.FUNCTION}
            if kinds == {Kind.SHARD}:
                raise Error(*_TWICE)
            whole += [datasets.seeds(dataset), *_fingerprints(dataset)]
            if tf.executing_eagerly() and (length := int(dataset.cardinality())) >= 0:
                self._note_length(length)
        return datasets.shard(dataset, self.count, self.position)

    def _note_length(self, length: int) -> None:
        self.lengths |= {length // self.count, -(-length // self.count)}


def _is_column(member: Any) -> bool:
    """Whether a member of a tuple has rows of its own, as in ``(x, y)``, and is not itself a row."""
    if isinstance(member, tuple | Mapping):
        inner = list(member.values() if isinstance(member, Mapping) else member)
        return bool(inner) and all(map(_is_column, inner))
    return isinstance(member, (list, range, *DATASETS)) or (hasattr(member, "shape") and not _is_scalar(member))


def _is_scalar(value: Any) -> bool:
    shape = getattr(value, "shape", None)
    return shape.rank == 0 if isinstance(shape, tf.TensorShape) else shape == ()


def _has_values(data: Any) -> bool:
    if tf.is_tensor(data):
        return not any(map(tf.is_symbolic_tensor, tf.nest.flatten(data, expand_composites=True)))
    return hasattr(data, "shape") or isinstance(data, list | tuple | range)


def _require_one_order(dataset: Any) -> None:
    if [0, 0] in datasets.seeds(dataset):
        raise Error(
            "Each task shuffles this dataset in its own way, so the shards would overlap and miss elements.",
            "Shard first and shuffle afterwards, or give the shuffle (or list_files) a seed.",
        )
    if datasets.is_nondeterministic(dataset):
        raise Error(
            "With deterministic=False each task has its own order, so the shards would overlap and miss elements.",
            "Shard first, and apply that step or option afterwards.",
        )


def _fingerprints(dataset: Any) -> Iterator[Any]:
    sources = list(datasets.sources(dataset))
    arrays = [source.value for source in sources if source.kind is Kind.ARRAY]
    if not arrays and datasets.calls_python(dataset):
        read = references.data_of(source.value for source in sources if source.kind is Kind.FUNCTION)
        arrays = [value for value in read if not isinstance(value, DATASETS)]
    yield from (source.value for source in sources if source.kind is Kind.RANGE)
    yield from (fingerprint(array if isinstance(array, tf.SparseTensor) else sample(array)) for array in arrays)

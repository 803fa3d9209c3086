"""Batches: nests of None, and of dense, ragged or sparse tensors whose first dimension counts rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from .._errors import Error

_TENSORS = (tf.Tensor, tf.RaggedTensor, tf.SparseTensor)
_SPECS = (tf.TensorSpec, tf.RaggedTensorSpec, tf.SparseTensorSpec)


class Batch(NamedTuple):
    """A batch, with the spec for which a step is traced."""

    data: Any
    spec: Any


def of_tensors(data: Any) -> Any:
    """The batch, with tensors for arrays, and None for the empty Optional that stands for it in a generator."""

    def convert(item: Any) -> Any:
        if item is None or isinstance(item, tf.experimental.Optional):
            return None
        return item if isinstance(item, _TENSORS) else tf.convert_to_tensor(item)

    return tf.nest.map_structure(convert, data)


def rows_in(batch: Any) -> int:
    if (first := next(filter(_has_rows, tf.nest.flatten(batch)), None)) is None:
        raise Error("The dataset's elements are single values, not batches.", "End it with .batch(size).")
    return first.shape[0]


def take(batch: Any, start: Any, stop: Any) -> Any:
    def cut(item: Any) -> Any:
        if not _has_rows(item):
            return item
        if not isinstance(item, tf.SparseTensor):
            return item[start:stop]
        rest = item.dense_shape[1:]
        begin, size = (
            tf.concat([[tf.cast(n, tf.int64)], others], 0) for n, others in ((start, rest * 0), (stop - start, rest))
        )
        part = tf.sparse.slice(item, begin, size)
        part.set_shape([None, *item.shape[1:]])
        return part

    return tf.nest.map_structure(cut, batch)


def _has_rows(item: Any) -> bool:
    return isinstance(item, _TENSORS) and item.shape.rank != 0


def spec_of(batch: Any, declared: Any = None) -> Any:
    """The batch's spec, for any number of rows. It has the `declared` shapes, where those have a rank."""

    def describe(item: Any, spec: Any = None) -> Any:
        if item is None:
            return None
        if not isinstance(spec, _SPECS) or spec.shape.rank is None:
            spec = tf.type_spec_from_value(item)
        return _for_any_rows(spec)

    items = tf.nest.flatten(batch)
    specs = [None] * len(items) if declared is None else tf.nest.flatten(declared)
    return tf.nest.pack_sequence_as(batch, list(map(describe, items, specs)))


def _for_any_rows(spec: Any) -> Any:
    if not spec.shape.rank:
        return spec
    shape = [None, *spec.shape[1:]]
    if isinstance(spec, tf.RaggedTensorSpec):
        return tf.RaggedTensorSpec(shape, spec.dtype, spec.ragged_rank, spec.row_splits_dtype)
    return type(spec)(shape, spec.dtype)


def has_only_tensors(element_spec: Any) -> bool:
    return all(spec is None or isinstance(spec, _SPECS) for spec in tf.nest.flatten(element_spec))


def has_ranks(element_spec: Any) -> bool:
    specs = tf.nest.flatten(element_spec)
    return all(not isinstance(spec, _SPECS) or spec.shape.rank is not None for spec in specs)


def components(nest: Any) -> list[Any]:
    """The dense tensors that a batch consists of, or the specs of those."""
    return [item for item in tf.nest.flatten(nest, expand_composites=True) if item is not None]


def from_components(like: Any, parts: list[Any]) -> Any:
    remaining = iter(parts)
    flat = [None if item is None else next(remaining) for item in tf.nest.flatten(like, expand_composites=True)]
    return tf.nest.pack_sequence_as(like, flat, expand_composites=True)


def serialize(tensors: list[Any]) -> Any:
    """The tensors as one vector of strings. Each tensor that crosses to a worker or back costs a round trip."""
    texts = [tf.io.serialize_tensor(tensor) for tensor in tensors]
    return tf.raw_ops.Pack(values=texts) if texts else tf.constant([], tf.string)  # tf.stack is far slower


def parse(serialized: Any, specs: list[Any]) -> list[Any]:
    pairs = zip(tf.unstack(serialized, len(specs)), specs, strict=True)
    return [tf.ensure_shape(tf.io.parse_tensor(text, spec.dtype), spec.shape) for text, spec in pairs]


def concatenate(batches: list[Any]) -> Any:
    def join(*items: Any) -> Any:
        if isinstance(items[0], tf.SparseTensor):
            return tf.sparse.concat(0, list(items), expand_nonconcat_dims=True)
        return None if items[0] is None else (tf.concat if _has_rows(items[0]) else tf.stack)(items, 0)

    return batches[0] if len(batches) == 1 else tf.nest.map_structure(join, *batches)


class TracedBySpec:
    """The functions that `trace` has made, one for each spec."""

    def __init__(self, trace: Callable[[Any], Any]) -> None:
        self._trace = trace
        self._traced: list[tuple[Any, Any]] = []

    def get(self, spec: Any) -> Any:
        for known, function in self._traced:
            if known is spec or known == spec:
                return function
        self._traced.append((spec, self._trace(spec)))
        return self._traced[-1][1]

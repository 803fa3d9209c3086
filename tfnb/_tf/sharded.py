"""A variable that a partitioner has split over parameter servers, with what Keras needs of a variable."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.distribute.sharded_variable import ShardedVariable
from tensorflow.python.trackable.base import VARIABLE_VALUE_KEY


class PartitionedVariable(ShardedVariable):
    """A ShardedVariable that can be saved as an array, and whose gradient can be joined and split."""

    @property
    def parts(self) -> list[Any]:
        return self._variables

    @property
    def _bounds(self) -> list[int]:
        return [0, *itertools.accumulate(part.shape[0] for part in self.parts)]

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.concatenate([part.numpy() for part in self.parts], dtype=dtype)

    numpy = __array__

    def gather(self, rows: Any) -> Any:
        """``tf.gather(self, rows)``, asking each part only for its own rows."""
        if len(self.variables) == 1:  # as while a SavedModel is written
            return tf.gather(self.variables[0], rows)
        flat = tf.reshape(rows, [-1])
        _, own_rows, places = self._route(flat, tf.range(tf.size(flat)))
        found = tf.dynamic_stitch(
            places, [tf.gather(part, own) for part, own in zip(self.parts, own_rows, strict=True)]
        )
        found = tf.reshape(found, tf.concat([tf.shape(rows), self.shape.as_list()[1:]], 0))
        found.set_shape(rows.shape.concatenate(self.shape[1:]))
        return found

    def split(self, gradient: Any) -> list[Any]:
        """Each part's rows of a gradient, or of a value."""
        if not isinstance(gradient, tf.IndexedSlices):
            return tf.split(gradient, [part.shape[0] for part in self.parts])
        return [
            tf.IndexedSlices(values, rows, tf.constant(part.shape.as_list(), rows.dtype))
            for part, rows, values in zip(*self._route(gradient.indices, gradient.values), strict=True)
        ]

    def join(self, gradients: Sequence[Any]) -> Any:
        """The whole's gradient, from those of the parts."""
        if all(gradient is None for gradient in gradients):
            return None
        if all(isinstance(gradient, tf.IndexedSlices) for gradient in gradients):
            rows = tf.concat(
                [tf.cast(g.indices, tf.int64) + at for g, at in zip(gradients, self._bounds, strict=False)], 0
            )
            values = tf.concat([gradient.values for gradient in gradients], 0)
            return tf.IndexedSlices(values, rows, tf.constant(self.shape.as_list(), tf.int64))
        pairs = zip(self.parts, gradients, strict=True)
        return tf.concat([tf.zeros(p.shape, p.dtype) if g is None else tf.convert_to_tensor(g) for p, g in pairs], 0)

    def _route(self, rows: Any, values: Any) -> tuple[list[Any], list[Any], list[Any]]:
        """The parts; each one's rows, as it numbers them; and the values of those rows."""
        starts = tf.constant(self._bounds[:-1], rows.dtype)
        owners = tf.searchsorted(starts[1:], rows, side="right")
        own_rows, count = rows - tf.gather(starts, owners), len(self.parts)
        return self.parts, tf.dynamic_partition(own_rows, owners, count), tf.dynamic_partition(values, owners, count)

    def another(self, initial_value: Callable[[], Any], name: str) -> "PartitionedVariable":
        """A variable of the same shape, with each part beside this one's."""
        parts = []
        for index, (part, start) in enumerate(zip(self.parts, self._bounds, strict=False)):

            def rows(start: int = start, count: int = part.shape[0]) -> Any:
                return tf.identity(initial_value()[start : start + count])

            with self._distribute_strategy.extended.colocate_vars_with(part):
                parts.append(tf.Variable(rows, trainable=False, name=f"{name}/part_{index}"))
        return PartitionedVariable(parts)

    def _export_to_saved_model_graph(self, object_map: Any, tensor_map: Any, options: Any, **kwargs: Any) -> list[Any]:
        """Exports only the whole. Keras exports the parts too, and functions read wrong values if both map them."""
        handles = self._saving_variable._export_to_saved_model_graph(object_map, tensor_map, options, **kwargs)
        object_map[self] = object_map[self._saving_variable]
        return handles

    def _serialize_to_tensors(self) -> dict[str, Any]:
        # Whole, because TensorFlow restores only the first slice of what this method gives in slices.
        return {VARIABLE_VALUE_KEY: tf.convert_to_tensor(self)}

    def _restore_from_tensors(self, restored_tensors: dict[str, Any]) -> Any:
        pairs = zip(self.parts, self.split(restored_tensors[VARIABLE_VALUE_KEY]), strict=True)
        return tf.group([part.assign(value, read_value=False) for part, value in pairs])


def as_partitioned(variable: Any) -> Any:
    """A ShardedVariable as a `PartitionedVariable`; any other as it is."""
    return PartitionedVariable(list(variable.variables)) if type(variable) is ShardedVariable else variable


def whole_of(part: Any) -> Any | None:
    container = getattr(part, "_sharded_container", None)
    return container() if container else None

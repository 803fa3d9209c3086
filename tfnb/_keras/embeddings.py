"""Has an Embedding on a ps fetch only the rows that it uses. Keras fetches the table, and then picks the rows."""

from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.common.stateless_scope import in_stateless_scope

from .._patches.catalogue import KERAS_EMBEDDING
from .._tf.sharded import PartitionedVariable
from . import reports
from .conditions import is_on_a_ps


def install() -> None:
    KERAS_EMBEDDING.wrap(keras.layers.Embedding, "call", _call)


def _call(original: Any, layer: Any, inputs: Any) -> Any:
    # With LoRA or quantization, the table is computed from several variables.
    is_plain = not (layer.lora_enabled or layer.quantization_mode or isinstance(inputs, tf.SparseTensor))
    if not is_plain or in_stateless_scope() or not _is_variable_on_a_ps(table := layer.embeddings):
        return original(layer, inputs)
    reports.announce()
    found = tf.ragged.map_flat_values(lambda rows: _gather(table._value, rows), inputs)
    return tf.cast(found, layer.compute_dtype)


def _is_variable_on_a_ps(table: Any) -> bool:
    return isinstance(table, keras.Variable) and is_on_a_ps(table)


def _gather(table: Any, rows: Any) -> Any:
    rows = tf.convert_to_tensor(rows)
    if rows.dtype not in (tf.int32, tf.int64):
        rows = tf.cast(rows, tf.int32)
    rows = tf.where(rows < 0, rows + table.shape[0], rows)
    return table.gather(rows) if isinstance(table, PartitionedVariable) else tf.gather(table, rows)

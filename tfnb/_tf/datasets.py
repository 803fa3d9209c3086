"""Looking inside a ``tf.data.Dataset``."""

from __future__ import annotations

from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops.shuffle_op import _ShuffleDataset


def has_unseeded_shuffle(dataset: Any) -> bool:
    """Whether its order differs from one process to the next."""
    if isinstance(dataset, _ShuffleDataset):
        seeds = [tf.get_static_value(seed) for seed in (dataset._seed, dataset._seed2)]
        if all(seed == 0 for seed in seeds):
            return True
    return any(map(has_unseeded_shuffle, dataset._inputs()))

"""Which Keras ``tf.keras`` stands for, after TensorFlow was imported."""

from __future__ import annotations

import sys

import tensorflow as tf
from tensorflow.python.tools import module_util
from tensorflow.python.util.lazy_loader import KerasLazyLoader

_ALIASES = ("losses", "metrics", "optimizers", "initializers")


def choose_again(legacy: bool) -> None:
    """Repeats what ``import tensorflow`` does about Keras. TF_USE_LEGACY_KERAS must already agree."""
    for name in [name for name in sys.modules if f"{name}.".startswith("tensorflow.keras.")]:
        del sys.modules[name]
    folder = module_util.get_parent_dir_for_name("tf_keras.api._v2.keras" if legacy else "keras._tf_keras.keras")
    tf.__path__ = [folder, *(entry for entry in tf.__path__ if entry != folder)]
    tf.keras = KerasLazyLoader(vars(tf))
    tf.compat.v1.keras = KerasLazyLoader(vars(tf.compat.v1), mode="v1")
    for name in _ALIASES:
        setattr(tf, name, KerasLazyLoader(vars(tf), submodule=name, name=name))

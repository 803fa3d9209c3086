"""Changes which modules the names ``tf.keras`` and ``tensorflow`` give, after TensorFlow was imported."""

import sys

import tensorflow as tf
from tensorflow.python.tools import module_util
from tensorflow.python.util import deprecation
from tensorflow.python.util.lazy_loader import KerasLazyLoader

from .._patches.catalogue import KERAS_CHOICE, V1_ALIAS

_ALIASES = ("losses", "metrics", "optimizers", "initializers")


def choose_keras(legacy: bool) -> None:
    """Repeats what ``import tensorflow`` does about Keras. TF_USE_LEGACY_KERAS must already agree."""
    KERAS_CHOICE.apply('sys.modules["tensorflow.keras"]', _forget_keras_modules)
    folder = module_util.get_parent_dir_for_name("tf_keras.api._v2.keras" if legacy else "keras._tf_keras.keras")
    KERAS_CHOICE.replace(tf, "__path__", [folder, *(entry for entry in tf.__path__ if entry != folder)])
    KERAS_CHOICE.replace(tf, "keras", KerasLazyLoader(vars(tf)))
    KERAS_CHOICE.replace(tf.compat.v1, "keras", KerasLazyLoader(vars(tf.compat.v1), mode="v1"))
    for name in _ALIASES:
        KERAS_CHOICE.replace(tf, name, KerasLazyLoader(vars(tf), submodule=name, name=name))


def _forget_keras_modules() -> None:
    for name in [name for name in sys.modules if f"{name}.".startswith("tensorflow.keras.")]:
        del sys.modules[name]


def alias_v1() -> None:
    """Makes ``import tensorflow`` give TensorFlow 1's API, for the rest of this process's life."""
    v1 = tf.compat.v1
    with deprecation.silence():  # the script did not make this call
        v1.disable_v2_behavior()
    # So that `from tensorflow.examples ...` fails, and `import tensorflow.python.x as x` works, as they would.
    V1_ALIAS.replace(v1, "__path__", list(dict.fromkeys([*v1.__path__, *tf.__path__])))
    for package in ("compiler", "core", "python"):
        V1_ALIAS.replace(v1, package, sys.modules[f"tensorflow.{package}"])
    V1_ALIAS.apply('sys.modules["tensorflow"]', lambda: sys.modules.update(tensorflow=v1))

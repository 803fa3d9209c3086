"""Makes ``import tensorflow`` give TensorFlow 1's API, for the rest of this process's life."""

from __future__ import annotations

import sys

import tensorflow as tf
from tensorflow.python.util import deprecation


def install() -> None:
    v1 = tf.compat.v1
    with deprecation.silence():  # the script did not make this call
        v1.disable_v2_behavior()
    # So that `from tensorflow.examples ...` fails, and `import tensorflow.python.x as x` works, as they would.
    v1.__path__ = list(dict.fromkeys([*v1.__path__, *tf.__path__]))
    for package in ("compiler", "core", "python"):
        setattr(v1, package, sys.modules[f"tensorflow.{package}"])
    sys.modules["tensorflow"] = v1

"""Whether a repair applies: to a strategy, or to a variable."""

from typing import Any

import tensorflow as tf

from .._tf import strategies
from .._tf.sharded import PartitionedVariable
from .._util import settings


def is_repaired(strategy: Any) -> bool:
    return (strategies.is_all_reduce(strategy) or strategies.has_parameter_servers(strategy)) and settings.patch_keras()


def is_on_a_ps(variable: Any) -> bool:
    """Whether the Keras variable lives on parameter servers, and the repair is on."""
    value = variable._value
    if isinstance(value, PartitionedVariable):
        return True
    if not isinstance(value, tf.Variable) or strategies.is_mirrored(value):
        return False
    return value.device.startswith("/job:ps/") and settings.patch_keras()

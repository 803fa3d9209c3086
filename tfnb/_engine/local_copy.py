"""``tfnb.local_copy``."""

from typing import TypeVar

from . import serialize

Value = TypeVar("Value")


def local_copy(model: Value) -> Value:
    """A copy of the model whose variables and tables are in this process, and belong to no strategy.

    It outlives the cluster, and is ready for ``predict``, ``save``, ``export`` and more training. It copies a layer,
    an optimizer, a variable or a container of those in the same way.
    """
    return serialize.unpack(serialize.pack(model))

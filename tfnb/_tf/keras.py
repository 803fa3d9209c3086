"""What Keras is doing, read from outside: Keras itself is neither imported nor changed."""

import itertools
import sys
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from tensorflow.python.trackable.base import Trackable

from .._patches.catalogue import LAYER_CONSTRUCTORS
from .resources import handle_of

_FRAMES_TO_KERAS = 41


class Maker(NamedTuple):
    """The layer, or the optimizer's weight, for which Keras makes a variable."""

    layer: Any = None  # whose weight the variable is
    slot_of: Any = None  # the handle of the weight for which an optimizer makes it


def is_keras(value: object) -> bool:
    return any(kind.__module__.startswith(("keras.", "tf_keras.")) for kind in type(value).__mro__)


def maker_of_variable() -> Maker:
    """Finds in this thread's stack what Keras is now making a variable for."""
    for frame, _ in itertools.islice(traceback.walk_stack(sys._getframe()), _FRAMES_TO_KERAS):
        if frame.f_code.co_name == "add_variable_from_reference":
            names = frame.f_locals
            return Maker(slot_of=handle_of(names.get("reference_variable", names.get("model_variable"))))
        if frame.f_code.co_name == "add_weight" and is_keras(layer := frame.f_locals.get("self")):
            return Maker(layer=layer)
    return Maker()


def watch_constructors(constructed: Callable[[Any], None]) -> AbstractContextManager[None]:
    """Calls back with each new layer. A layer is a TensorFlow Trackable, and starts with ``built = False``."""

    def set_attribute(original: Any, thing: Any, name: str, value: Any) -> None:
        if original is object.__setattr__:
            super(Trackable, thing).__setattr__(name, value)  # a later base class may have its own
        else:
            original(thing, name, value)
        if value is False and name == "built" and is_keras(thing):
            constructed(thing)

    return LAYER_CONSTRUCTORS.scoped(Trackable, "__setattr__", set_attribute, any_thread=True)

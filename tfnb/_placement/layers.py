"""Under which device each Keras layer was constructed. Its weights land where it is built, often elsewhere."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from .._tf import devices, keras

_constructed: dict[int, tuple[weakref.ref[Any], tuple[str, ...]]] = {}


def watch(variables_go_to: Callable[[], tuple[str, ...]]) -> AbstractContextManager[None]:
    """`variables_go_to` gives the devices over which this thread now spreads variables, if any."""

    def note(layer: Any) -> None:
        key = id(layer)
        if key not in _constructed and (wanted := variables_go_to() or tuple(filter(None, [devices.requested()]))):
            _constructed[key] = weakref.ref(layer, lambda _: _constructed.pop(key, None)), wanted

    return keras.watch_constructors(note)


def devices_meant_for(layer: Any) -> tuple[str, ...]:
    """Where a variable would have gone, had the constructor made it. Empty if that was not seen."""
    return _constructed.get(id(layer), (None, ()))[1]

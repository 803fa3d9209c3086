"""Keeps TensorFlow's harmless log lines, which come whenever Python collects garbage, out of unrelated cells."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Any

from .._util import logfilter


def install() -> Callable[[], None]:
    """Returns the way to undo it."""
    stream: Any = sys.stderr
    # ipykernel's public hooks can drop a message only by dropping all others of the same flush.
    original = getattr(stream, "_flush_buffers", None)
    if original is None:
        return lambda: None

    def flush_buffers() -> Iterator[tuple[Any, str]]:
        for cell, text in original():
            yield cell, logfilter.set_aside_noise(text)

    stream._flush_buffers = flush_buffers
    return lambda: setattr(stream, "_flush_buffers", original)

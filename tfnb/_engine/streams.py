"""A task's stdout and stderr. The engine flushes both before each reply, and sends none if that raises."""

import io
import os
import sys
from typing import Any

_DESCRIPTORS = {"stdout": 1, "stderr": 2}

_duplicates: dict[int, int] = {}
_set_aside: dict[str, Any] = {}


def install() -> None:
    for name, descriptor in _DESCRIPTORS.items():
        getattr(sys, name).reconfigure(encoding="utf-8", errors="backslashreplace")
        _duplicates[descriptor] = os.dup(descriptor)


def take_back() -> None:
    """Replaces any stream that the user's code has left unusable for the engine."""
    for name, descriptor in _DESCRIPTORS.items():
        try:
            os.fstat(descriptor)
        except OSError:
            os.dup2(_duplicates[descriptor], descriptor)
        stream = getattr(sys, name, None)
        try:
            stream.flush()  # type: ignore[union-attr]
        except Exception:
            file = io.FileIO(descriptor, "w", closefd=False)
            setattr(sys, name, fresh := io.TextIOWrapper(file, "utf-8", "backslashreplace", write_through=True))
            if hasattr(stream, "write") and not hasattr(stream, "flush"):
                _set_aside[name] = stream
            else:
                print(f"tfnb: sys.{name} was left closed or broken, so it writes to this task's log again.", file=fresh)


def hand_over() -> None:
    """Gives the user's code back its own streams, where all that they lack is a ``flush``."""
    take_back()
    while _set_aside:
        setattr(sys, *_set_aside.popitem())

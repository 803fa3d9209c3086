"""The working directory, which the ops on a task must share with the notebook."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

from .._patches.catalogue import CHANGE_OF_DIRECTORY
from .._util import events, processes

_lock = threading.Lock()
_notebooks: str | None = None  # as last told
_own: str | None = None  # where a task's cells have gone by themselves since then


class DirectoryChanged(events.Event):
    """A change of this process's working directory. The call that made it returns after the listeners have."""


@functools.cache
def publish_changes() -> None:
    """Publishes a `DirectoryChanged` for each ``os.chdir`` from now on, but for none in a forked child."""
    owner = os.getpid()

    def change(original: Any, *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        if os.getpid() == owner:
            events.publish(DirectoryChanged())

    for name in ("chdir", "fchdir"):
        CHANGE_OF_DIRECTORY.wrap(os, name, change)
        getattr(os, name).__module__ = "os"  # so that it is pickled by name


def follow(path: str) -> str | None:
    """Moves this task to the notebook's folder. If it can't, returns why."""
    global _notebooks, _own
    with _lock:
        try:
            os.chdir(path)
        except OSError as error:
            return f"can't enter it ({error.strerror}), and will stay in {processes.working_directory()}"
        _notebooks, _own = path, None
    return None


@contextlib.contextmanager
def own_directory() -> Iterator[None]:
    """Runs a task's cell where the last one ended. Between cells, the task serves ops in the notebook's folder."""
    global _notebooks, _own
    with _lock:
        _notebooks = _notebooks or processes.working_directory()
        _enter(_own)
    try:
        yield
    finally:
        with _lock:
            here = processes.working_directory()
            _own = None if here == _notebooks else here
            _enter(_own and _notebooks)


def _enter(path: str | None) -> None:
    if path:
        with contextlib.suppress(OSError):  # it was removed
            os.chdir(path)

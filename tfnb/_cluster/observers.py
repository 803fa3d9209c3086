"""Lets a block in the notebook, such as a placement trace, observe the code that it runs on tasks."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .._engine.protocol import Observer, Request
from .results import AsyncResult


class Observing(NamedTuple):
    """What to run around each request's code on its tasks, and whom to tell of the request."""

    observer: Observer
    submitted: Callable[[AsyncResult, Request], None]
    missed: Callable[[str], None]  # gets a sentence on what the block does and no observer sees


_thread = threading.local()


def current() -> Observing | None:
    return getattr(_thread, "observing", None)


@contextlib.contextmanager
def observing(wanted: Observing) -> Iterator[None]:
    """Applies to the requests of this thread."""
    before, _thread.observing = current(), wanted
    try:
        yield
    finally:
        _thread.observing = before


def note_missed(sentence: str) -> None:
    if active := current():
        active.missed(sentence)


def observations(result: AsyncResult) -> dict[str, Any]:
    """What the observer found on each task; None if that has not answered."""
    return {request.slot.name: request.observation for request in result._requests}

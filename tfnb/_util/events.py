"""The one stream of events that a process's cluster publishes and its views read."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class StartProgressed:
    step: str


@dataclass(frozen=True)
class TaskChanged:
    """The task's state changed, or a request to it made progress."""

    task: str


@dataclass(frozen=True)
class OutputWritten:
    task: str


@dataclass(frozen=True)
class PointsLogged:
    task: str


@dataclass(frozen=True)
class UsageSampled:
    """Every task has fresh CPU and memory figures."""


@dataclass(frozen=True)
class Notice:
    """Something happened that the user did not ask for and must hear of."""

    text: str


Event = StartProgressed | TaskChanged | OutputWritten | PointsLogged | UsageSampled | Notice
Listener = Callable[[Event], None]

_listeners: list[Listener] = []
_notice_listeners: list[Listener] = []


def subscribe(listener: Listener, *, shows_notices: bool = False) -> Callable[[], None]:
    """Calls `listener` with every event, on the publisher's thread. Returns the way to unsubscribe."""
    groups = [_listeners, _notice_listeners] if shows_notices else [_listeners]
    for group in groups:
        group.append(listener)

    def unsubscribe() -> None:
        while groups:
            groups.pop().remove(listener)

    return unsubscribe


def publish(event: Event) -> None:
    if isinstance(event, Notice) and not _notice_listeners:
        print(f"tfnb: {event.text}", file=sys.stderr)
    for listener in list(_listeners):
        try:
            listener(event)
        except Exception:
            # A broken view must not take down the thread that looks after the cluster.
            traceback.print_exc()

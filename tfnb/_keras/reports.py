"""What the repair tells the user, and where. A task replaces the outlets, to reach the notebook."""

import sys
import traceback
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from .._util import events
from .._util.frames import is_users

_REPAIRED = (
    "Keras 3 does not work on this cluster as it is, so tfnb has repaired it. A program that is started by something "
    "else needs this line: import tfnb; tfnb.patch_keras()"
)


@dataclass
class _Outlets:
    """Where notices and the points of live curves go."""

    notify: Callable[[str, bool], None]
    plot: Callable[[int, Mapping[str, float]], None]
    needs_announcement: bool = True


_outlets = _Outlets(events.notify, lambda step, values: events.publish(events.FitProgressed(step, values)))


def send_to(notify: Callable[[str, bool], None], plot: Callable[[int, Mapping[str, float]], None]) -> None:
    _outlets.notify, _outlets.plot = notify, plot


def was_asked_for() -> None:
    _outlets.needs_announcement = False


def announce() -> None:
    """Says, the first time, that a repair has taken effect."""
    if _outlets.needs_announcement:
        _outlets.needs_announcement = False
        notify(_REPAIRED, once=True)


def notify(text: str, once: bool = False) -> None:
    _outlets.notify(text, once)


def plot(step: int, values: Mapping[str, float]) -> None:
    _outlets.plot(step, values)


def warn(text: str) -> None:
    """Warns at the user's own line."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    level = next((depth for depth, frame in enumerate(frames, 1) if is_users(frame.f_code.co_filename)), 1)
    warnings.warn(text, stacklevel=level)

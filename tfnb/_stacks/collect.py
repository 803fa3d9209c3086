"""Where this process is, in the user's own lines, as plain data."""

from __future__ import annotations

import contextlib
import linecache
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from types import FrameType
from typing import TypedDict

from .._util.frames import is_users, shown_frames

_DEEPEST = 40

Position = tuple[str, int, str]  # file, line, function


class Frame(TypedDict):
    file: str
    line: int
    function: str
    text: str
    is_users: bool


class Stack(TypedDict):
    threads: dict[str, list[Frame]]  # those in the user's code, the main one first; innermost frame last
    wait: str | None  # what it would be waiting for there: "in a collective", say
    cpu_seconds: float | None


def of_this_process() -> Stack:
    innermost = sys._current_frames()
    found: dict[str, list[Frame]] = {}
    wait = None
    for thread in threading.enumerate():
        frames = list(traceback.walk_stack(top)) if (top := innermost.get(thread.ident or 0)) else []
        if shown := _shown([(f.f_code.co_filename, line or 0, f.f_code.co_name) for f, line in reversed(frames)]):
            found[thread.name] = shown
            wait = wait or _wait_in([frame for frame, _ in frames])
    return {"threads": found, "wait": wait, "cpu_seconds": time.process_time()}


def of_dump(positions: Sequence[Position]) -> Stack:
    shown = _shown(positions)
    return {"threads": {"MainThread": shown} if shown else {}, "wait": None, "cpu_seconds": None}


def _shown(positions: Sequence[Position]) -> list[Frame]:
    first = next((index for index, (file, _, _) in enumerate(positions) if is_users(file)), len(positions))
    summaries = [traceback.FrameSummary(*position, lookup_line=False) for position in positions[first:]]
    return [
        {
            "file": frame.filename,
            "line": frame.lineno or 0,
            "function": frame.name,
            "text": linecache.getline(frame.filename, frame.lineno or 0).strip()[:200],
            "is_users": is_users(frame.filename),
        }
        for frame in shown_frames(summaries)[-_DEEPEST:]
    ]


def _wait_in(frames: Sequence[FrameType]) -> str | None:
    """`frames` begin with the innermost."""
    for frame in frames:
        if is_users(frame.f_code.co_filename):
            break
        if wait := _OWN_WAITS.get((frame.f_globals.get("__name__"), frame.f_code.co_name)):
            return wait
    if not any("/tensorflow/" in frame.f_code.co_filename for frame in frames):
        return None
    # The thread moves on while it is looked at, and may still be importing TensorFlow.
    with contextlib.suppress(Exception):
        if hasattr(sys.modules["tensorflow"], "__version__"):
            from .._tf import waits

            return waits.wait_in(frames)
    return None


_OWN_WAITS: dict[tuple[object, str], str] = {
    ("tfnb._engine.collectives", "_admit"): "for the other workers to make the strategy",
    ("tfnb._engine.collectives", "begin_round"): "for the other workers to begin the cell",
    ("tfnb._engine.tf1", "_wait_for_the_chief"): "for the chief to initialise the shared variables",
}

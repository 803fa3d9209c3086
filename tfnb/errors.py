"""tfnb's exceptions, and the wording that they share."""

from __future__ import annotations

import difflib
import sys
from collections.abc import Iterable, Sequence


class Error(Exception):
    """The base of tfnb's exceptions. The message gives the cause, then the way to fix it."""

    __module__ = "tfnb"

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(f"{cause}\n{fix}" if fix else cause)

    def _render_traceback_(self) -> list[str]:
        # IPython shows these lines in place of a traceback through tfnb.
        return [f"\x1b[31mtfnb.{type(self).__name__}\x1b[0m: {self}"]


class TaskError(Error):
    """Code that was sent to tasks raised, was cut short, or lost its task."""

    __module__ = "tfnb"


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the closest choice; empty if none is close."""
    close = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean {close[0]}?" if close else ""


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(items: Sequence[str], most: int = 8) -> str:
    """``a, b, c``, cut short with a count of the rest."""
    shown = ", ".join(items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def require_supported_platform() -> None:
    if sys.platform == "win32":
        raise Error(
            "tfnb does not run on native Windows: it needs POSIX processes and signals.",
            "Run Jupyter inside WSL, the Windows Subsystem for Linux: https://learn.microsoft.com/windows/wsl/install",
        )

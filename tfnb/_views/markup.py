"""What every HTML view shares: the style sheet, and each task's colour."""

from __future__ import annotations

import functools
import re
import zlib
from html import escape
from importlib import resources
from typing import Any

from .._spec.names import NOTEBOOK, split_name

Bundle = dict[str, Any]  # Jupyter's MIME bundle

# Workers are cool and parameter servers warm. A name always stands beside its colour.
_COLOURS = {
    "worker": ("#3b82e6", "#14a38b", "#8b6be8", "#5aa028", "#1ba3d1", "#6474c9", "#2e8b57", "#5f8fa8"),
    "ps": ("#e8801a", "#d9577f", "#c2a000", "#b5653b"),
}
_OTHER_COLOURS = ("#c253c9", "#9a7b4f", "#d16b5b", "#7f8f2a")
_NOTEBOOK_COLOUR = "#858585"


def colour_of(task: str) -> str:
    """Depends on the name alone, so it is the same in every view and every cluster."""
    if task == NOTEBOOK:
        return _NOTEBOOK_COLOUR
    job, index = split_name(task)
    if job in _COLOURS:
        return _COLOURS[job][index % len(_COLOURS[job])]
    return _OTHER_COLOURS[(zlib.crc32(job.encode()) + index) % len(_OTHER_COLOURS)]


def task_label(task: str, text: str | None = None) -> str:
    return f'<b class="tfnb-task" style="--tfnb-task:{colour_of(task)}">{escape(text or task)}</b>'


def state_label(state: str) -> str:
    return f'<span class="tfnb-state tfnb-{escape(state)}">{escape(state)}</span>'


@functools.cache
def static_text(name: str) -> str:
    return (resources.files(__package__) / "static" / name).read_text(encoding="utf-8")


def style_sheets() -> list[str]:
    files = (resources.files(__package__) / "static").iterdir()
    return sorted(file.name.removesuffix(".css") for file in files if file.name.endswith(".css"))


def minified(*sheets: str) -> str:
    css = "".join(static_text(f"{sheet}.css") for sheet in sheets)
    return re.sub(r"\s*([{};])\s*", r"\1", re.sub(r"\s+", " ", re.sub(r"(?s)/\*.*?\*/", "", css)))


def standalone(body: str, *sheets: str) -> str:
    """`body` with the style sheets that it needs, for a saved notebook. It also reads without them."""
    return f'<div class="tfnb"><style>{minified("base", *sheets)}</style>{body}</div>'

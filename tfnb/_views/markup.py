"""What the views share: style sheets, each task's colour, and the parts of SVG charts."""

import functools
import math
import re
import zlib
from collections.abc import Sequence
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
    """A task's colour. It depends on the name alone, so it is the same in every view and every cluster."""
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


def more_button(words: str) -> str:
    """A button that shows the hidden elements after the one of class ``tfnb-more`` that it is in."""
    return f'<button type="button">{escape(words)}</button>'


def more_text(words: str, rest: str) -> str:
    """Words such as "and 15 more", which open to `rest`, HTML."""
    return f'<span class="tfnb-more">{more_button(words)}</span><span hidden data-scripted>{rest}</span>'


def more_rows(words: str, columns: int, rows: Sequence[str]) -> str:
    """A row of a table that opens to `rows`, which each begin with ``<tr``."""
    hidden = "".join(f"<tr hidden data-scripted{row.removeprefix('<tr')}" for row in rows)
    return f'<tr class="tfnb-more"><td colspan="{columns}" class="tfnb-note">{more_button(words)}</td></tr>{hidden}'


def prose(text: str) -> str:
    """A message as HTML, with what stands between backticks as code."""
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text))


def preformatted(html: str) -> str:
    return f"<pre><code>{html}</code></pre>"  # in an export, only code has a fixed width


def problem_html(text: str) -> str:
    return f'<div class="tfnb-problem">{preformatted(escape(text))}</div>' if text else ""


@functools.cache
def static_text(name: str) -> str:
    return (resources.files(__package__) / "static" / name).read_text(encoding="utf-8")


def all_styles() -> str:
    names = sorted(file.name for file in (resources.files(__package__) / "static").iterdir())
    return "".join(static_text(name) for name in names if name.endswith(".css"))


@functools.cache
def minified(sheet: str) -> str:
    css = static_text(f"{sheet}.css")
    return re.sub(r"\s*([{};])\s*", r"\1", re.sub(r"\s+", " ", re.sub(r"(?s)/\*.*?\*/", "", css)))


def svg(width: float, height: float, body: str, description: str) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:g}" height="{height:g}" '
        f'viewBox="0 0 {width:g} {height:g}" role="img" aria-label="{escape(description)}" '
        f'font-family="system-ui,sans-serif" font-size="12" fill="currentColor">{body}</svg>'
    )


def svg_text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}"{" " * bool(attributes)}{attributes}>{escape(words)}</text>'


def round_step(rough: float) -> float:
    """The smallest step for an axis that is at least `rough`, and is 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(rough))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)


def gridline(x1: float, y1: float, x2: float, y2: float) -> str:
    return f'<path d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}" stroke="currentColor" stroke-opacity=".16"/>'

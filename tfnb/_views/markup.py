"""What the views share: style sheets, each task's colour, and the parts of SVG charts."""

import base64
import functools
import math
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
_IMAGE_TEXT_COLOUR = "#808080"  # reads in any theme: an image can't inherit the page's text colour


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


def prose(text: str) -> str:
    """A message as HTML, with what stands between backticks as code."""
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text))


def problem_html(text: str) -> str:
    return f'<pre class="tfnb-problem">{escape(text)}</pre>' if text else ""


@functools.cache
def static_text(name: str) -> str:
    return (resources.files(__package__) / "static" / name).read_text(encoding="utf-8")


def all_styles() -> str:
    names = sorted(file.name for file in (resources.files(__package__) / "static").iterdir())
    return "".join(static_text(name) for name in names if name.endswith(".css"))


def minified(*sheets: str) -> str:
    css = "".join(static_text(f"{sheet}.css") for sheet in sheets)
    return re.sub(r"\s*([{};])\s*", r"\1", re.sub(r"\s+", " ", re.sub(r"(?s)/\*.*?\*/", "", css)))


def standalone(body: str, *sheets: str) -> str:
    """Wraps `body` with the style sheets that it needs, for a saved notebook. It also reads without them."""
    return f'<div class="tfnb"><style>{minified("base", *sheets)}</style>{body}</div>'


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


def as_image(picture: str, description: str) -> str:
    """Wraps SVG in an ``<img>``: Jupyter strips inline SVG from a notebook that is not trusted, but keeps images."""
    data = base64.b64encode(picture.replace("<svg ", f'<svg color="{_IMAGE_TEXT_COLOUR}" ', 1).encode()).decode()
    return f'<img alt="{escape(description)}" src="data:image/svg+xml;base64,{data}">'

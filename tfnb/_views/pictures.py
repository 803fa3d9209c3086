"""SVG that reads in any theme, also in a notebook that is not trusted."""

from __future__ import annotations

import base64
from html import escape

_GREY = "#808080"  # an image can't inherit the page's text colour


def svg(width: float, height: float, body: str, description: str) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:g}" height="{height:g}" '
        f'viewBox="0 0 {width:g} {height:g}" role="img" aria-label="{escape(description)}" '
        f'font-family="system-ui,sans-serif" font-size="12" fill="currentColor">{body}</svg>'
    )


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}"{" " * bool(attributes)}{attributes}>{escape(words)}</text>'


def rule(x1: float, y1: float, x2: float, y2: float) -> str:
    return f'<path d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}" stroke="currentColor" stroke-opacity=".16"/>'


def as_image(picture: str, description: str) -> str:
    """Jupyter strips inline SVG from a notebook that its reader has not run, but keeps images."""
    data = base64.b64encode(picture.replace("<svg ", f'<svg color="{_GREY}" ', 1).encode()).decode()
    return f'<img alt="{escape(description)}" src="data:image/svg+xml;base64,{data}">'

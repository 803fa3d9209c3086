"""A view as a notebook saves it: a picture, plain HTML, and a script that makes more of both where scripts run.

An HTML export's sanitiser prints all but a few tags as text, and leaves scripts out. An untrusted notebook runs no
script. Both keep a PNG output.
"""

import base64
import functools
import json
import re
import zlib
from html import escape
from html.parser import HTMLParser
from typing import Any

from .cell_outputs import Output
from .markup import minified, static_text
from .pictures import png_output

_KEPT = ("b", "blockquote", "code", "div", "i", "li", "pre", "span", "table", "td", "tr", "ul")
_RENAMED = {"th": "td", "details": "div", "summary": "div", "button": "span", "small": "div"}
_OMITTED = ("svg", "progress")  # with what is inside
_VOID = ("img", "input")
_NEEDS_WORK = re.compile(rf"<(?!/?(?:{'|'.join(_KEPT)})\b)|\b(?:colspan|data-scripted)\b")


class _Simplifier(HTMLParser):
    """A filter of tfnb's own HTML. It leaves out elements with ``data-scripted``, which are of no use without one."""

    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self._ends: list[str] = []  # of the open elements
        self._omitted = 0  # how many of those are left out

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = {name: value or "" for name, value in attrs}
        if tag in _VOID:
            return
        if self._omitted or tag in _OMITTED or "data-scripted" in attributes:
            self._omitted += 1
        elif (name := _RENAMED.get(tag, tag)) in _KEPT:
            kept = "".join(f' {key}="{escape(attributes[key])}"' for key in attributes if _is_kept(key))
            bold = ("<b>", "</b>") if tag == "th" else ("", "")
            self.parts.append(f"<{name}{kept}>{bold[0]}")
            self._ends.append(f"{bold[1]}</{name}>" + "<td></td>" * (int(attributes.get("colspan", 1)) - 1))
        else:
            self._ends.append("")

    def handle_endtag(self, tag: str) -> None:
        if self._omitted:
            self._omitted -= 1
        else:
            self.parts.append(self._ends.pop())

    def handle_data(self, data: str) -> None:
        if not self._omitted:
            self.parts.append(escape(data, quote=False))


def _is_kept(attribute: str) -> bool:
    return attribute in ("class", "style", "title", "data-task")


def plain(html: str) -> str:
    """The HTML with only the tags that an export keeps."""
    if not _NEEDS_WORK.search(html):
        return html
    simplifier = _Simplifier()
    simplifier.feed(html)
    simplifier.close()
    return "".join(simplifier.parts)


def packed(value: Any) -> bytes:
    """The value as compressed JSON, which static/view.js unpacks."""
    return zlib.compress(json.dumps(value, separators=(",", ":")).encode())


def saved_view(
    html: str,
    text: str,
    *sheets: str,
    substitute: str = "",
    picture: str = "",
    scripts: tuple[str, ...] = (),
    data: Any = None,
) -> list[Output]:
    """The outputs of a view. Where no script runs, `picture`, SVG, and any `substitute` for the HTML are shown.

    The last of the `scripts` defines ``draw(root, data)``, which is called once the HTML is on the page.
    """
    simple = plain(substitute or html)
    script = _styles_script(sheets)
    if simple != html or scripts:
        content = base64.b64encode(packed({"html": html, "hasPicture": bool(picture), "data": data})).decode()
        code = "".join(map(_without_comments, ("view.js", *scripts)))
        script += f'(() => {{\n{code}enhance("{content}", {"draw" if scripts else "null"});\n}})();\n'
    view = Output({"text/html": _framed(simple), "text/plain": text})
    return [*([png_output(picture)] if picture else []), view, Output({"application/javascript": script})]


def styles_output(*sheets: str) -> Output:
    return Output({"application/javascript": _styles_script(sheets)})


def snapshot_output(html: str, text: str, note: str) -> Output:
    """The output that stands in for the widget before it. Only snapshot.css shows it, or the loss of its style."""
    body = _framed(plain(html) + (note and f'<div class="tfnb-note tfnb-not-live"><i>{escape(note)}</i></div>'))
    # No sanitiser lets var() through, so this shows in an untrusted notebook, which shows no widget.
    hidden = f'<div class="tfnb-snapshot" style="display:var(--tfnb-snapshot,none)">{body}</div>'
    return Output({"text/html": hidden, "text/plain": text})


def _framed(html: str) -> str:
    return f'<div class="tfnb mathjax_ignore">{html}</div>'


@functools.cache
def _styles_script(sheets: tuple[str, ...]) -> str:
    styles = json.dumps({sheet: minified(sheet) for sheet in ("base", *sheets)})
    return f"// tfnb\n({_without_comments('styles.js').rstrip()})({styles});\n"


@functools.cache
def _without_comments(script: str) -> str:
    return re.sub(r"(?m)^\s*(//.*\n\s*)*", "", static_text(script))

"""The view of a profile. The kernel keeps the data and draws each window, so a long profile weighs no more."""

from __future__ import annotations

import math
from collections import deque
from html import escape
from typing import Any

import anywidget
import traitlets

from .._profile.result import LINK_HEADINGS, Profile, link_rows, perfetto_json
from .._profile.spans import KINDS, TRANSFER, TaskTime
from .._util import duration_text
from .live import has_widgets, replace, show, show_static_fallback, show_widget
from .markup import Bundle, as_image, prose, standalone, static_text, task_label
from .timeline import COLOURS, TimelineChart

_STATIC_WIDTH = 860
_WIDTHS = (320, 4000)
_SHORTEST_WINDOW = 1e-5
_TOP_OPS = 3
_NUMBER_CELL = '<td class="tfnb-number">{}</td>'
_MOST_LIVE = 8  # older views turn into their pictures, and let go of their data
_BUTTONS = (
    ("out", "\N{MINUS SIGN}", "Zoom out"),
    ("in", "+", "Zoom in"),
    ("reset", "All", "Show all"),
    ("export", "Export", "Export for Perfetto"),
)
_HINT = "Drag to zoom in, Shift-drag to pan, Ctrl-scroll to zoom, double-click to show all."

_live: deque[_ProfileWidget] = deque()


def show_profile(profile: Profile) -> None:
    if not profile.tasks:
        show({"text/plain": repr(profile)})
    elif not has_widgets():
        show(_snapshot(profile))
    else:
        _live.append(_ProfileWidget(profile))
        if len(_live) > _MOST_LIVE:
            _live.popleft().make_static()


class _ProfileWidget(anywidget.AnyWidget):
    """The widget of a zoomable profile. The browser asks for a window of time, and the kernel draws it."""

    _esm = static_text("profile.js")
    _css = "".join(static_text(f"{sheet}.css") for sheet in ("base", "buttons", "measure"))
    frame = traitlets.Dict().tag(sync=True)  # the HTML, and what the script needs to turn pixels into times

    def __init__(self, profile: Profile) -> None:
        super().__init__(frame=_frame(profile, 0, profile.seconds, _STATIC_WIDTH))
        self._profile, self._snapshot = profile, _snapshot(profile)
        self.on_msg(lambda _, content, __: self._handle_request(content))
        self._handle = show_widget(self, self._snapshot)
        self._static_fallback = show_static_fallback(self._snapshot["text/html"])

    def _handle_request(self, request: dict[str, Any]) -> None:
        profile = self._profile
        if request.get("action") == "export":
            self.send({"file": "tfprofile.json"}, [perfetto_json(profile)])
            return
        numbers = [request.get(name) for name in ("start", "end", "width")]
        if all(isinstance(number, int | float) and math.isfinite(number) for number in numbers):
            start, end, width = request["start"], request["end"], round(request["width"])
            length = min(max(end - start, _SHORTEST_WINDOW), profile.seconds)
            start = min(max(start, 0), profile.seconds - length)
            self.frame = _frame(profile, start, start + length, min(max(width, _WIDTHS[0]), _WIDTHS[1]))
        self.send({"drawn": True})

    def make_static(self) -> None:
        replace(self._handle, self._snapshot)
        replace(self._static_fallback, {})
        self.layout.close()
        self.close()


def _frame(profile: Profile, start: float, end: float, width: int) -> dict[str, Any]:
    timeline = TimelineChart(profile, start, end, width, interactive=True)
    buttons = "".join(
        f'<button data-action="{action}" title="{name}" aria-label="{name}">{face}</button>'
        for action, face, name in _BUTTONS
    )
    chart = f'<div class="tfnb-chart">{timeline.draw()}</div><div class="tfnb-note tfnb-margin">{_HINT}</div>'
    html = _panel(profile, start, end, chart, f'<span class="tfnb-tools">{buttons}</span>')
    geometry = {"left": timeline.left, "right": timeline.right, "width": width}
    return {"html": html, "start": start, "end": end, "total": profile.seconds, **geometry}


def _snapshot(profile: Profile) -> Bundle:
    picture = TimelineChart(profile, 0, profile.seconds, _STATIC_WIDTH, interactive=False).draw()
    chart = f'<div class="tfnb-chart">{as_image(picture, "Timeline of the profile")}</div>'
    return {"text/html": standalone(_panel(profile, 0, profile.seconds, chart), "measure"), "text/plain": repr(profile)}


def _panel(profile: Profile, start: float, end: float, chart: str, tools: str = "") -> str:
    length = duration_text(profile.seconds)
    if end - start < profile.seconds:
        length = f"{duration_text(end - start)} of {length}"
    findings = "".join(f'<div class="tfnb-verdict">{prose(finding.message)}</div>' for finding in profile.findings)
    notes = "".join(f'<div class="tfnb-note tfnb-margin">{escape(note)}</div>' for note in profile.notes)
    key = " ".join(f'<span><span style="color:{COLOURS[kind]}">■</span> {kind}</span>' for kind in KINDS)
    return (
        f'<div class="tfnb-measured"><div class="tfnb-heading"><b>Profile</b> <span class="tfnb-length">{length}</span>'
        f' <span class="tfnb-key">{key} <span>□ Python or idle</span></span>{tools}</div>'
        f"{findings}{chart}{_table(profile, start, end)}{_links(profile)}{notes}</div>"
    )


def _table(profile: Profile, start: float, end: float) -> str:
    whole = end - start >= profile.seconds
    rows = [
        _row(task, profile.tasks[task] if whole else tracks.time_within(start, end), end - start)
        for task, tracks in profile._tracks.items()
    ]
    shares = "".join(f'<th class="tfnb-number">{kind.capitalize()}</th>' for kind in KINDS)
    return (
        f'<div class="tfnb-sums"><table><thead><tr><th>Task</th><th></th>{shares}<th>Mostly for</th><th>Top ops</th>'
        f"</tr></thead><tbody>{''.join(rows)}</tbody></table></div>"
    )


def _links(profile: Profile) -> str:
    def load(share: float | None, text: str) -> str:
        bar = f'<i style="width:{min(share or 0, 1):.1%};background:{COLOURS[TRANSFER]}"></i>'
        return text if share is None else f'{text} <span class="tfnb-shares">{bar}</span>'

    rows = []
    for task, sent, sent_load, received, received_load in link_rows(profile):
        link = profile.links[task]
        cells = [sent, load(link.sent_share, sent_load), received, load(link.received_share, received_load)]
        rows.append(f"<tr><td>{task_label(task)}</td>{''.join(map(_NUMBER_CELL.format, cells))}</tr>")
    first, *others = (heading.capitalize() for heading in LINK_HEADINGS)
    head = f"<th>{first}</th>" + "".join(f'<th class="tfnb-number">{heading}</th>' for heading in others)
    table = f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(rows)}</tbody></table>"
    return f'<div class="tfnb-sums tfnb-links">{table}</div>' if rows else ""


def _row(task: str, time: TaskTime, seconds: float) -> str:
    shares = {kind: getattr(time, kind) / seconds for kind in KINDS}
    bar = "".join(f'<i style="width:{share:.1%};background:{COLOURS[kind]}"></i>' for kind, share in shares.items())
    figures = "".join(f'<td class="tfnb-number">{share:.0%}</td>' for share in shares.values())
    awaited = next(iter(time.waits), "") if shares["waiting"] >= 0.005 else ""
    ops = " ".join(
        f'<span class="tfnb-op">{escape(total.op)} <span class="tfnb-note">{duration_text(total.seconds)} '
        f"({total.count:,}\N{MULTIPLICATION SIGN})</span></span>"
        for total in time.ops[:_TOP_OPS]
    )
    return (
        f'<tr data-task="{escape(task)}"><td>{task_label(task)}</td><td><span class="tfnb-shares">{bar}</span></td>'
        f'{figures}<td>{escape(awaited)}</td><td class="tfnb-top">{ops}</td></tr>'
    )

"""The view of a profile. It carries its spans, so that the browser zooms it, with or without a kernel."""

import functools
from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np

from .._profile.result import LINK_HEADINGS, Profile, link_rows
from .._profile.spans import CALL, KINDS, TRANSFER, Span, TaskTime, Track
from .._util import duration_text
from . import connection
from .cell_outputs import has_widgets, show, show_text
from .markup import colour_of, prose, task_label
from .saved import packed, saved_view
from .timeline import COLOURS, LABEL_COLOURS, TimelineChart, flags_by_task

MOST_SAVED_SPANS = 30_000  # about 300 kB of a notebook
_BINS = 1000
_TOP_OPS = 3
_NUMBER_CELL = '<td class="tfnb-number">{}</td>'
_BUTTONS = (
    ("out", "\N{MINUS SIGN}", "Zoom out"),
    ("in", "+", "Zoom in"),
    ("reset", "All", "Show all"),
    ("export", "Export", "Export for Perfetto"),
)
_HINT = "Drag to zoom in, Shift-drag to pan, Ctrl-scroll to zoom, double-click to show all."


def show_profile(profile: Profile) -> None:
    if not profile.tasks or not has_widgets():
        show_text(repr(profile))
        return
    chart, scripts = TimelineChart(profile), ("spans.js", "timeline.js", "profile.js")
    data = _data(profile) | {"left": chart.left}
    show(
        *saved_view(
            _panel(profile), repr(profile), "buttons", "measure", picture=chart.draw(), scripts=scripts, data=data
        )
    )


def _data(profile: Profile) -> dict[str, Any]:
    """What static/spans.js reads. Of too many spans it has a stretch, and elsewhere each kind's share of the time."""
    flagged, spans, part = flags_by_task(profile), profile.spans, None
    if len(spans) > MOST_SAVED_SPANS:
        first = (len(spans) - MOST_SAVED_SPANS) // 2
        start, end = spans[first].start, spans[first + MOST_SAVED_SPANS].start
        shares = [
            {kind: _shares(tracks.calls if kind == CALL else tracks.work, kind, profile.seconds) for kind in COLOURS}
            for tracks in profile._tracks.values()
        ]
        key = connection.offer(functools.partial(_all_columns, profile))
        part = {"start": start, "end": end, "count": len(spans), "shares": shares, "key": key}
        spans = [span for span in spans[: first + MOST_SAVED_SPANS] if span.end > start]
    tasks = [
        {"name": task, "colour": colour_of(task), "flag": flagged.get(task), "hasCalls": bool(tracks.calls.spans)}
        for task, tracks in profile._tracks.items()
    ]
    colours = {"colours": COLOURS, "labelColours": LABEL_COLOURS}
    return {"seconds": profile.seconds, "tasks": tasks, "columns": _columns(spans), "part": part, **colours}


def _shares(track: Track, kind: str, seconds: float) -> list[int]:
    """The kind's share of each bin, in thousandths."""
    edges = np.linspace(0, seconds, _BINS + 1)
    return (1000 * track.seconds_between(kind, edges) / edges[1]).round().astype(int).tolist()


def _all_columns(profile: Profile) -> bytes:
    return packed(_columns(profile.spans))


def _columns(spans: Sequence[Span]) -> dict[str, Any]:
    """The spans in a form that compresses well: what many have in common once, and times as small numbers of ns."""
    numbers: dict[tuple[Any, ...], int] = {}
    descriptions: list[list[Any]] = []
    chosen = []
    for span in spans:
        key = (span.task, span.kind, span.op, span.name, span.peer, span.is_estimate)
        if key not in numbers:
            numbers[key] = len(descriptions)
            descriptions.append([*key, span.label, span.in_collective])
        chosen.append(numbers[key])
    times = (np.array([(span.start, span.end) for span in spans]).reshape(-1, 2) * 1e9).round().astype(np.int64)
    return {
        "descriptions": descriptions,
        "description": chosen,
        "delay": np.diff(times[:, 0], prepend=0).tolist(),
        "length": (times[:, 1] - times[:, 0]).tolist(),
        "bytes": [span.nbytes for span in spans],
    }


def _panel(profile: Profile) -> str:
    buttons = "".join(
        f'<button type="button" data-action="{action}" title="{name}" aria-label="{name}">{face}</button>'
        for action, face, name in _BUTTONS
    )
    findings = "".join(f'<div class="tfnb-verdict">{prose(finding.message)}</div>' for finding in profile.findings)
    notes = "".join(f'<div class="tfnb-note tfnb-margin">{escape(note)}</div>' for note in profile.notes)
    key = " ".join(f'<span><span style="color:{COLOURS[kind]}">■</span> {kind}</span>' for kind in KINDS)
    return (
        '<div class="tfnb-measured tfnb-zoomable"><div class="tfnb-heading"><b>Profile</b> '
        f'<span class="tfnb-length">{duration_text(profile.seconds)}</span> '
        f'<span class="tfnb-key" data-scripted>{key} <span>□ Python or idle</span></span>'
        f'<span class="tfnb-tools" data-scripted>{buttons}</span></div>{findings}'
        f'<div data-scripted><div class="tfnb-chart"></div><div class="tfnb-note tfnb-margin">{_HINT}</div>'
        '<div class="tfnb-margin tfnb-part" role="status"></div>'
        '<div class="tfnb-brush" hidden></div><div class="tfnb-tooltip" hidden></div></div>'
        f"{_table(profile)}{_links(profile)}{notes}</div>"
    )


def _table(profile: Profile) -> str:
    rows = [_row(task, time, profile.seconds) for task, time in profile.tasks.items()]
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

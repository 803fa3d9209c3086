"""A window of a profile as SVG. Its size depends on its width, not on how many ops ran."""

from __future__ import annotations

import itertools
import math
from html import escape

import numpy as np

from .._profile.lanes import Row
from .._profile.result import Profile
from .._profile.spans import CALL, COMPUTE, KINDS, TRANSFER, WAITING, Span
from .._util.text import duration_text
from .markup import colour_of
from .pictures import rule, svg, text

# They differ in lightness too, for readers who can't tell the hues apart.
COLOURS = {COMPUTE: "#1d8a6b", TRANSFER: "#8f7ff0", WAITING: "#f2c06b", CALL: "#8a94a0"}
_INKS = {COMPUTE: "#fff", TRANSFER: "#14102e", WAITING: "#3a2800", CALL: "#000"}
_AXIS, _CALLS, _WORK, _GAP, _RIGHT = 22, 13, 24, 9, 8
_LETTER = 6.8  # the width of one, about
_MOST_COLUMNS, _MOST_BOXES = 5000, 1500  # in the whole picture


class Timeline:
    def __init__(self, profile: Profile, start: float, end: float, width: int, *, interactive: bool) -> None:
        self._profile, self._start, self._end, self._width = profile, start, end, width
        self._interactive = interactive
        self.left = round(24 + 8 * max(map(len, profile.tasks)))
        self.right = width - _RIGHT
        self._scale = (self.right - self.left) / (end - start)

    def draw(self) -> str:
        rows, top = [], _AXIS
        flagged = {finding.task: finding.kind for finding in reversed(self._profile.findings)}
        for task, lane in self._profile._lanes.items():
            if lane.calls.spans:
                rows.append(self._row(lane.calls, (CALL,), top, _CALLS - 1))
                top += _CALLS
            rows.append(f'<path d="M{self.left} {top}H{self.right}v{_WORK}H{self.left}z" opacity=".07"/>')
            rows.append(self._row(lane.work, KINDS, top, _WORK))
            rows.append(_name(task, flagged.get(task), top))
            top += _WORK + _GAP
        return svg(self._width, top, self._axis(top - _GAP) + "".join(rows), "Timeline of the profile")

    def _x(self, time: float) -> float:
        return self.left + (time - self._start) * self._scale

    def _axis(self, bottom: int) -> str:
        rough = 100 / self._scale
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        unit, per_second = ("s", 1) if self._end >= 1 else ("ms", 1000)
        decimals = max(0, -math.floor(math.log10(step * per_second) + 1e-9))
        marks = []
        for count in range(math.ceil(self._start / step), math.floor(self._end / step) + 1):
            x, label = self._x(count * step), f"{count * step * per_second:.{decimals}f} {unit}"
            marks.append(rule(x, 5, x, bottom))
            if x + 4 + len(label) * _LETTER < self._width:
                marks.append(text(x + 4, 14, label, 'font-size="11" opacity=".8"'))
        return "".join(marks)

    def _row(self, row: Row, kinds: tuple[str, ...], top: int, height: int) -> str:
        """Columns show each kind's share of their time. Over them, a span that is wide enough gets a box."""
        span, rows = self.right - self.left, len(self._profile.tasks)
        columns = min(span // (2 if self._interactive else 3), max(60, _MOST_COLUMNS // rows))
        edges = np.linspace(self._start, self._end, columns + 1)
        shares = [row.seconds_between(kind, edges) / (edges[1] - edges[0]) for kind in kinds]
        levels = np.ceil(np.cumsum(shares, axis=0) * height - 0.05).clip(0, height).astype(int)
        stacks = [_skyline(levels[i], COLOURS[kinds[i]]) for i in reversed(range(len(kinds)))]
        place = f"translate({self.left} {top + height}) scale({span / columns:.5f} -1)"
        narrowest = max(3 if self._interactive else 12, span * rows / _MOST_BOXES)
        visible = row.visible(self._start, self._end, narrowest / self._scale)
        boxes = [self._box(span, self._x(start), self._x(end), top, height) for span, start, end in visible]
        return f'<g transform="{place}">{"".join(stacks)}</g>{"".join(boxes)}'

    def _box(self, span: Span, left: float, right: float, top: int, height: int) -> str:
        tip = f' data-tip="{escape(_tip(span))}"' if self._interactive else ""
        box = (
            f'<rect x="{left:.1f}" y="{top}" width="{right - left:.1f}" height="{height}" fill="{COLOURS[span.kind]}" '
            f'stroke="#000" stroke-opacity=".3" stroke-width=".5"{tip}/>'
        )
        room = int((right - left - 6) / _LETTER)
        label = span.label
        if len(label) > room:
            if room < 5 or (span.peer and len(span.peer) > room):  # half a task's name says nothing
                return box
            label = span.peer or f"{label[: room - 1]}…"
        size = 10 if span.kind == CALL else 11
        return box + text(left + 3, top + height / 2 + 3.6, label, f'font-size="{size}" fill="{_INKS[span.kind]}"')


def _skyline(levels: np.ndarray, colour: str) -> str:
    if not levels.any():
        return ""
    steps = "".join(f"V{level}h{len(list(run))}" for level, run in itertools.groupby(levels.tolist()))
    return f'<path d="M0 0{steps}V0z" fill="{colour}"/>'


def _name(task: str, flag: str | None, top: int) -> str:
    y = top + (10 if flag else _WORK / 2 + 4)
    swatch = f'<rect x="2" y="{y - 9:g}" width="9" height="9" rx="2" fill="{colour_of(task)}"/>'
    warning = text(16, y + 13, flag, 'font-size="11" fill="#e0464b"') if flag else ""
    return swatch + text(16, y, task, 'font-weight="bold"') + warning


def _tip(span: Span) -> str:
    details = [span.op] if span.kind == WAITING and span.op != "_Recv" else []
    details += [span.name] if span.name != span.op else []
    times = f"{span.kind} on {span.task}: {duration_text(span.seconds)}, from {duration_text(span.start)}"
    return "\n".join([span.label, *details, times])

"""A window of a profile as SVG. Its size depends on its width, not on how many ops ran."""

import itertools
import math
from html import escape

import numpy as np

from .._profile.result import Profile
from .._profile.spans import CALL, COMPUTE, KINDS, TRANSFER, WAITING, Span, Track
from .._util import duration_text, size_text
from .markup import colour_of, gridline, round_step, svg, svg_text

# They differ in lightness too, for readers who can't tell the hues apart.
COLOURS = {COMPUTE: "#1d8a6b", TRANSFER: "#8f7ff0", WAITING: "#f2c06b", CALL: "#8a94a0"}
_LABEL_COLOURS = {COMPUTE: "#fff", TRANSFER: "#14102e", WAITING: "#3a2800", CALL: "#000"}
_AXIS_HEIGHT, _CALLS_HEIGHT, _WORK_HEIGHT, _GAP, _RIGHT_MARGIN = 22, 13, 24, 9, 8
_LETTER_WIDTH = 6.8  # pixels, roughly
_MOST_COLUMNS, _MOST_BOXES = 5000, 1500  # in the whole picture


class TimelineChart:
    """The chart of one window of a profile, with a row for each task."""

    def __init__(self, profile: Profile, start: float, end: float, width: int, *, interactive: bool) -> None:
        self._profile, self._start, self._end, self._width = profile, start, end, width
        self._interactive = interactive
        self.left = round(24 + 8 * max(map(len, profile.tasks)))
        self.right = width - _RIGHT_MARGIN
        self._scale = (self.right - self.left) / (end - start)

    def draw(self) -> str:
        rows, top = [], _AXIS_HEIGHT
        flagged = {finding.task: finding.kind for finding in reversed(self._profile.findings)}
        for task, tracks in self._profile._tracks.items():
            if tracks.calls.spans:
                rows.append(self._track(tracks.calls, (CALL,), top, _CALLS_HEIGHT - 1))
                top += _CALLS_HEIGHT
            rows.append(f'<path d="M{self.left} {top}H{self.right}v{_WORK_HEIGHT}H{self.left}z" opacity=".07"/>')
            rows.append(self._track(tracks.work, KINDS, top, _WORK_HEIGHT))
            rows.append(_name(task, flagged.get(task), top))
            top += _WORK_HEIGHT + _GAP
        return svg(self._width, top, self._axis(top - _GAP) + "".join(rows), "Timeline of the profile")

    def _x(self, time: float) -> float:
        return self.left + (time - self._start) * self._scale

    def _axis(self, bottom: int) -> str:
        step = round_step(100 / self._scale)
        unit, per_second = ("s", 1) if self._end >= 1 else ("ms", 1000)
        decimals = max(0, -math.floor(math.log10(step * per_second) + 1e-9))
        marks = []
        for count in range(math.ceil(self._start / step), math.floor(self._end / step) + 1):
            x, label = self._x(count * step), f"{count * step * per_second:.{decimals}f} {unit}"
            marks.append(gridline(x, 5, x, bottom))
            if x + 4 + len(label) * _LETTER_WIDTH < self._width:
                marks.append(svg_text(x + 4, 14, label, 'font-size="11" opacity=".8"'))
        return "".join(marks)

    def _track(self, track: Track, kinds: tuple[str, ...], top: int, height: int) -> str:
        """Draws columns of each kind's share of the time, and over them a box for each span that is wide enough."""
        pixels, rows = self.right - self.left, len(self._profile.tasks)
        columns = min(pixels // (2 if self._interactive else 3), max(60, _MOST_COLUMNS // rows))
        edges = np.linspace(self._start, self._end, columns + 1)
        shares = [track.seconds_between(kind, edges) / (edges[1] - edges[0]) for kind in kinds]
        levels = np.ceil(np.cumsum(shares, axis=0) * height - 0.05).clip(0, height).astype(int)
        stacks = [_step_area(levels[i], COLOURS[kinds[i]]) for i in reversed(range(len(kinds)))]
        place = f"translate({self.left} {top + height}) scale({pixels / columns:.5f} -1)"
        narrowest = max(3 if self._interactive else 12, pixels * rows / _MOST_BOXES)
        visible = track.visible(self._start, self._end, narrowest / self._scale)
        boxes = [self._box(span, self._x(start), self._x(end), top, height) for span, start, end in visible]
        return f'<g transform="{place}">{"".join(stacks)}</g>{"".join(boxes)}'

    def _box(self, span: Span, left: float, right: float, top: int, height: int) -> str:
        tip = f' data-tip="{escape(_tip(span))}"' if self._interactive else ""
        box = (
            f'<rect x="{left:.1f}" y="{top}" width="{right - left:.1f}" height="{height}" fill="{COLOURS[span.kind]}" '
            f'stroke="#000" stroke-opacity=".3" stroke-width=".5"{tip}/>'
        )
        room = int((right - left - 6) / _LETTER_WIDTH)
        label = span.label
        if len(label) > room:
            if room < 5 or (span.peer and len(span.peer) > room):  # half a task's name says nothing
                return box
            label = span.peer or f"{label[: room - 1]}…"
        size = 10 if span.kind == CALL else 11
        return box + svg_text(
            left + 3, top + height / 2 + 3.6, label, f'font-size="{size}" fill="{_LABEL_COLOURS[span.kind]}"'
        )


def _step_area(levels: np.ndarray, colour: str) -> str:
    if not levels.any():
        return ""
    steps = "".join(f"V{level}h{len(list(run))}" for level, run in itertools.groupby(levels.tolist()))
    return f'<path d="M0 0{steps}V0z" fill="{colour}"/>'


def _name(task: str, flag: str | None, top: int) -> str:
    y = top + (10 if flag else _WORK_HEIGHT / 2 + 4)
    swatch = f'<rect x="2" y="{y - 9:g}" width="9" height="9" rx="2" fill="{colour_of(task)}"/>'
    warning = svg_text(16, y + 13, flag, 'font-size="11" fill="#e0464b"') if flag else ""
    return swatch + svg_text(16, y, task, 'font-weight="bold"') + warning


def _tip(span: Span) -> str:
    details = [span.op] if span.kind == WAITING and span.op != "_Recv" else []
    details += [span.name] if span.name != span.op else []
    times = f"{span.kind} on {span.task}: {duration_text(span.seconds)}, from {duration_text(span.start)}"
    if span.nbytes:
        details.append(f"{'about ' * span.is_estimate}{size_text(span.nbytes)}{' sent' * span.in_collective}")
    return "\n".join([span.label, *details, times])

"""A whole profile as SVG, for where static/timeline.js can't draw it. Its size does not depend on how many ops ran."""

import itertools
import math

import numpy as np

from .._profile.result import Profile
from .._profile.spans import CALL, COMPUTE, KINDS, TRANSFER, WAITING, Span, Track
from .markup import colour_of, gridline, round_step, svg, svg_text
from .pictures import text_width

# They differ in lightness too, for readers who can't tell the hues apart.
COLOURS = {COMPUTE: "#1d8a6b", TRANSFER: "#8f7ff0", WAITING: "#f2c06b", CALL: "#8a94a0"}
LABEL_COLOURS = {COMPUTE: "#fff", TRANSFER: "#14102e", WAITING: "#3a2800", CALL: "#000"}
_AXIS_HEIGHT, _CALLS_HEIGHT, _WORK_HEIGHT, _GAP, _RIGHT_MARGIN = 22, 13, 24, 9, 8
_WIDTH, _KEY_HEIGHT, _NARROWEST_BOX = 860, 18, 12
_LETTER_WIDTH = 6.8  # pixels, roughly


class TimelineChart:
    """The chart of a profile, with a row for each task."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self.left = round(28 + max(text_width(task, 12, bold=True) for task in profile.tasks))
        self.right = _WIDTH - _RIGHT_MARGIN
        self._scale = (self.right - self.left) / profile.seconds

    def draw(self) -> str:
        rows, top = [], _AXIS_HEIGHT
        flagged = flags_by_task(self._profile)
        for task, tracks in self._profile._tracks.items():
            if tracks.calls.spans:
                rows.append(self._track(tracks.calls, (CALL,), top, _CALLS_HEIGHT - 1))
                top += _CALLS_HEIGHT
            rows.append(f'<path d="M{self.left} {top}H{self.right}v{_WORK_HEIGHT}H{self.left}z" opacity=".07"/>')
            rows.append(self._track(tracks.work, KINDS, top, _WORK_HEIGHT))
            rows.append(_name(task, flagged.get(task), top))
            top += _WORK_HEIGHT + _GAP
        body = self._axis(top - _GAP) + "".join(rows) + self._key(top + 10)
        return svg(_WIDTH, top + _KEY_HEIGHT, body, "Timeline of the profile")

    def _key(self, y: float) -> str:
        entries = [*((f'fill="{COLOURS[kind]}"', kind) for kind in KINDS), ('opacity=".15"', "Python or idle")]
        return "".join(
            f'<rect x="{x}" y="{y - 9}" width="10" height="10" {style}/>{svg_text(x + 15, y, words)}'
            for x, (style, words) in zip(itertools.count(self.left, 90), entries)
        )

    def _x(self, time: float) -> float:
        return self.left + time * self._scale

    def _axis(self, bottom: int) -> str:
        step = round_step(100 / self._scale)
        unit, per_second = ("s", 1) if self._profile.seconds >= 1 else ("ms", 1000)
        decimals = max(0, -math.floor(math.log10(step * per_second) + 1e-9))
        marks = []
        for count in range(math.floor(self._profile.seconds / step) + 1):
            x, label = self._x(count * step), f"{count * step * per_second:.{decimals}f} {unit}"
            marks.append(gridline(x, 5, x, bottom))
            if x + 4 + len(label) * _LETTER_WIDTH < _WIDTH:
                marks.append(svg_text(x + 4, 14, label, 'font-size="11" opacity=".8"'))
        return "".join(marks)

    def _track(self, track: Track, kinds: tuple[str, ...], top: int, height: int) -> str:
        """Draws columns of each kind's share of the time, and over them a box for each span that is wide enough."""
        pixels = self.right - self.left
        columns = pixels // 3
        edges = np.linspace(0, self._profile.seconds, columns + 1)
        shares = [track.seconds_between(kind, edges) / (edges[1] - edges[0]) for kind in kinds]
        levels = np.ceil(np.cumsum(shares, axis=0) * height - 0.05).clip(0, height).astype(int)
        stacks = [_step_area(levels[i], COLOURS[kinds[i]]) for i in reversed(range(len(kinds)))]
        place = f"translate({self.left} {top + height}) scale({pixels / columns:.5f} -1)"
        visible = track.visible(0, self._profile.seconds, _NARROWEST_BOX / self._scale)
        boxes = [self._box(span, self._x(start), self._x(end), top, height) for span, start, end in visible]
        return f'<g transform="{place}">{"".join(stacks)}</g>{"".join(boxes)}'

    def _box(self, span: Span, left: float, right: float, top: int, height: int) -> str:
        box = (
            f'<rect x="{left:.1f}" y="{top}" width="{right - left:.1f}" height="{height}" fill="{COLOURS[span.kind]}" '
            'stroke="#000" stroke-opacity=".3" stroke-width=".5"/>'
        )
        room = int((right - left - 6) / _LETTER_WIDTH)
        label = span.label
        if len(label) > room:
            if room < 5 or (span.peer and len(span.peer) > room):  # half a task's name says nothing
                return box
            label = span.peer or f"{label[: room - 1]}…"
        size = 10 if span.kind == CALL else 11
        return box + svg_text(
            left + 3, top + height / 2 + 3.6, label, f'font-size="{size}" fill="{LABEL_COLOURS[span.kind]}"'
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


def flags_by_task(profile: Profile) -> dict[str, str]:
    """By task, the kind of its first finding."""
    return {finding.task: finding.kind for finding in reversed(profile.findings)}

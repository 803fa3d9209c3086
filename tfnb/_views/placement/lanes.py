"""The picture: a lane for each task, and arrows between lanes, in the order of the lines that caused them."""

import math
from collections import Counter
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

from ..._placement.entries import Certainty, Transfer, total_bytes
from ..._placement.report import PlacementReport, headline
from ..._placement.text import bytes_text, lines_text, payload_text
from ..._util import plural, size_text
from ..markup import colour_of
from ..pictures import fitted, text_width
from .ids import ElementIds, opens, pickable

_BUSY_WIDTH, _IDLE_WIDTH, _GAP = 220, 104, 8
_HEAD_HEIGHT, _LINE_HEIGHT, _ARROW_HEIGHT = 28, 17, 40
_MOST_LISTED = 4
_MOST_WITH_IDLE = 6
_FONT_SIZE = 12
_THICKEST = 13
_WARNING = "#d98a00"


class _Entry(NamedTuple):
    """A line at the head of a lane."""

    mark: str
    name: str
    figure: str = ""
    table: str = ""  # that it opens, if it stands for several


@dataclass
class _Lane:
    """A task's column in the picture, headed by its variables and ops."""

    task: str
    left: int
    entries: list[_Entry]
    is_idle: bool

    @property
    def width(self) -> int:
        return _IDLE_WIDTH if self.is_idle else _BUSY_WIDTH

    @property
    def middle(self) -> int:
        return self.left + self.width // 2


def picture(report: PlacementReport, arrows: list[list[Transfer]], ids: ElementIds | None) -> str:
    """Draws the picture as SVG. With no `ids`, it stands alone as an image."""
    lanes = _lanes(report, arrows)
    width = max(lane.left + lane.width for lane in lanes.values()) + 1
    top = _HEAD_HEIGHT + _LINE_HEIGHT * max(1, *(len(lane.entries) for lane in lanes.values())) + 14
    height = top + _ARROW_HEIGHT * len(arrows) + (8 if arrows else 0)
    heaviest = max([1, *map(total_bytes, arrows)])
    parts = [_lane(lane, top, height, ids) for lane in lanes.values()]
    for row, group in enumerate(arrows):
        parts.append(_arrow(report, group, lanes, top + _ARROW_HEIGHT * row, heaviest, width, ids))
    size = f'style="max-width:{width}px;min-width:{width * 3 // 4}px"' if ids else f'width="{width}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height + 1}" {size} '
        f'role="group" aria-label="{escape(headline(report))}" font-family="system-ui,sans-serif" font-size="12" '
        f'fill="currentColor">{"".join(parts)}</svg>'
    )


def _lanes(report: PlacementReport, arrows: list[list[Transfer]]) -> dict[str, _Lane]:
    ends = {end for group in arrows for end in (group[0].source, group[0].destination)}
    lanes, left = {}, 1
    for task in report.tasks:
        entries = [*_variables(report, task), *_ops(report, task)]
        if entries or task in ends or task == report.home or len(report.tasks) <= _MOST_WITH_IDLE:
            lanes[task] = _Lane(task, left, entries, is_idle=not entries and task not in ends)
            left += lanes[task].width + _GAP
    return lanes


def _variables(report: PlacementReport, task: str) -> list[_Entry]:
    variables = sorted((v for v in report.variables if v.task == task), key=lambda v: -(v.nbytes or 0))
    shown = variables if len(variables) <= _MOST_LISTED else variables[: _MOST_LISTED - 1]
    entries = [_Entry("◆", v.name, "" if v.nbytes is None else size_text(v.nbytes)) for v in shown]
    if rest := variables[len(shown) :]:
        size = size_text(sum(v.nbytes or 0 for v in rest))
        entries.append(_Entry("◆", f"{len(rest):,} more variables", size, "variables"))
    return entries


def _ops(report: PlacementReport, task: str) -> list[_Entry]:
    runs: Counter[str] = Counter()
    uncounted = set()
    for op in report.ops:
        if op.task == task:
            runs[op.type] += op.count
            uncounted |= set() if op.certainty is Certainty.EXACT else {op.type}
    # The ops that do a model's work come before the many small ones around them.
    types = sorted(runs, key=lambda kind: ("MatMul" not in kind and "Conv" not in kind, -runs[kind], kind))
    shown = types if len(types) <= _MOST_LISTED else types[: _MOST_LISTED - 1]
    entries = [
        _Entry("▸", kind, f"{runs[kind]:,} runs" if runs[kind] > 1 and kind not in uncounted else "") for kind in shown
    ]
    if rest := types[len(shown) :]:
        entries.append(_Entry("▸", f"{len(rest):,} more kinds of op", table="ops"))
    return entries


def _lane(lane: _Lane, top: int, height: int, ids: ElementIds | None) -> str:
    colour, left, right = colour_of(lane.task), lane.left, lane.left + lane.width
    outline = 'stroke-dasharray="3 3" fill="none"' if lane.is_idle else f'fill="{colour}" fill-opacity=".08"'
    box = f'x="{left}" y="1" width="{lane.width}" rx="6"'
    title = escape(fitted(lane.task, lane.width - 28, 13, bold=True, keep_end=True))
    parts = [
        "" if lane.is_idle else f'<rect {box} height="{height - 1}" fill="{colour}" fill-opacity=".07"/>',
        f'<rect class="tfnb-halo" {box} height="{top - 3}" {outline} stroke="{colour}" stroke-opacity=".6"/>',
        f'<rect x="{left + 10}" y="11" width="10" height="10" rx="2" fill="{colour}"/>',
        f'<text x="{left + 26}" y="20.5" font-size="13" font-weight="600">{title}</text>',
    ]
    for row, (mark, name, figure, table) in enumerate(
        lane.entries or [_Entry("", "idle" if lane.is_idle else "ran no op")]
    ):
        y = _HEAD_HEIGHT + 12 + row * _LINE_HEIGHT
        room = lane.width - 44 - text_width(figure, _FONT_SIZE)
        words = escape(fitted(name, room, _FONT_SIZE, keep_end=mark == "◆" and not table))
        style = opens(table, ids.lane(lane.task)) if ids and table else "" if mark else 'opacity=".6"'
        parts.append(f'<text x="{left + 15}" y="{y}" text-anchor="middle" fill="{colour}">{mark}</text>')
        parts.append(f'<text x="{left + 26}" y="{y}" {style}>{words}</text>')
        parts.append(
            f'<text x="{right - 10}" y="{y}" text-anchor="end" opacity=".65">{figure}</text>' if figure else ""
        )
    return f"<g {pickable(ids.lane(lane.task)) if ids else ''}>{''.join(parts)}</g>"


def _arrow(
    report: PlacementReport,
    group: list[Transfer],
    lanes: dict[str, _Lane],
    top: int,
    heaviest: int,
    width: int,
    ids: ElementIds | None,
) -> str:
    source, destination = group[0].source, group[0].destination
    start, end, y = lanes[source].middle, lanes[destination].middle, top + 28
    colour, direction = colour_of(source), 1 if end > start else -1
    # Against at least 10 kB, so that a few bytes look like a few bytes even when they are the most.
    thickness = round(1.25 + (_THICKEST - 1.25) * math.sqrt(total_bytes(group) / max(heaviest, 10_000)), 1)
    neck, flare = end - direction * round(8 + thickness / 2), round(thickness / 2 + 4, 1)
    dashes = ' stroke-dasharray="6 3"' if any(transfer.nbytes is None for transfer in group) else ""
    carried = set(group)
    flags = "".join(
        f"▲{number} " for number, finding in enumerate(report.findings, 1) if not carried.isdisjoint(finding.transfers)
    )
    size, payload, where = bytes_text(group), payload_text(group), lines_text(group)
    middle = (start + end) // 2
    room = min(2 * min(middle, width - middle), abs(end - start) + _BUSY_WIDTH) - 16
    tail = f" · {where}" if where else ""
    left = room - text_width(f"{flags}{size} ", _FONT_SIZE, bold=True)
    tail = fitted(tail, max(left / 2, left - text_width(payload, _FONT_SIZE)), _FONT_SIZE)
    words = fitted(payload, left - text_width(tail, _FONT_SIZE), _FONT_SIZE)
    is_cut = words != payload or len({transfer.what for transfer in group}) > 2
    more = opens("transfers", ids.arrows[group[0]]) if ids and is_cut else ""
    label = (
        f'<tspan fill="{_WARNING}" font-weight="700">{flags}</tspan><tspan font-weight="700">{escape(size)}</tspan> '
        f'<tspan {more}>{escape(words)}</tspan><tspan fill-opacity=".65">{escape(tail)}</tspan>'
    )
    attributes = title = ""
    if ids:
        attributes = pickable(ids.arrows[group[0]], ids.lines(transfer.site for transfer in group))
        exact = f" ({plural(total_bytes(group), 'byte')})" if total_bytes(group) else ""
        title = f"<title>{escape(f'{source} → {destination}: {size}{exact}, {payload}')}</title>"
    return (
        f'<g class="tfnb-arrow" {attributes}>{title}<rect class="tfnb-halo" x="{middle - room // 2}" y="{top + 1}" '
        f'width="{room}" height="{_ARROW_HEIGHT - 1}" rx="5" fill="transparent"/>'
        f'<circle cx="{start}" cy="{y}" r="{max(3, thickness / 2)}" fill="{colour}"/>'
        f'<path d="M{start} {y}H{neck + direction}" stroke="{colour}" stroke-width="{thickness}"{dashes}/>'
        f'<path d="M{end} {y}L{neck} {y - flare:g}v{2 * flare:g}z" fill="{colour}"/>'
        f'<text x="{middle}" y="{top + 16}" text-anchor="middle">{label}</text></g>'
    )

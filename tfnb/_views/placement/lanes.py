"""The picture: a lane for each task, and arrows between lanes, in the order of the lines that caused them."""

import math
from collections import Counter
from dataclasses import dataclass
from html import escape

from ..._placement.entries import Certainty, Transfer, total_bytes
from ..._placement.report import PlacementReport, headline
from ..._placement.text import bytes_text, lines_text, payload_text
from ..._util import plural, size_text
from ..markup import colour_of
from .ids import ElementIds, pickable

_BUSY_WIDTH, _IDLE_WIDTH, _GAP = 220, 104, 8
_HEAD_HEIGHT, _LINE_HEIGHT, _ARROW_HEIGHT = 28, 17, 40
_MOST_LISTED = 4
_MOST_WITH_IDLE = 6
_CHAR_WIDTH = 7  # pixels at 12px, on the wide side
_THICKEST = 13
_WARNING = "#d98a00"


@dataclass
class _Lane:
    """A task's column in the picture, headed by its variables and ops."""

    task: str
    left: int
    entries: list[tuple[str, str, str]]  # a mark, a name and a figure
    is_idle: bool

    @property
    def width(self) -> int:
        return _IDLE_WIDTH if self.is_idle else _BUSY_WIDTH

    @property
    def middle(self) -> int:
        return self.left + self.width // 2


def picture(report: PlacementReport, arrows: list[list[Transfer]], ids: ElementIds | None) -> str:
    """Draws the picture as SVG. With no `ids`, it stands alone as an image, on a background of its own."""
    lanes = _lanes(report, arrows)
    width = max(lane.left + lane.width for lane in lanes.values()) + 1
    top = _HEAD_HEIGHT + _LINE_HEIGHT * max(1, *(len(lane.entries) for lane in lanes.values())) + 14
    height = top + _ARROW_HEIGHT * len(arrows) + (8 if arrows else 0)
    heaviest = max([1, *map(total_bytes, arrows)])
    parts = [_lane(lane, top, height, ids) for lane in lanes.values()]
    for row, group in enumerate(arrows):
        parts.append(_arrow(report, group, lanes, top + _ARROW_HEIGHT * row, heaviest, width, ids))
    style = f"max-width:{width}px;min-width:{width * 3 // 4}px" if ids else "background:#fff;color:#222"
    size = "" if ids else f' width="{width}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height + 1}"{size} style="{style}" '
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


def _variables(report: PlacementReport, task: str) -> list[tuple[str, str, str]]:
    variables = sorted((v for v in report.variables if v.task == task), key=lambda v: -(v.nbytes or 0))
    shown = variables if len(variables) <= _MOST_LISTED else variables[: _MOST_LISTED - 1]
    entries = [("◆", v.name, "" if v.nbytes is None else size_text(v.nbytes)) for v in shown]
    if rest := variables[len(shown) :]:
        entries.append(("◆", f"{len(rest):,} more variables", size_text(sum(v.nbytes or 0 for v in rest))))
    return entries


def _ops(report: PlacementReport, task: str) -> list[tuple[str, str, str]]:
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
        ("▸", kind, f"{runs[kind]:,} runs" if runs[kind] > 1 and kind not in uncounted else "") for kind in shown
    ]
    if rest := types[len(shown) :]:
        entries.append(("▸", f"{len(rest):,} more kinds of op", ""))
    return entries


def _lane(lane: _Lane, top: int, height: int, ids: ElementIds | None) -> str:
    colour, left, right = colour_of(lane.task), lane.left, lane.left + lane.width
    outline = 'stroke-dasharray="3 3" fill="none"' if lane.is_idle else f'fill="{colour}" fill-opacity=".08"'
    box = f'x="{left}" y="1" width="{lane.width}" rx="6"'
    parts = [
        "" if lane.is_idle else f'<rect {box} height="{height - 1}" fill="{colour}" fill-opacity=".07"/>',
        f'<rect class="tfnb-halo" {box} height="{top - 3}" {outline} stroke="{colour}" stroke-opacity=".6"/>',
        f'<rect x="{left + 10}" y="11" width="10" height="10" rx="2" fill="{colour}"/>',
        f'<text x="{left + 26}" y="20.5" font-size="13" font-weight="600">{_fit(lane.task, lane.width - 28)}</text>',
    ]
    for row, (mark, name, figure) in enumerate(lane.entries or [("", "idle" if lane.is_idle else "ran no op", "")]):
        y = _HEAD_HEIGHT + 12 + row * _LINE_HEIGHT
        room = lane.width - 52 - len(figure) * _CHAR_WIDTH
        faint = "" if mark else ' opacity=".6"'
        parts.append(f'<text x="{left + 15}" y="{y}" text-anchor="middle" fill="{colour}">{mark}</text>')
        parts.append(f'<text x="{left + 26}" y="{y}"{faint}>{_fit(name, room, keep_end=mark == "◆")}</text>')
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
    label = (
        f'<tspan fill="{_WARNING}" font-weight="700">{flags}</tspan><tspan font-weight="700">{escape(size)}</tspan> '
        f'{_fit(payload, room - len(flags + size + tail) * _CHAR_WIDTH)}<tspan opacity=".65">{escape(tail)}</tspan>'
    )
    attributes = title = ""
    if ids:
        related = ids.related_to(
            (transfer.site for transfer in group), (op for transfer in group for op in transfer.ops)
        )
        attributes = pickable(ids.arrows[group[0]], related)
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


def _fit(text: str, pixels: float, keep_end: bool = False) -> str:
    most = max(4, int(pixels / _CHAR_WIDTH))
    if len(text) > most:
        text = f"…{text[1 - most :]}" if keep_end else f"{text[: most - 1]}…"
    return escape(text)

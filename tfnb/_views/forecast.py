"""The view of a forecast: throughput against workers, and the bottleneck at each size. It needs no widget."""

import itertools
import math
from html import escape

from .._forecast.result import Estimate, Forecast, headline, strategy_text, table_of
from .._util import group_by
from .cell_outputs import Output
from .markup import gridline, prose, round_step, svg, svg_text
from .saved import saved_view

_WIDTH, _HEIGHT = 620, 290
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 110, 24, 38
_MOST_POINTS = 200
_LABEL_HEIGHT = 14
_ALL_REDUCE_COLOUR = "#3b82e6"
_SERVER_COLOURS = ("#e8801a", "#d9577f", "#14a38b", "#8b6be8", "#b5653b", "#5aa028", "#c2a000", "#5f8fa8", "#c253c9")


def forecast_view(forecast: Forecast) -> list[Output]:
    picture = _Chart(forecast).draw()
    notes = "".join(f'<div class="tfnb-margin">{prose(note)}</div>' for note in forecast.notes)
    assumptions = "".join(f"<li>{escape(line)}</li>" for line in forecast.assumptions)
    body = (
        f'<div class="tfnb-measured tfnb-forecast"><div class="tfnb-heading"><b>Forecast</b> <i>an estimate</i> '
        f'<span>{escape(headline(forecast))}</span></div><div class="tfnb-pair"><div class="tfnb-chart">{picture}</div>'
        f"{_table(forecast)}</div>{notes}"
        f'<div class="tfnb-note tfnb-margin">It assumes:<ul>{assumptions}</ul></div></div>'
    )
    return saved_view(body, repr(forecast), "measure", picture=picture)


def _colours(forecast: Forecast) -> dict[int, str]:
    servers = filter(None, forecast.worthwhile_workers)
    return {**dict(zip(servers, _SERVER_COLOURS, strict=False)), 0: _ALL_REDUCE_COLOUR}


def _table(forecast: Forecast) -> str:
    _, *rows = table_of(forecast)
    head = "".join(
        f'<th colspan="2"><span style="color:{colour}" data-scripted>■</span> {strategy_text(servers)}</th>'
        for servers, colour in _colours(forecast).items()
    )
    lines = [
        f'<tr><td class="tfnb-number">{workers}</td>'
        + "".join(f'<td class="tfnb-number">{rate}</td><td class="tfnb-note">{limit}</td>' for rate, limit in cells)
        + "</tr>"
        for (workers, _), *cells in rows
    ]
    return (
        '<div class="tfnb-sums"><div class="tfnb-caption">Batches a second, and the bottleneck</div><table>'
        f"<thead><tr><th>Workers</th>{head}</tr></thead><tbody>{''.join(lines)}</tbody></table></div>"
    )


def _ticks(most: float) -> list[float]:
    """Round figures from 0, the last of which is at least `most`."""
    step = round_step(most / 5)
    return [step * count for count in range(math.ceil(most / step - 1e-9) + 1)]


class _Chart:
    """A line for each strategy, with a ring where more workers stop paying, beside the line of perfect scaling."""

    def __init__(self, forecast: Forecast) -> None:
        self._forecast = forecast
        self._most = max(estimate.workers for estimate in forecast.estimates)
        # One worker alone uses no network. Where that beats every cluster, it would flatten their lines.
        fastest = max(forecast.estimates, key=lambda estimate: estimate.batches_per_second)
        omitted = fastest if (fastest.workers, fastest.ps) == (1, 0) and self._most > 1 else None
        self._estimates = [estimate for estimate in forecast.estimates if estimate is not omitted]
        self._levels = _ticks(1.05 * max(estimate.batches_per_second for estimate in self._estimates))

    def draw(self) -> str:
        colours = _colours(self._forecast)
        curves = group_by(self._estimates, lambda estimate: estimate.ps)
        lines = [self._line(curve, colours[servers]) for servers, curve in curves.items()]
        ends = [(self._y(curve[-1].batches_per_second), servers) for servers, curve in curves.items()]
        labels, lowest = [], _HEIGHT - _BOTTOM + _LABEL_HEIGHT - 4.0
        for y, servers in sorted(ends, reverse=True):  # from the bottom up, so that none covers another
            lowest = min(y, lowest - _LABEL_HEIGHT)
            style = f'fill="{colours[servers]}" font-weight="bold"'
            labels.append(svg_text(_WIDTH - _RIGHT + 8, lowest + 4, strategy_text(servers), style))
        body = "".join([*self._axes(), self._perfect_scaling(), *lines, *labels])
        return svg(_WIDTH, _HEIGHT, body, "Estimated batches a second against the number of workers")

    def _x(self, workers: float) -> float:
        return _LEFT + workers / self._most * (_WIDTH - _LEFT - _RIGHT)

    def _y(self, rate: float) -> float:
        return _HEIGHT - _BOTTOM - rate / self._levels[-1] * (_HEIGHT - _TOP - _BOTTOM)

    def _axes(self) -> list[str]:
        parts = [svg_text(4, 12, "batches a second"), svg_text(self._x(self._most / 2), _HEIGHT - 4, "workers")]
        for level in self._levels:
            y = self._y(level)
            parts += [
                gridline(_LEFT, y, _WIDTH - _RIGHT, y),
                svg_text(_LEFT - 6, y + 4, f"{level:,g}", 'text-anchor="end"'),
            ]
        for count in _ticks(self._most):
            if count <= self._most and count.is_integer():
                parts.append(svg_text(self._x(count), _HEIGHT - _BOTTOM + 16, f"{count:,g}", 'text-anchor="middle"'))
        return parts

    def _perfect_scaling(self) -> str:
        slope = self._forecast._one_worker
        workers = min(self._most, self._levels[-1] / slope)
        x, y = self._x(workers), self._y(workers * slope)
        line = f'<path d="M{_LEFT} {self._y(0):.1f}L{x:.1f} {y:.1f}" stroke="currentColor" stroke-dasharray="5 4"/>'
        return line + svg_text(max(x, _LEFT + 160), y - 8, "perfect scaling", 'text-anchor="end"')

    def _line(self, curve: list[Estimate], colour: str) -> str:
        # The first are all kept, since a curve bends there.
        rest = curve[_MOST_POINTS // 2 :: max(1, len(curve) // _MOST_POINTS)]
        points = list(itertools.chain(curve[: _MOST_POINTS // 2], rest, curve[-1:]))
        path = "L".join(f"{self._x(it.workers):.1f} {self._y(it.batches_per_second):.1f}" for it in points)
        marked = [it for it in curve if it.workers == self._forecast.worthwhile_workers[it.ps]]
        rings = [self._dot(it, f'r="5" fill="none" stroke="{colour}" stroke-width="2"') for it in marked]
        dots = [self._dot(it, f'r="2.5" fill="{colour}"') for it in curve if len(curve) <= 16]
        return f'<path d="M{path}" fill="none" stroke="{colour}" stroke-width="2"/>{"".join([*dots, *rings])}'

    def _dot(self, estimate: Estimate, attributes: str) -> str:
        x, y = self._x(estimate.workers), self._y(estimate.batches_per_second)
        return f'<circle cx="{x:.1f}" cy="{y:.1f}" {attributes}/>'

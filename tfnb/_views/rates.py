"""Transfer rates as a table and a plot."""

import math
from html import escape

from .._bench.measure import HEADINGS, Rates
from .cell_outputs import show
from .markup import gridline, svg, svg_text
from .saved import saved_view

_COLOURS = {"local": "#1d9a76", "distributed": "#8472ec", "fetched": "#e08a1a", "socket": "#8a94a0"}
_WIDTH, _HEIGHT = 470, 250
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 380, 24, 222
_LABEL_HEIGHT = 14


def show_rates(rates: Rates) -> None:
    head = "".join(
        f'<th class="tfnb-number"><span style="color:{_COLOURS[column]}" data-scripted>●</span> {HEADINGS[column]}</th>'
        for column in rates._columns
    )
    body = "".join(
        "<tr>" + "".join(f'<td class="tfnb-number">{cell}</td>' for cell in row) + "</tr>" for row in rates._cells()
    )
    key = f"Local: the vector is on {rates.destination} too. With fetch: the sum also comes to the notebook."
    plot = _plot(rates)
    html = (
        f'<div class="tfnb-measured"><div class="tfnb-heading"><b>{escape(rates._title)}</b></div>'
        f'<div class="tfnb-pair"><div class="tfnb-sums"><table><thead><tr><th class="tfnb-number">size</th>{head}</tr>'
        f"</thead><tbody>{body}</tbody></table></div>{plot}</div>"
        f'<div class="tfnb-note tfnb-margin">{escape(" ".join([key, *rates.notes]))}</div></div>'
    )
    show(*saved_view(html, repr(rates), "measure", picture=plot))


def _plot(rates: Rates) -> str:
    """Draws the rates by size as SVG, with both scales logarithmic."""
    series = {column: [getattr(row, column) for row in rates.rows] for column in rates._columns}
    powers = [math.log10(rate) for values in series.values() for rate in values]
    lowest, highest = math.floor(min(powers)), math.floor(max(powers)) + 1
    sizes = [math.log10(row.megabytes) for row in rates.rows]
    reach = sizes[-1] - sizes[0]
    xs = [_LEFT + 12 + (_RIGHT - _LEFT - 24) * ((size - sizes[0]) / reach if reach else 1) for size in sizes]

    def y_of(power: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * (power - lowest) / (highest - lowest)

    parts = [svg_text(_LEFT - 6, 11, "MB/s", 'text-anchor="end" font-size="11"')]
    for power in range(lowest, highest + 1):
        label = f"{10**power:,}" if power >= 0 else f"{10**power:g}"
        parts += [gridline(_LEFT, y_of(power), _RIGHT, y_of(power))]
        parts += [svg_text(_LEFT - 6, y_of(power) + 4, label, 'text-anchor="end" font-size="11"')]
    labelled = -math.inf
    for x, row in zip(xs, rates.rows, strict=True):
        if x - labelled > 50:
            parts += [svg_text(x, _BOTTOM + 17, f"{row.megabytes:g} MB", 'text-anchor="middle" font-size="11"')]
            labelled = x
    label_y = 0.0
    for column, values in sorted(series.items(), key=lambda item: -item[1][-1]):
        colour, points = _COLOURS[column], [(x, y_of(math.log10(rate))) for x, rate in zip(xs, values, strict=True)]
        dashes = ' stroke-dasharray="5 4"' if column == "socket" else ""
        path = "L".join(f"{x:.1f} {y:.1f}" for x, y in points)
        parts.append(f'<path d="M{path}" fill="none" stroke="{colour}" stroke-width="2"{dashes}/>')
        parts += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="{colour}"/>' for x, y in points]
        label_y = max(points[-1][1] + 4, label_y + _LABEL_HEIGHT)
        parts.append(svg_text(_RIGHT + 2, label_y, HEADINGS[column], f'fill="{colour}" font-weight="bold"'))
    return svg(_WIDTH, max(_HEIGHT, label_y + 4), "".join(parts), "The rates by size")

"""The curves of ``task.log`` and of ``fit``: one plot a name, one line a task."""

import base64
import io
import itertools
import math
import re
import threading
from html import escape
from typing import Any

import numpy as np

from .._cluster.metrics import Curve, MetricStore, extremes, job_and_index
from .._spec.names import NOTEBOOK, abbreviate
from .._util import events, plural
from .axes import Axis, axis_for
from .cell_outputs import Output
from .live import LiveHtml
from .markup import colour_of
from .pictures import SHARPNESS, fitted, text_width
from .repainter import Repainter

_MOST_LIVE_PLOTS = 9
_PLOTS_A_ROW = 3
_POINTS_A_PLOT = 4000
_MOST_TICKS = 6
_PIXELS_AN_INCH = 96
_TEXT_COLOUR = "#7f7f7f"  # on a clear background, this grey reads in light and dark themes
_DASHES = ("solid", (0, (5, 1.5)), (0, (1.5, 1)), (0, (5, 1, 1, 1)))
# In points. Margins come from the measured text: a layout engine would draw everything twice.
_POINTS_AN_INCH = 72
_WIDTHS = (360, 280, 216)  # of a plot with its labels, by how many are in a row
_AXES_HEIGHT, _BELOW_AXES, _LINE_HEIGHT, _GAP = 120, 36, 13, 8
_TITLE_SIZE, _LABEL_SIZE = 9, 8.5
_FONT = {"family": "DejaVu Sans"}  # the one that is measured, whatever the user's style
_LEGEND_HANDLE = 44  # with the spaces around it

# Figures share some of matplotlib's caches.
_drawing = threading.Lock()


class Picture:
    """A PNG of the curves that have been logged so far: of the latest few names, unless `every_plot`."""

    def __init__(self, curves: MetricStore, every_plot: bool = False) -> None:
        by_name = curves.read()
        self.description = f"Curves of {', '.join(by_name)} on {_names(_tasks(by_name))}"
        shown = dict(list(by_name.items())[0 if every_plot else -_MOST_LIVE_PLOTS :])
        self._omitted = len(by_name) - len(shown)
        with _drawing:
            figure = figure_of_values(shown) if _has_single_values(shown) else figure_of(shown)
            png = io.BytesIO()
            figure.savefig(png, format="png", dpi=_PIXELS_AN_INCH * SHARPNESS, transparent=True, bbox_inches=None)
        self._png = base64.b64encode(png.getvalue()).decode()
        self._width, self._height = (round(inches * _PIXELS_AN_INCH) for inches in figure.get_size_inches())

    def html(self) -> str:
        note = f"Not drawn here: {plural(self._omitted, 'earlier name')}. A cell draws all of its own when it ends."
        return (
            f'<img class="tfnb-curves" alt="{escape(self.description)}" width="{self._width}" '
            f'height="{self._height}" src="data:image/png;base64,{self._png}">'
        ) + (f'<div class="tfnb-note">{note}</div>' if self._omitted else "")

    def output(self) -> Output:
        return Output({"image/png": self._png, "text/plain": self.description}, {"image/png": {"width": self._width}})


def live_curves(curves: MetricStore, live: LiveHtml) -> Repainter:
    """A repainter of the curves in `live`. It has a thread of its own, so drawing never holds up a pane's text."""
    drawn = 0

    def paint() -> int:
        nonlocal drawn
        if curves.version == drawn:
            return 0
        drawn = curves.version
        live.picture = html = Picture(curves).html()
        return len(html)

    return Repainter(paint, lambda event: isinstance(event, events.PointsLogged))


def _names(tasks: list[str]) -> str:
    return "the notebook" if tasks == [NOTEBOOK] else abbreviate(tasks)


def _tasks(by_name: dict[str, dict[str, Curve]]) -> list[str]:
    return sorted({task for by_task in by_name.values() for task in by_task}, key=job_and_index)


def _has_single_values(by_name: dict[str, dict[str, Curve]]) -> bool:
    """Whether one task has logged each name once, as in a `fit` of one short epoch."""
    curves = [curve for by_task in by_name.values() for curve in by_task.values()]
    return len(_tasks(by_name)) == 1 and all(len(curve.steps) == 1 for curve in curves)


def figure_of_values(by_name: dict[str, dict[str, Curve]]) -> Any:
    """A line of text for each name. It is a picture too, so that a cell's outputs don't depend on how fast it ran."""
    from matplotlib.figure import Figure

    lines = [
        f"{''.join(_title_lines(name, {}, _WIDTHS[0]))}: {values[0]:.4g} at step {steps[0]:,.15g}, on {_names([task])}"
        for name, by_task in by_name.items()
        for task, (steps, values) in by_task.items()
    ]
    # Hinting widens a long line by a few percent.
    width = 1.05 * max(text_width(line, _TITLE_SIZE) for line in lines) + _GAP
    height = len(lines) * _LINE_HEIGHT + _GAP
    figure: Any = Figure(figsize=(width / _POINTS_AN_INCH, height / _POINTS_AN_INCH))
    for number, line in enumerate(lines, 1):
        style = {"color": _TEXT_COLOUR, "fontsize": _TITLE_SIZE, "parse_math": False}
        figure.text(2 / width, 1 - number * _LINE_HEIGHT / height, line, **_FONT, **style)
    return figure


def figure_of(by_name: dict[str, dict[str, Curve]]) -> Any:
    """A matplotlib figure with a plot for each name, above one legend."""
    # Not pyplot, which would put the figure among the user's own.
    from matplotlib.figure import Figure

    rows = math.ceil(len(by_name) / _PLOTS_A_ROW)
    columns = math.ceil(len(by_name) / rows)  # so four, as from `fit` with validation, are two by two
    plot_width = _WIDTHS[columns - 1]
    titles = {name: _title_lines(name, by_task, plot_width - _GAP) for name, by_task in by_name.items()}
    title_height = max(map(len, titles.values())) * _LINE_HEIGHT + _GAP
    plot_height, width = title_height + _AXES_HEIGHT + _BELOW_AXES, columns * plot_width
    labels = {task: fitted(task, width - 2 * _LEGEND_HANDLE, _TITLE_SIZE, keep_end=True) for task in _tasks(by_name)}
    widest = max(text_width(label, _TITLE_SIZE) for label in labels.values())
    legend_columns = max(1, int((width - _GAP) / (widest + _LEGEND_HANDLE)))
    height = rows * plot_height + math.ceil(len(labels) / legend_columns) * (_LINE_HEIGHT + 1) + _GAP
    figure: Any = Figure(figsize=(width / _POINTS_AN_INCH, height / _POINTS_AN_INCH))
    lines: dict[str, Any] = {}
    for position, (name, by_task) in enumerate(by_name.items()):
        left, top = position % columns * plot_width, height - position // columns * plot_height
        for number, line in enumerate(titles[name], 1):
            style = {"color": _TEXT_COLOUR, "fontsize": _TITLE_SIZE, "fontweight": "bold", "parse_math": False}
            figure.text((left + 2) / width, (top - number * _LINE_HEIGHT) / height, line, **_FONT, **style)
        points = {task: _points(curve, _POINTS_A_PLOT // len(by_task)) for task, curve in by_task.items()}
        x, y, before, after = _fit_axes(np.concatenate(list(points.values())), plot_width)
        bottom = top - title_height - _AXES_HEIGHT
        box = ((left + before) / width, bottom / height, (plot_width - before - after) / width, _AXES_HEIGHT / height)
        axes = figure.add_axes(box)
        _style_axes(axes, x, y)
        lines |= {task: _plot(axes, task, x.scaled(its[:, 0]), y.scaled(its[:, 1])) for task, its in points.items()}
    figure.legend(
        [lines[task] for task in labels],
        labels.values(),
        loc="lower left",
        frameon=False,
        labelcolor=_TEXT_COLOUR,
        prop={**_FONT, "size": _TITLE_SIZE},
        ncols=legend_columns,
        borderaxespad=0,
    )
    return figure


def _title_lines(name: str, by_task: dict[str, Curve], room: float) -> list[str]:
    """The name on one or two lines, broken between words if it can be; then the tasks that have diverged."""
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    lines = [fitted(name, room, _TITLE_SIZE, bold=True)]
    if lines != [name]:
        start = lines[0][:-1]
        start = found[0] if (found := re.match(r".{8,}[_/ .-]", start)) else start
        lines = [start, fitted(name[len(start) :], room, _TITLE_SIZE, bold=True, keep_end=True)]
    if diverged := [task for task, curve in by_task.items() if not np.isfinite(curve.values).all()]:
        lines.append(fitted(f"NaN or inf on {_names(diverged)}", room, _TITLE_SIZE, bold=True))
    return lines


def _points(curve: Curve, most: int) -> Any:
    points = np.stack(curve, 1)
    points = extremes(points, math.ceil(2 * len(points) / most))
    points[~np.isfinite(points)] = np.nan
    restarts = np.flatnonzero(points[1:, 0] < points[:-1, 0]) + 1  # as when a cell fits a second model
    return np.insert(points, restarts, np.nan, axis=0) if len(restarts) * 2 < len(points) else points


def _fit_axes(points: Any, room: float) -> tuple[Axis, Axis, float, float]:
    """Both axes, with as many ticks as fit; and the margins that their labels need on the left and on the right."""

    def widest(axis: Axis) -> float:
        return max((text_width(label, _LABEL_SIZE) for label in axis.ticks.values()), default=0)

    y = axis_for(points[:, 1], _MOST_TICKS)
    for most in range(_MOST_TICKS, 0, -1):
        x = axis_for(points[:, 0], most, counts=True)
        before, after = max(widest(y), widest(x) / 2) + _GAP + 2, widest(x) / 2 + _GAP / 2
        scale = (room - before - after) / (x.high - x.low)
        if all((later - earlier) * scale > widest(x) + _GAP for earlier, later in itertools.pairwise(x.ticks)):
            break
    return x, y, before, after


def _plot(axes: Any, task: str, steps: Any, values: Any) -> Any:
    index = job_and_index(task)[1]
    dashes = _DASHES[(index + index // 8) % len(_DASHES)]  # colours repeat after eight
    marker = "o" if np.isfinite(values).sum() <= 20 else ""
    style = {"color": colour_of(task), "linestyle": dashes, "linewidth": 1.3, "marker": marker, "markersize": 3}
    return axes.plot(steps, values, **style)[0]


def _style_axes(axes: Any, x: Axis, y: Axis) -> None:
    style = {**_FONT, "color": _TEXT_COLOUR, "fontsize": _LABEL_SIZE}
    axes.set_xticks(list(x.ticks), x.ticks.values(), **style)
    axes.set_yticks(list(y.ticks), y.ticks.values(), **style)
    axes.set(xlim=(x.low, x.high), ylim=(y.low, y.high))
    axes.set_xlabel("step", labelpad=2, **style)
    axes.tick_params(color=_TEXT_COLOUR, length=3.5, pad=3.5)
    axes.grid(color=_TEXT_COLOUR, alpha=0.2, linewidth=0.6)
    for side, spine in axes.spines.items():
        spine.set(color=_TEXT_COLOUR, visible=side in ("left", "bottom"))

"""The curves of ``task.log`` and of ``fit``: one plot a name, one line a task."""

import base64
import io
import math
import threading
from html import escape
from typing import Any

import numpy as np

from .._cluster.metrics import Curve, MetricStore, extremes, job_and_index
from .._spec.names import NOTEBOOK, abbreviate
from .._util import events
from .live import LiveHtml, Repainter, show
from .markup import colour_of

_MOST_PLOTS = 9
_PLOTS_A_ROW = 3
_POINTS_A_PLOT = 4000
_LONGEST_LEGEND = 16
_PIXELS_AN_INCH = 96
_SHARPNESS = 2
_TEXT_COLOUR = "#7f7f7f"  # on a clear background, this grey reads in light and dark themes
_DASHES = ("solid", (0, (5, 1.5)), (0, (1.5, 1)), (0, (5, 1, 1, 1)))

# Figures share some of matplotlib's caches.
_drawing = threading.Lock()


class Picture:
    """A PNG of the curves that have been logged so far."""

    def __init__(self, curves: MetricStore) -> None:
        by_name = curves.read()
        tasks = sorted({task for by_task in by_name.values() for task in by_task}, key=job_and_index)
        self.description = f"Curves of {', '.join(by_name)} on {_names(tasks)}"
        with _drawing:
            figure = _figure(by_name, tasks)
            png = io.BytesIO()
            figure.savefig(png, format="png", dpi=_PIXELS_AN_INCH * _SHARPNESS, transparent=True, bbox_inches=None)
        self._png = base64.b64encode(png.getvalue()).decode()
        self._width, self._height = (round(inches * _PIXELS_AN_INCH) for inches in figure.get_size_inches())

    def html(self) -> str:
        return (
            f'<img class="tfnb-curves" alt="{escape(self.description)}" width="{self._width}" '
            f'height="{self._height}" src="data:image/png;base64,{self._png}">'
        )

    def show(self) -> None:
        show({"image/png": self._png, "text/plain": self.description}, {"image/png": {"width": self._width}})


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


def _figure(by_name: dict[str, dict[str, Curve]], tasks: list[str]) -> Any:
    # Not pyplot, which would put the figure among the user's own.
    from matplotlib.figure import Figure

    names = list(by_name)[-_MOST_PLOTS:]
    columns, rows = min(len(names), _PLOTS_A_ROW), math.ceil(len(names) / _PLOTS_A_ROW)
    listed = [task for task in tasks if any(task in by_name[name] for name in names)]
    omitted = [(len(listed) - _LONGEST_LEGEND, "tasks"), (len(by_name) - len(names), "plots")]
    listed = listed[:_LONGEST_LEGEND]
    legend_columns = math.ceil(len(listed) / 8)
    # Margins in inches, by hand: a layout engine would draw everything twice.
    width, height, legend_width = min(9.0, 3.0 + 2.8 * columns), 2.4 * rows, 1.35 * legend_columns
    figure = Figure(figsize=(width, height))
    figure.subplots_adjust(0.7 / width, 0.45 / height, 1 - legend_width / width, 1 - 0.27 / height, 0.3, 0.45)
    lines = {}
    for position, name in enumerate(names):
        axes = figure.add_subplot(rows, columns, position + 1)
        for task, curve in by_name[name].items():
            lines[task] = _plot(axes, task, curve, _POINTS_A_PLOT // len(by_name[name]))
        diverged = [task for task, curve in by_name[name].items() if not np.isfinite(curve.values).all()]
        _style_axes(axes, name + (f" (NaN or inf on {_names(diverged)})" if diverged else ""))
    note = "\n".join(f"and {count} more {what}" for count, what in omitted if count > 0)
    legend = figure.legend(
        [lines[task] for task in listed],
        listed,
        title=note or None,
        loc="upper right",
        frameon=False,
        labelcolor=_TEXT_COLOUR,
        fontsize=9,
        ncols=legend_columns,
    )
    legend.get_title().set(color=_TEXT_COLOUR, fontsize=9)
    return figure


def _plot(axes: Any, task: str, curve: Curve, most: int) -> Any:
    points = np.stack(curve, 1)
    points = extremes(points, math.ceil(2 * len(points) / most))
    restarts = np.flatnonzero(np.diff(points[:, 0]) < 0) + 1  # as when a cell fits a second model
    points = np.insert(points, restarts, np.nan, axis=0) if len(restarts) * 2 < len(points) else points
    index = job_and_index(task)[1]
    dashes = _DASHES[(index + index // 8) % len(_DASHES)]  # colours repeat after eight
    marker = "o" if len(points) <= 20 else ""
    return axes.plot(*points.T, color=colour_of(task), linestyle=dashes, linewidth=1.3, marker=marker, markersize=3)[0]


def _style_axes(axes: Any, title: str) -> None:
    axes.set_title(title, color=_TEXT_COLOUR, fontsize=10, fontweight="bold", loc="left", parse_math=False)
    axes.set_xlabel("step", color=_TEXT_COLOUR, fontsize=9)
    axes.tick_params(colors=_TEXT_COLOUR, labelsize=8.5)
    axes.locator_params(nbins=5)
    axes.grid(color=_TEXT_COLOUR, alpha=0.2, linewidth=0.6)
    for side, spine in axes.spines.items():
        spine.set(color=_TEXT_COLOUR, visible=side in ("left", "bottom"))

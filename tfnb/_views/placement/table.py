"""The table of ops. A long one is folded by name scope, with like ops of a scope and line in one row."""

import itertools
from collections import Counter
from html import escape

from ..._placement.entries import Certainty, Op, Reason
from ..._placement.report import PlacementReport
from ..._placement.text import device_text, location_text
from ..._util import group_by, plural
from ..markup import task_label
from .ids import ElementIds, pickable

_MOST_UNFOLDED = 60
_MOST_SCOPES = 25
_MOST_ROWS = 500
_SMALLEST_SCOPE = 8
_RUNS = {Certainty.EXACT: "{:,}", Certainty.AT_MOST: "{:,} at most", Certainty.EACH_ITERATION: "{:,} an iteration"}
_HEADINGS = ("Op", "Name", "Line", "Asked for", "Ran on", "Runs")


def table_html(report: PlacementReport, ids: ElementIds) -> str:
    if not report.ops:
        return ""
    numbers = itertools.count()

    def row(ops: list[Op]) -> str:
        ids.rows |= dict.fromkeys(ops, f"o{next(numbers)}")
        return _row(ops, report.home, ids)

    if len(report.ops) <= _MOST_UNFOLDED:
        bodies = [f"<tbody>{''.join(row([op]) for op in report.ops)}</tbody>"]
    else:
        scopes, bodies = _scopes(report.ops), []
        for scope, ops in scopes.items():
            groups = group_by(ops, lambda op: (op.type, op.requested, op.device, op.site, op.certainty)).values()
            alike = sorted(groups, key=lambda group: (not _is_misplaced(group[0]), -len(group)))
            shown = alike[: _MOST_ROWS // len(scopes)]
            rest = sum(map(len, alike[len(shown) :]))
            more = f'<tr><td colspan="6" class="tfnb-note">and {rest:,} more in report.ops</td></tr>' if rest else ""
            folded = ' class="tfnb-folded"' if len(scopes) > 1 else ""
            bodies.append(f"<tbody{folded}>{_scope_row(scope, ops)}{''.join(map(row, shown))}{more}</tbody>")
    head = "".join(f'<th tabindex="0" data-sort>{heading}</th>' for heading in _HEADINGS)
    return (
        f'<details class="tfnb-ops"><summary>{_tally(report.ops)}</summary>'
        '<input type="search" placeholder="Filter by op, name or task" aria-label="Filter the ops">'
        f"<div><table><thead><tr>{head}</tr></thead>{''.join(bodies)}</table></div></details>"
    )


def _is_misplaced(op: Op) -> bool:
    return op.reason not in (None, Reason.WITH_VARIABLE)


def _scopes(ops: list[Op]) -> dict[str, list[Op]]:
    """Groups ops by their deepest name scope of some size: the smallest size that makes a short list."""
    paths = [list(itertools.accumulate(op.name.split("/")[:-1], lambda outer, inner: f"{outer}/{inner}")) for op in ops]
    sizes = Counter(scope for path in paths for scope in path)
    least = max(_SMALLEST_SCOPE, len(ops) // 400)
    while True:
        scopes: dict[str, list[Op]] = {}
        for op, path in zip(ops, paths, strict=True):
            scope = next((scope for scope in reversed(path) if sizes[scope] >= least), "(top level)")
            scopes.setdefault(scope, []).append(op)
        if len(scopes) <= _MOST_SCOPES:
            return scopes
        least *= 2


def _tally(ops: list[Op]) -> str:
    moved = sum(map(_is_misplaced, ops))
    return plural(len(ops), "op") + (f", {moved:,} not where asked" if moved else "")


def _scope_row(scope: str, ops: list[Op]) -> str:
    tasks = " ".join(map(task_label, sorted({op.task for op in ops})))
    return (
        f'<tr class="tfnb-scope" tabindex="0"><td colspan="4">{escape(scope)} '
        f'<span class="tfnb-note">{_tally(ops)}</span></td><td colspan="2">{tasks}</td></tr>'
    )


def _row(ops: list[Op], home: str, ids: ElementIds) -> str:
    op = ops[0]
    name = escape(op.name) + (f' <span class="tfnb-note">and {len(ops) - 1:,} more</span>' if len(ops) > 1 else "")
    definition = op.site.definition
    line = f"{op.line or ''}{f' → {definition.line}' if definition else ''}"
    why = f' <span class="{"tfnb-moved" if _is_misplaced(op) else "tfnb-note"}">{op.reason}</span>' if op.reason else ""
    runs = _RUNS[op.certainty].format(sum(op.count for op in ops))
    return (
        f"<tr {pickable(ids.rows[op], {ids.lane(op.task), *ids.related_to([op.site])})}>"
        f'<td>{escape(op.type)}</td><td>{name}</td><td title="{escape(location_text(op.site))}">{line}</td>'
        f"<td>{escape(device_text(op.requested, home)) if op.requested else 'any'}</td>"
        f"<td>{task_label(op.task, device_text(op.device, home))}{why}</td><td>{runs}</td></tr>"
    )

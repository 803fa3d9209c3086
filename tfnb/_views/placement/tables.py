"""The tables of ops, transfers and variables. static/table.js draws them, so that it can filter and sort every row."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any, NamedTuple

from ..._placement.entries import Certainty, Op, Reason, SourceLocation, Transfer
from ..._placement.report import PlacementReport
from ..._placement.text import bytes_text, device_text, location_text
from ..._util import plural, size_text
from ..markup import task_label
from .ids import ElementIds

_MOST_UNFOLDED = 60
_MOST_SCOPES = 25
_SMALLEST_SCOPE = 8
_MOST_EXCERPTED = 12
_RUNS = {Certainty.EXACT: "{:,}", Certainty.AT_MOST: "{:,} at most", Certainty.EACH_ITERATION: "{:,} an iteration"}

_Cell = tuple[str, str | float]  # HTML, and the value to sort by; to filter by too, if it is text


class _Row(NamedTuple):
    """A row of a table."""

    cells: Sequence[_Cell]
    links: set[str]
    scope: str = ""  # under which it is folded
    task: str = ""  # that its scope's row names
    is_misplaced: bool = False


@dataclass
class Table:
    """A table that is closed until it is asked for."""

    name: str  # what its rows are, in the plural
    summary: str
    columns: dict[str, str]  # by heading, the class of its cells
    rows: list[_Row]
    excerpted: int  # how many rows a page with no script gets
    sorted_by: int | None = None  # the column that falls from the first row to the last

    def frame(self) -> str:
        summary = f"<summary>{self.summary}</summary>"
        return f'<details class="tfnb-table tfnb-{self.name}" data-table="{self.name}">{summary}</details>'

    def excerpt(self) -> str:
        shown = self.rows[: self.excerpted]
        if not shown:
            return ""
        head = "".join(f"<th>{heading}</th>" for heading in self.columns)
        body = "".join(f"<tr>{''.join(f'<td>{html}</td>' for html, _ in row.cells)}</tr>" for row in shown)
        cut = f": the first {len(shown)}" if len(shown) < len(self.rows) else ""
        return f"<div><b>{self.summary}</b>{cut}<table><tr>{head}</tr>{body}</table></div>"

    def data(self) -> dict[str, Any]:
        """Rows have their cells by number, since most cells come many times."""
        numbers: dict[_Cell, int] = {}
        rows = [
            [[numbers.setdefault(cell, len(numbers)) for cell in cells], sorted(links), *rest]
            for cells, links, *rest in self.rows
        ]
        labels = {task: task_label(task) for task in sorted({row.task for row in self.rows if row.scope})}
        columns = list(self.columns.items())
        return {"columns": columns, "cells": list(numbers), "rows": rows, "labels": labels, "sortedBy": self.sorted_by}


def tables_of(report: PlacementReport, ids: ElementIds) -> list[Table]:
    return [table for table in (_ops(report, ids), _transfers(report, ids), _variables(report, ids)) if table.rows]


def _text(text: str) -> _Cell:
    return escape(text), text


def _task(task: str) -> _Cell:
    return task_label(task), task


def _line(location: SourceLocation) -> _Cell:
    there = location.definition.line if location.definition else 0
    words = f"{location.line or ''}{f' → {there}' if there else ''}"
    return f'<span title="{escape(location_text(location))}">{words}</span>', (location.line or 0) + there / 1e6


def _ops(report: PlacementReport, ids: ElementIds) -> Table:
    def row(op: Op, scope: str) -> _Row:
        device = device_text(op.device, report.home)
        why = op.reason and f' <span class="{"tfnb-moved" if _is_misplaced(op) else "tfnb-note"}">{op.reason}</span>'
        cells = (
            _text(op.type),
            _text(op.name),
            _line(op.site),
            _text(device_text(op.requested, report.home) if op.requested else "any"),
            (task_label(op.task, device) + (why or ""), f"{device} {op.reason or ''}"),
            (_RUNS[op.certainty].format(op.count), op.count),
        )
        return _Row(cells, {ids.lane(op.task), *ids.of_row(op)}, scope, op.task, _is_misplaced(op))

    ops, moved = report.ops, sum(map(_is_misplaced, report.ops))
    rows = list(map(row, ops, _scopes(ops) if len(ops) > _MOST_UNFOLDED else itertools.repeat("")))
    columns = {"Op": "", "Name": "tfnb-long", "Line": "", "Asked for": "", "Ran on": "", "Runs": "tfnb-number"}
    summary = plural(len(ops), "op") + (f", {moved:,} not where asked" if moved else "")
    return Table("ops", summary, columns, rows, _MOST_EXCERPTED * (len(ops) <= _MOST_EXCERPTED))


def _is_misplaced(op: Op) -> bool:
    return op.reason not in (None, Reason.WITH_VARIABLE)


def _scopes(ops: list[Op]) -> list[str]:
    """Each op's deepest name scope of some size: the smallest size that makes a short list."""
    paths = [list(itertools.accumulate(op.name.split("/")[:-1], lambda outer, inner: f"{outer}/{inner}")) for op in ops]
    sizes = Counter(scope for path in paths for scope in path)
    least = max(_SMALLEST_SCOPE, len(ops) // 400)
    while True:
        scopes = [next((scope for scope in reversed(path) if sizes[scope] >= least), "(top level)") for path in paths]
        if len(set(scopes)) <= _MOST_SCOPES:
            return scopes
        least *= 2


def _transfers(report: PlacementReport, ids: ElementIds) -> Table:
    def row(it: Transfer) -> _Row:
        ends = (_task(it.source), _task(it.destination))
        size = (escape(bytes_text([it])), -1 if it.nbytes is None else it.nbytes)
        return _Row((*ends, _text(it.what), _line(it.site), (f"{it.count:,}", it.count), size), ids.of_row(it))

    ordered = sorted(report.transfers, key=lambda it: (-(it.nbytes or 0), it.source, it.destination, it.what))
    columns = {"From": "", "To": "", "What": "tfnb-long", "Line": "", "Times": "tfnb-number", "Bytes": "tfnb-number"}
    summary = f"{plural(len(ordered), 'transfer')}, by bytes"
    return Table("transfers", summary, columns, list(map(row, ordered)), _MOST_EXCERPTED, sorted_by=5)


def _variables(report: PlacementReport, ids: ElementIds) -> Table:
    rows = []
    for it in sorted(report.variables, key=lambda it: (-(it.nbytes or 0), it.name)):
        size = ("unknown", -1) if it.nbytes is None else (size_text(it.nbytes), it.nbytes)
        shape = "unknown" if it.shape is None else str(it.shape)
        rows.append(_Row((_text(it.name), _task(it.task), _text(shape), _text(it.dtype), size), {ids.lane(it.task)}))
    columns = {"Variable": "tfnb-long", "Task": "", "Shape": "", "Type": "", "Size": "tfnb-number"}
    return Table("variables", plural(len(rows), "variable"), columns, rows, excerpted=0, sorted_by=4)

"""The cell's source, and the lines elsewhere that it led to, each marked with where it ran and what it moved."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from html import escape

from ..._placement.report import Definition, Finding, PlacementReport, SourceLocation, Transfer
from ..._placement.text import bytes_text, definition_text
from ..._util.text import plural
from ..markup import task_label
from .links import Links, pickable

_MOST_DEFINITIONS = 60
_MOST_MARKS = 3
_PRE = '<pre style="text-align:left">'  # also where there is no style sheet


@dataclass
class _Marks:
    ops: Counter[str] = field(default_factory=Counter)  # by task
    transfers: list[Transfer] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def source_html(report: PlacementReport, links: Links) -> str:
    marks: defaultdict[int | Definition, _Marks] = defaultdict(_Marks)

    def at(site: SourceLocation) -> list[_Marks]:
        return [marks[place] for place in site if place]

    for op in report.ops:
        for mark in at(op.site):
            mark.ops[op.task] += 1
    for transfer in report.transfers:
        for mark in at(transfer.site):
            mark.transfers.append(transfer)
    for finding in report.findings:
        for mark in at(finding.site):
            mark.findings.append(finding)

    rows = [_row(f"l{line}", line, text, marks[line], report, links) for line, text in report.source.items()]
    elsewhere = [place for place in marks if isinstance(place, Definition)]
    elsewhere.sort(key=lambda place: (not marks[place].findings, not marks[place].transfers))
    functions: dict[tuple[str, str], list[Definition]] = {}
    for place in elsewhere[:_MOST_DEFINITIONS]:
        functions.setdefault((place.file, place.function), []).append(place)
    for places in functions.values():
        rows.append(f'<tr><th colspan="4">{escape(definition_text(places[0]))}</th></tr>')
        rows += [_row(links.definition(p), p.line, p.text, marks[p], report, links) for p in sorted(places)]
    if len(elsewhere) > _MOST_DEFINITIONS:
        rows.append(f'<tr><th colspan="4">and {plural(len(elsewhere) - _MOST_DEFINITIONS, "other line")}</th></tr>')
    return f'<div class="tfnb-source"><table>{"".join(rows)}</table></div>' if rows else ""


def badge(finding: Finding, number: int) -> str:
    mark = {"error": "✖", "warning": "▲", "note": "●"}[finding.severity]
    return f'<b class="tfnb-badge tfnb-is-{finding.severity}" title="{finding.severity}">{mark}{number}</b>'


def _row(identifier: str, line: int, text: str, marks: _Marks, report: PlacementReport, links: Links) -> str:
    tasks = [task for task in report.tasks if task in marks.ops]
    ran = [f'<span title="{plural(marks.ops[task], "op")}">{task_label(task)}</span>' for task in tasks[:_MOST_MARKS]]
    ran += [f"+{len(tasks) - _MOST_MARKS}"] if len(tasks) > _MOST_MARKS else []
    badges = [badge(finding, links.number(finding)) for finding in marks.findings]
    moved = f"⇄ {escape(bytes_text(marks.transfers))}" if marks.transfers else ""
    is_marked = tasks or marks.transfers or marks.findings
    attributes = f" {pickable(identifier, map(links.lane, tasks))}" if is_marked else ""
    return (
        f"<tr{attributes}><td>{line}</td><td>{_PRE}{escape(text) or ' '}</pre></td>"
        f"<td>{' '.join(ran)}</td><td>{' '.join([*badges, moved]).strip()}</td></tr>"
    )

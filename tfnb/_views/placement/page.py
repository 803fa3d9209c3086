"""The placement report as one page: picture, findings, marked source, ops, and what could not be seen."""

import base64
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from html import escape

from ..._placement.entries import DefinitionLine, PlacementFinding, SourceLocation, Transfer
from ..._placement.report import PlacementReport, breakdowns, headline, measured_text
from ..._placement.text import bytes_text, definition_text, heavy_arrows, location_text
from ..._util import group_by, plural
from ..markup import Bundle, prose, standalone, static_text, task_label
from .ids import ElementIds, pickable
from .lanes import picture
from .table import table_html

_MOST_ARROWS = 14
_MOST_UNFOLDED_FINDINGS = 4
_MOST_DEFINITIONS = 60
_MOST_MARKS = 3
_PRE = '<pre style="text-align:left">'  # also where there is no style sheet
_TITLES = {
    "placement-failed": "Placement failed",
    "soft-placement": "Not on the device that was asked for",
    "jit-ignored-device": "XLA ignored a device",
    "whole-variable-fetched": "A whole variable fetched for a small part",
    "through-notebook": "A detour between two tasks",
    "repeated-transfer": "The same data, again and again",
    "unbalanced-ps": "Parameter servers out of balance",
    "computed-locally": "Remote weights, local computation",
    "built-elsewhere": "A layer built under another device",
    "slots-away-from-weights": "Optimizer slots away from their weights",
    "update-away-from-variables": "The optimizer's arithmetic away from its variables",
    "dense-update-of-table": "A whole table updated for a few rows",
    "many-small-transfers": "Many small transfers",
    "many-small-collectives": "Many small collectives",
    "colocated-with-variable": "An update stayed with its variable",
}


def report_bundle(report: PlacementReport) -> Bundle:
    ids = ElementIds(report)
    groups, left_out = heavy_arrows(report.transfers, _MOST_ARROWS)
    left_out = left_out and f'<div class="tfnb-note">{escape(left_out)}</div>'
    ids.arrows = {transfer: f"a{number}" for number, group in enumerate(groups) for transfer in group}
    # In this order, because each part links to those before it.
    source, table = _source(report, ids), table_html(report, ids)
    # A notebook that is not trusted loses its style sheets and inline SVG, but keeps images.
    image = base64.b64encode(picture(report, groups, None).encode()).decode()
    drawing = (
        f'<div class="tfnb-picture"><div style="display:none">{picture(report, groups, ids)}</div>'
        f'<img alt="Tasks, and the transfers between them" src="data:image/svg+xml;base64,{image}">{left_out}</div>'
    )
    cards = [_finding(finding, ids) for finding in report.findings]
    findings = "".join(cards[:_MOST_UNFOLDED_FINDINGS])
    if rest := cards[_MOST_UNFOLDED_FINDINGS:]:
        findings += f"<details><summary>{plural(len(rest), 'more finding')}</summary>{''.join(rest)}</details>"
    unseen = "".join(f'<div class="tfnb-note"><b>Not seen.</b> {prose(note)}</div>' for note in report.unseen)
    if measured := measured_text(report):
        unseen = f'<div class="tfnb-note">{escape(measured)}</div>{unseen}'
    body = (
        '<div class="tfnb-placement" data-lm-suppress-shortcuts="true">'
        f'<div class="tfnb-heading"><b>Placement</b> <span>{escape(headline(report))}</span></div>'
        f"{drawing}{findings}{_breakdowns(report)}{source}{table}"
        f"{f'<div class=tfnb-unseen>{unseen}</div>' if unseen else ''}</div>"
        f"<script>{static_text('placement.js')}</script>"
    )
    return {"text/html": standalone(body, "placement"), "text/plain": str(report)}


def _finding(finding: PlacementFinding, ids: ElementIds) -> str:
    number = ids.number(finding)
    locations = [finding.site, *(thing.site for thing in finding.ops), *(thing.site for thing in finding.transfers)]
    attributes = pickable(f"f{number}", ids.related_to(locations, finding.ops, finding.transfers))
    saving = f"<div><b>Saves.</b> {prose(finding.saving)}</div>" if finding.saving else ""
    return (
        f'<div class="tfnb-finding tfnb-is-{finding.severity}" {attributes}>'
        f"<div>{_badge(finding, number)} <b>{_TITLES[finding.kind]}</b> "
        f'<span class="tfnb-note">{escape(location_text(finding.site))}</span></div>'
        f"<div>{prose(finding.message)}</div><div><b>Fix.</b> {prose(finding.fix)}</div>{saving}</div>"
    )


def _breakdowns(report: PlacementReport) -> str:
    def row(cells: list[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    tables = [
        f"<table>{row(headings, 'th')}{''.join(row(cells, 'td') for cells in rows)}</table>"
        for headings, *rows in breakdowns(report)
    ]
    return f'<div class="tfnb-bytes">{"".join(tables)}</div>' if tables else ""


@dataclass
class _Marks:
    """The ops, transfers and findings that are shown beside one line of source."""

    ops: Counter[str] = field(default_factory=Counter)  # by task
    transfers: list[Transfer] = field(default_factory=list)
    findings: list[PlacementFinding] = field(default_factory=list)


def _source(report: PlacementReport, ids: ElementIds) -> str:
    marks: defaultdict[int | DefinitionLine, _Marks] = defaultdict(_Marks)

    def at(location: SourceLocation) -> list[_Marks]:
        return [marks[place] for place in location if place]

    for op in report.ops:
        for mark in at(op.site):
            mark.ops[op.task] += 1
    for transfer in report.transfers:
        for mark in at(transfer.site):
            mark.transfers.append(transfer)
    for finding in report.findings:
        for mark in at(finding.site):
            mark.findings.append(finding)

    rows = [_row(f"l{line}", line, text, marks[line], report, ids) for line, text in report.source.items()]
    elsewhere = [place for place in marks if isinstance(place, DefinitionLine)]
    elsewhere.sort(key=lambda place: (not marks[place].findings, not marks[place].transfers))
    for places in group_by(elsewhere[:_MOST_DEFINITIONS], lambda place: (place.file, place.function)).values():
        rows.append(f'<tr><th colspan="4">{escape(definition_text(places[0]))}</th></tr>')
        rows += [_row(ids.definition(p), p.line, p.text, marks[p], report, ids) for p in sorted(places)]
    if len(elsewhere) > _MOST_DEFINITIONS:
        rows.append(f'<tr><th colspan="4">and {plural(len(elsewhere) - _MOST_DEFINITIONS, "other line")}</th></tr>')
    return f'<div class="tfnb-source"><table>{"".join(rows)}</table></div>' if rows else ""


def _badge(finding: PlacementFinding, number: int) -> str:
    mark = {"error": "✖", "warning": "▲", "note": "●"}[finding.severity]
    return f'<b class="tfnb-badge tfnb-is-{finding.severity}" title="{finding.severity}">{mark}{number}</b>'


def _row(identifier: str, line: int, text: str, marks: _Marks, report: PlacementReport, ids: ElementIds) -> str:
    tasks = [task for task in report.tasks if task in marks.ops]
    ran = [f'<span title="{plural(marks.ops[task], "op")}">{task_label(task)}</span>' for task in tasks[:_MOST_MARKS]]
    ran += [f"+{len(tasks) - _MOST_MARKS}"] if len(tasks) > _MOST_MARKS else []
    badges = [_badge(finding, ids.number(finding)) for finding in marks.findings]
    moved = f"⇄ {escape(bytes_text(marks.transfers))}" if marks.transfers else ""
    is_marked = tasks or marks.transfers or marks.findings
    attributes = f" {pickable(identifier, map(ids.lane, tasks))}" if is_marked else ""
    return (
        f"<tr{attributes}><td>{line}</td><td>{_PRE}{escape(text) or ' '}</pre></td>"
        f"<td>{' '.join(ran)}</td><td>{' '.join([*badges, moved]).strip()}</td></tr>"
    )

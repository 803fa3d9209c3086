"""The traced source, with where each line ran, what it moved and its findings."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from html import escape

from ..._placement.entries import DefinitionLine, PlacementFinding, SourceLocation, Transfer
from ..._placement.report import PlacementReport
from ..._placement.text import bytes_text, definition_text
from ..._spec.names import NOTEBOOK, abbreviate
from ..._util import group_by, plural
from ..markup import more_rows, more_text, preformatted, task_label
from .ids import ElementIds, pickable

_MOST_DEFINITIONS = 60
_MOST_MARKS = 3
_WIDEST_ALIGNED = 70  # characters of a line, after which its marks come
_SYMBOLS = {"error": "✖", "warning": "▲", "note": "●"}


@dataclass
class _Marks:
    """The ops, transfers and findings that are shown beside one line of source."""

    ops: Counter[str] = field(default_factory=Counter)  # by task
    transfers: list[Transfer] = field(default_factory=list)
    findings: list[PlacementFinding] = field(default_factory=list)

    @property
    def moved(self) -> str:
        return f"⇄ {bytes_text(self.transfers)}" if self.transfers else ""


def badge(finding: PlacementFinding, number: int) -> str:
    severity = finding.severity
    return f'<b class="tfnb-badge tfnb-is-{severity}" title="{severity}">{_SYMBOLS[severity]}{number}</b>'


class MarkedSource:
    """The cell's lines, and then those elsewhere that it led to."""

    def __init__(self, report: PlacementReport, ids: ElementIds) -> None:
        self._report, self._ids = report, ids
        self._marks: defaultdict[int | DefinitionLine, _Marks] = defaultdict(_Marks)
        for op in report.ops:
            for marks in self._at(op.site):
                marks.ops[op.task] += 1
        for transfer in report.transfers:
            for marks in self._at(transfer.site):
                marks.transfers.append(transfer)
        for finding in report.findings:
            for marks in self._at(finding.site):
                marks.findings.append(finding)
        elsewhere = [place for place in self._marks if isinstance(place, DefinitionLine)]
        elsewhere.sort(key=lambda place: (not self._marks[place].findings, not self._marks[place].transfers))
        self._first, self._rest = elsewhere[:_MOST_DEFINITIONS], elsewhere[_MOST_DEFINITIONS:]
        self._more = f"and {plural(len(self._rest), 'other line')}"

    def _at(self, location: SourceLocation) -> list[_Marks]:
        return [self._marks[place] for place in location if place]

    def html(self) -> str:
        rows = [self._row(f"l{line}", line, text, self._marks[line]) for line, text in self._report.source.items()]
        rows += self._definition_rows(self._first)
        rows += [more_rows(self._more, 4, self._definition_rows(self._rest))] if self._rest else []
        return f'<div class="tfnb-source"><table>{"".join(rows)}</table></div>' if rows else ""

    def _definition_rows(self, places: list[DefinitionLine]) -> list[str]:
        rows = []
        for group in _by_function(places):
            rows.append(f'<tr><th colspan="4">{escape(definition_text(group[0]))}</th></tr>')
            rows += [self._row(self._ids.definition(it), it.line, it.text, self._marks[it]) for it in group]
        return rows

    def _row(self, identifier: str, line: int, text: str, marks: _Marks) -> str:
        tasks = [task for task in self._report.tasks if task in marks.ops]
        ran = [f'<span title="{plural(marks.ops[task], "op")}">{task_label(task)}</span>' for task in tasks]
        if rest := ran[_MOST_MARKS:]:
            ran[_MOST_MARKS:] = [more_text(f"+{len(rest)}", " ".join(rest))]
        badges = [badge(finding, self._ids.number(finding)) for finding in marks.findings]
        is_marked = tasks or marks.transfers or marks.findings
        attributes = f" {pickable(identifier, map(self._ids.lane, tasks))}" if is_marked else ""
        return (
            f"<tr{attributes}><td>{line}</td><td><pre>{escape(text) or ' '}</pre></td>"
            f"<td>{' '.join(ran)}</td><td>{' '.join([*badges, escape(marks.moved)]).strip()}</td></tr>"
        )

    def substitute(self) -> str:
        """The same for a page with no style sheet, which would align a table's code to the right."""
        width = min(
            _WIDEST_ALIGNED, max(map(len, [*self._report.source.values(), *(it.text for it in self._first), ""]))
        )

        def line_of(number: int, text: str, marks: _Marks) -> str:
            tasks = [NOTEBOOK] * (NOTEBOOK in marks.ops) + [abbreviate(it for it in marks.ops if it != NOTEBOOK)]
            badges = [f"{_SYMBOLS[finding.severity]}{self._ids.number(finding)}" for finding in marks.findings]
            words = " ".join(filter(None, [*tasks, *badges, marks.moved]))
            return escape(f"{number:>3}  {text:{width}}") + f"  <b>{escape(words)}</b>" * bool(words)

        lines = [line_of(line, text, self._marks[line]) for line, text in self._report.source.items()]
        for group in _by_function(self._first):
            lines.append(f"<i>{escape(definition_text(group[0]))}</i>")
            lines += [line_of(it.line, it.text, self._marks[it]) for it in group]
        text = "\n".join(line.rstrip() for line in [*lines, *[self._more] * bool(self._rest)])
        return preformatted(text) if lines else ""


def _by_function(places: list[DefinitionLine]) -> list[list[DefinitionLine]]:
    return [sorted(group) for group in group_by(places, lambda place: (place.file, place.function)).values()]

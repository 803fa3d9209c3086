"""Says which parts of the view are highlighted together. placement.js follows the links in both directions."""

from collections import defaultdict
from collections.abc import Iterable

from ..._placement.entries import DefinitionLine, Op, PlacementFinding, SourceLocation, Transfer
from ..._placement.report import PlacementReport


class ElementIds:
    """The ids of the view's source lines, lanes, arrows and findings, by which other parts link to them."""

    def __init__(self, report: PlacementReport, arrows: list[list[Transfer]]) -> None:
        self._definitions: dict[DefinitionLine, int] = {}
        self._tasks = report.tasks
        self._findings = report.findings
        self.arrows = {transfer: f"a{number}" for number, group in enumerate(arrows) for transfer in group}
        self._holders: defaultdict[object, set[str]] = defaultdict(set)  # by op or transfer
        for transfer, arrow in self.arrows.items():
            for entry in (transfer, *transfer.ops):
                self._holders[entry].add(arrow)
        for number, finding in enumerate(report.findings, 1):
            for entry in (*finding.ops, *finding.transfers):
                self._holders[entry].add(f"f{number}")

    def definition(self, definition: DefinitionLine) -> str:
        return f"d{self._definitions.setdefault(definition, len(self._definitions))}"

    def lane(self, task: str) -> str:
        return f"t{self._tasks.index(task)}" if task in self._tasks else "t"

    def lines(self, locations: Iterable[SourceLocation]) -> set[str]:
        found = set()
        for location in set(locations):
            if location.line:
                found.add(f"l{location.line}")
            if location.definition:
                found.add(self.definition(location.definition))
        return found

    def of_row(self, entry: Op | Transfer) -> set[str]:
        """The lines, arrows and findings that an op or a transfer belongs to."""
        return self.lines([entry.site]) | self._holders.get(entry, set())

    def number(self, finding: PlacementFinding) -> int:
        return self._findings.index(finding) + 1


def pickable(identifier: str, related: Iterable[str] = ()) -> str:
    """The attributes of an element that, when picked, highlights the `related` ones."""
    return f'tabindex="0" data-id="{identifier}" data-links="{" ".join(sorted(related))}"'


def opens(table: str, only: str = "") -> str:
    """The attributes of an element that opens a table, with `only` the rows that link to that id."""
    return f'tabindex="0" role="button" data-opens="{table}" data-only="{only}"'

"""Says which parts of the view are highlighted together. placement.js follows the links in both directions."""

from collections.abc import Iterable

from ..._placement.entries import DefinitionLine, Op, PlacementFinding, SourceLocation, Transfer
from ..._placement.report import PlacementReport


class ElementIds:
    """The ids of the view's source lines, lanes, arrows and table rows, by which they link to each other."""

    def __init__(self, report: PlacementReport) -> None:
        self._definitions: dict[DefinitionLine, int] = {}
        self._tasks = report.tasks
        self._findings = report.findings
        self.rows: dict[Op, str] = {}
        self.arrows: dict[Transfer, str] = {}

    def definition(self, definition: DefinitionLine) -> str:
        return f"d{self._definitions.setdefault(definition, len(self._definitions))}"

    def lane(self, task: str) -> str:
        return f"t{self._tasks.index(task)}"

    def related_to(
        self, locations: Iterable[SourceLocation], ops: Iterable[Op] = (), transfers: Iterable[Transfer] = ()
    ) -> set[str]:
        found = {self.rows[op] for op in ops if op in self.rows}
        found |= {self.arrows[transfer] for transfer in transfers if transfer in self.arrows}
        for location in set(locations):
            if location.line:
                found.add(f"l{location.line}")
            if location.definition in self._definitions:
                found.add(self.definition(location.definition))
        return found

    def number(self, finding: PlacementFinding) -> int:
        return self._findings.index(finding) + 1


def pickable(identifier: str, related: Iterable[str] = ()) -> str:
    """The attributes of an element that, when picked, highlights the `related` ones."""
    return f'tabindex="0" data-id="{identifier}" data-links="{" ".join(sorted(related))}"'

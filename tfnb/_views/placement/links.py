"""Which parts of the view light up together. placement.js follows the links in both directions."""

from __future__ import annotations

from collections.abc import Iterable

from ..._placement.report import Definition, Finding, Op, PlacementReport, SourceLocation, Transfer


class Links:
    def __init__(self, report: PlacementReport) -> None:
        self._definitions: dict[Definition, int] = {}
        self._tasks = report.tasks
        self._findings = report.findings
        self.rows: dict[Op, str] = {}
        self.arrows: dict[Transfer, str] = {}

    def definition(self, definition: Definition) -> str:
        return f"d{self._definitions.setdefault(definition, len(self._definitions))}"

    def lane(self, task: str) -> str:
        return f"t{self._tasks.index(task)}"

    def to(
        self, sites: Iterable[SourceLocation], ops: Iterable[Op] = (), transfers: Iterable[Transfer] = ()
    ) -> set[str]:
        ids = {self.rows[op] for op in ops if op in self.rows}
        ids |= {self.arrows[transfer] for transfer in transfers if transfer in self.arrows}
        for site in set(sites):
            ids |= {f"l{site.line}"} if site.line else set()
            ids |= {self._known(site.definition)} if site.definition else set()
        return ids - {""}

    def _known(self, definition: Definition) -> str:
        return self.definition(definition) if definition in self._definitions else ""

    def number(self, finding: Finding) -> int:
        return self._findings.index(finding) + 1


def pickable(identifier: str, links: Iterable[str] = ()) -> str:
    """The attributes of an element that can be picked."""
    return f'tabindex="0" data-id="{identifier}" data-links="{" ".join(sorted(links))}"'

"""The result of a transfer benchmark."""

from __future__ import annotations

from dataclasses import dataclass

from .._util.text import table_text

HEADINGS = {"local": "local", "distributed": "distributed", "fetched": "with fetch", "socket": "bare socket"}


@dataclass(frozen=True)
class Rate:
    """Medians, in MB/s, for a vector of `megabytes`."""

    megabytes: float
    local: float
    distributed: float
    fetched: float
    socket: float | None


@dataclass(frozen=True, repr=False)
class Rates:
    source: str
    destination: str
    rows: list[Rate]
    notes: list[str]

    @property
    def _title(self) -> str:
        return f"Adding a vector on {self.source} to a variable on {self.destination}, in MB/s"

    @property
    def _columns(self) -> list[str]:
        return [column for column in HEADINGS if getattr(self.rows[0], column) is not None]

    def _cells(self) -> list[list[str]]:
        return [
            [f"{row.megabytes:g} MB", *(_rate_text(getattr(row, column)) for column in self._columns)]
            for row in self.rows
        ]

    def __repr__(self) -> str:
        headings = ["size", *(HEADINGS[column] for column in self._columns)]
        return "\n".join([self._title, *table_text([headings, *self._cells()], ">" * len(headings)), *self.notes])


def _rate_text(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 9.95 else f"{rate:.2g}"

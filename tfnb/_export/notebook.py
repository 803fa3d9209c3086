"""A notebook's cells, places in them, and the refusals that name such places."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._errors import Error
from .._util import plural

SKIP_TAG = "skip-export"

_LONGEST_QUOTE = 100
_SAVE = "Give a .ipynb file, as Jupyter saves it."


def or_skip(other_way: str = "") -> str:
    """The fix for a refusal: another way to write it, if there is one, or to leave the cell out."""
    return f"{other_way + ', or' if other_way else 'To leave it out,'} give the cell the tag {SKIP_TAG}."


@dataclass(frozen=True)
class Cell:
    """A cell. Its `number` counts all cells from 1, as JupyterLab's status bar does."""

    number: int
    is_code: bool
    lines: Sequence[str]
    tags: Sequence[str] = ()

    def place(self, line: int) -> "Place":
        return Place(self.number, line, self.lines)


@dataclass(frozen=True, order=True)
class Place:
    """A line of a cell, by that cell's number, or of a file, by its name."""

    source: int | str
    line: int
    lines: Sequence[str] = field(default=(), compare=False)

    def __add__(self, lines: int) -> "Place":
        return Place(self.source, self.line + lines, self.lines)

    def __str__(self) -> str:
        return f"{'cell ' * isinstance(self.source, int)}{self.source}, line {self.line}"

    def quoted(self) -> str:
        text = "".join(self.lines[self.line - 1 : self.line]).strip()
        text = text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."
        name = str(self).capitalize() if isinstance(self.source, int) else self
        return f"{name}: {''.join(c if c.isprintable() else ascii(c)[1:-1] for c in text)}"


class Report:
    """What an export refuses, and what it only mentions."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self._refusals: dict[Place, Error] = {}

    @property
    def count(self) -> int:
        """The number of refusals so far."""
        return len(self._refusals)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def refuse(self, place: Place, cause: str, fix: str) -> None:
        self._refusals.setdefault(place, Error(cause, fix))

    def raise_refusals(self, name: str) -> None:
        """Raises one error for all, so that the user can mend them in one go."""
        if not self._refusals:
            return
        places = sorted(self._refusals, key=lambda place: (isinstance(place.source, str), place))
        parts = [f"{place.quoted()}\n{self._refusals[place]}".replace("\n", "\n    ") for place in places]
        raise Error(f"{name!r} can't be exported, because of {plural(len(parts), 'line')}.", "\n" + "\n\n".join(parts))


def read(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise Error(f"{path} can't be read: {error.strerror}.", _SAVE) from None
    except (ValueError, RecursionError) as error:
        raise Error(f"{path} is not a notebook, whose text is JSON: {error}.", _SAVE) from None


def cells_of(notebook: Any, name: str) -> list[Cell]:
    """The cells of a notebook in format 4."""
    try:
        language = notebook.get("metadata", {}).get("kernelspec", {}).get("language") or "python"
        cells = [_cell(number, cell) for number, cell in enumerate(notebook["cells"], 1)]
    except (AttributeError, KeyError, TypeError):
        raise Error(f"{name!r} has no cells in the notebook format 4.", "Open it in Jupyter, and save it.") from None
    if not str(language).lower().startswith("python"):
        raise Error(f"{name!r} is in {language}.", "Only a Python notebook can be exported.")
    return cells


def _cell(number: int, cell: Mapping[str, Any]) -> Cell:
    text = "".join(cell["source"]).replace("\r\n", "\n").replace("\r", "\n")
    tags = cell.get("metadata", {}).get("tags") or ()
    return Cell(number, cell["cell_type"] == "code", text.split("\n"), [tags] if isinstance(tags, str) else list(tags))

"""``tfnb lessons``: a copy of the course for the user to work in."""

from __future__ import annotations

import importlib.metadata
import shlex
from pathlib import Path

from .._errors import Error
from .._magics.line import Parser

_CHECKOUT = Path(__file__).parents[2]
_INSTALLED = ("share", "tfnb", "lessons")  # as in setup.cfg


def copy(words: list[str]) -> None:
    given = Parser("tfnb lessons [FOLDER]").parse(words, at_most=1).text or "tfnb-lessons"
    folder, originals = Path(given).expanduser(), _originals()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for original in originals:
            print(_copy_unless_there(original.read_bytes(), folder / original.name))
    except OSError as error:
        raise Error(
            f"The lessons can't be copied to {folder}: {error.strerror}.",
            "Name another folder, as in: tfnb lessons ~/tfnb-lessons",
        ) from None
    print(f"Open them with: jupyter lab {shlex.quote(str(folder))}")


def _originals() -> list[Path]:
    # The checkout comes first: an editable install's own copies are only as new as the install.
    census = _CHECKOUT / "examples/census.py"
    if census.is_file() and (notebooks := sorted(_CHECKOUT.glob("notebooks/*.ipynb"))):
        return [*notebooks, census]
    if beside := sorted(_CHECKOUT.joinpath(*_INSTALLED).glob("*.*")):  # after pip install --target
        return beside
    listed = [file for found in importlib.metadata.distributions(name="tfnb") for file in found.files or ()]
    installed = {file.name: Path(str(file.locate())) for file in listed[::-1] if file.parts[-4:-1] == _INSTALLED}
    if not installed or not all(path.is_file() for path in installed.values()):
        raise Error("This installation of tfnb has no lessons.", "Install tfnb again, in a virtual environment.")
    return [installed[name] for name in sorted(installed)]


def _copy_unless_there(content: bytes, target: Path) -> str:
    """Returns what was done, in words."""
    try:
        file = target.open("xb")
    except FileExistsError:
        if target.is_file() and target.read_bytes() == content:
            return f"Already there: {target}"
        return f"Kept yours:    {target} (it differs; for a fresh copy, rename it and run this again)"
    try:
        with file:
            file.write(content)
    except BaseException:
        target.unlink()  # else the next attempt would take half a file for the user's work
        raise
    return f"Copied:        {target}"

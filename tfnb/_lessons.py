"""``tfnb lessons``: copies of the course, as it is or for students."""

import importlib.metadata
import json
import re
from collections.abc import Iterator
from pathlib import Path

from ._errors import Error

_CHECKOUT = Path(__file__).parents[1]
_INSTALLED = ("share", "tfnb", "lessons")  # as in setup.cfg
# nbgrader's marks, and what it puts in their place.
_SOLUTION = re.compile(r"(?ms)^( *)### BEGIN SOLUTION$.*?^ *### END SOLUTION$")
_STUB = r"\1# YOUR CODE HERE\n\1raise NotImplementedError()"


def copy_lessons(folder: Path, for_students: bool) -> Iterator[str]:
    """Writes the notebooks and the examples, but overwrites no file. Yields a line on each."""
    originals = _originals()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for original in originals:
            whole, target = original.read_bytes(), folder / original.name
            content = _for_students(whole) if for_students and original.suffix == ".ipynb" else whole
            if _write_new(target, content):
                yield f"Copied:        {target}"
            elif (found := target.is_file() and target.read_bytes()) == content:
                yield f"Already there: {target}"
            else:
                how = "it has the solutions" if found == whole else "it differs"
                yield f"Kept yours:    {target} ({how}; for a fresh copy, rename it and run this again)"
    except OSError as error:
        raise Error(
            f"The lessons can't be copied to {folder}: {error.strerror}.",
            "Name another folder, as in: tfnb lessons ~/tfnb-lessons",
        ) from None


def _for_students(lesson: bytes) -> bytes:
    """The lesson as nbgrader would release it: with no solutions or outputs, and a check that can't be edited."""
    notebook = json.loads(lesson)
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            source = _SOLUTION.sub(_STUB, "".join(cell["source"]))
            cell.update(source=source.splitlines(keepends=True), outputs=[], execution_count=None)
        if grading := cell["metadata"].get("nbgrader"):
            cell["metadata"].update(deletable=False, editable=not grading["locked"])
    return f"{json.dumps(notebook, indent=1, sort_keys=True, ensure_ascii=False)}\n".encode()


def _originals() -> list[Path]:
    # The checkout comes first: an editable install's own copies are only as new as the install.
    examples = sorted(_CHECKOUT.glob("examples/census*.py"))
    if examples and (notebooks := sorted(_CHECKOUT.glob("notebooks/*.ipynb"))):
        return [*notebooks, *examples]
    if beside := sorted(_CHECKOUT.joinpath(*_INSTALLED).glob("*.*")):  # after pip install --target
        return beside
    listed = [file for found in importlib.metadata.distributions(name="tfnb") for file in found.files or ()]
    installed = {file.name: Path(str(file.locate())) for file in listed[::-1] if file.parts[-4:-1] == _INSTALLED}
    if not installed or not all(path.is_file() for path in installed.values()):
        raise Error("This installation of tfnb has no lessons.", "Install tfnb again, in a virtual environment.")
    return [installed[name] for name in sorted(installed)]


def _write_new(target: Path, content: bytes) -> bool:
    """Writes the file, unless it exists. Returns whether it did."""
    try:
        file = target.open("xb")
    except FileExistsError:
        return False
    try:
        with file:
            file.write(content)
    except BaseException:
        target.unlink()  # else the next attempt would take half a file for the user's work
        raise
    return True

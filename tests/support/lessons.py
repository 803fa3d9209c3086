"""The lessons, and their parts."""

import subprocess
import sys

import nbformat
import pytest

from .checkout import ROOT
from .kernel import user_environment
from .search_path import search_path

LESSONS = sorted((ROOT / "notebooks").glob("*.ipynb"))
IGNORE_OUTPUT = "nbval-ignore-output"
every_lesson = pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)


def read(lesson):
    return nbformat.read(lesson, as_version=4)


def code_cells(cells):
    return [cell for cell in cells if cell.cell_type == "code"]


def exercise_of(notebook):
    """The cell for the answer, and the cell that checks it."""
    answer, check = (cell for cell in notebook.cells if "nbgrader" in cell.metadata)
    return answer, check


def nbval(notebook, home, python=sys.executable, **variables):
    environment = user_environment(home, PYTHONPATH=search_path(science=True)) | variables
    options = ["--nbval", "--nbval-current-env", "--nbval-sanitize-with", ROOT / "notebooks/nbval.cfg"]
    command = [python, "-m", "pytest", "-q", "-p", "no:cacheprovider", *options, notebook]
    return subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)


def originals():
    return {file.name: file.read_bytes() for file in [*ROOT.glob("notebooks/*.ipynb"), *ROOT.glob("examples/*.py")]}


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}

"""Runs the lessons, and saves their outputs in a form that reads without a kernel.

.venv/bin/python scripts/refresh_lessons.py [NOTEBOOK ...]
"""

import re
import shutil
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

LESSONS = Path(__file__).parent.parent / "notebooks"
WIDGET = "application/vnd.jupyter.widget-view+json"
# What leads up to a library's own folder, in a traceback.
LIBRARIES = re.compile(r"[~/][\w./~+@-]*/(?:site|dist)-packages/")


def refresh(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:  # for the files that a lesson writes
        shutil.copy(path, folder)  # a lesson may export itself
        resources = {"metadata": {"path": folder}}
        options = {"record_timing": False, "store_widget_state": False, "coalesce_streams": True}
        NotebookClient(notebook, resources=resources, **options).execute()
    notebook.metadata.language_info = {"name": "python"}
    for cell in notebook.cells:
        if cell.cell_type == "code":
            # A widget's model dies with its kernel, and a finished live view leaves an empty output.
            for output in cell.outputs:
                output.get("data", {}).pop(WIDGET, None)
                output.get("metadata", {}).pop("tfnb", None)  # it names this run of the cell
            cell.outputs = [output for output in cell.outputs if output.get("data") != {}]
    path.write_text(LIBRARIES.sub("", nbformat.writes(notebook)) + "\n", encoding="utf-8")


if __name__ == "__main__":
    for lesson in [*map(Path, sys.argv[1:])] or sorted(LESSONS.glob("*.ipynb")):
        print(lesson.name)
        refresh(lesson)

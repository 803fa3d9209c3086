"""The lessons as they are saved, read without running them."""

import itertools
import re

from ..support.checkout import ROOT
from ..support.lessons import IGNORE_OUTPUT, LESSONS, code_cells, every_lesson, exercises, read

MACHINE_PATH = re.compile(r"(?<![\w.:/<])(?:~|/(?:home|Users|root|work|tmp|var|usr|opt|private))/[\w.-]|site-packages")


@every_lesson
def test_saved_lesson_reads_without_a_kernel(lesson):
    notebook = read(lesson)
    assert "widgets" not in notebook.metadata and "jupyter.widget-view" not in lesson.read_text()
    assert all(cell.execution_count for cell in code_cells(notebook.cells))


@every_lesson
def test_saved_lesson_holds_no_path_of_a_machine(lesson):
    text = re.sub(r"[A-Za-z0-9+/]{200,}", "", lesson.read_text())  # pictures
    assert not MACHINE_PATH.findall(text) and f"{ROOT}/" not in text


@every_lesson
def test_saved_exercise_is_still_to_be_solved(lesson):
    found = exercises(read(lesson))
    assert found
    for blocks, check in found:
        said = "".join(output.get("text", "") for output in check.outputs)
        assert blocks and "Not yet" in said


@every_lesson
def test_cell_whose_output_is_not_compared_asserts_what_it_teaches(lesson):
    cells = code_cells(read(lesson).cells)
    for cell, following in itertools.pairwise(cells):
        if IGNORE_OUTPUT in cell.metadata.get("tags", []):
            # What a cell magic measures is known only once its cell has ended.
            assert "assert " in cell.source + (following.source if cell.source.startswith("%%") else ""), cell.source
    assert "NBVAL_" not in lesson.read_text()


def test_each_lesson_links_to_the_next():
    by_number = {int(lesson.name[:2]): lesson for lesson in LESSONS}
    for number, lesson in by_number.items():
        if following := by_number.get(number + 1):
            assert f"]({following.name})" in read(lesson).cells[-1].source, lesson.name

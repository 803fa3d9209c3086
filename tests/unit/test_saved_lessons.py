"""The lessons as they are saved, read without running them."""

import ast
import itertools
import re

from ..support.checkout import ROOT
from ..support.lessons import IGNORE_OUTPUT, LESSONS, code_cells, every_lesson, exercise_of, read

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
def test_check_says_only_that_the_solution_is_correct(lesson):
    """nbgrader gives no marks for a check that writes to stderr, and takes a last value for a part of the marks."""
    answer, check = exercise_of(read(lesson))
    assert "### BEGIN SOLUTION" in answer.source and IGNORE_OUTPUT not in check.metadata.get("tags", [])
    assert [(output.name, output.text) for output in check.outputs] == [("stdout", "Correct!\n")]
    for statement in ast.walk(ast.parse(check.source)):
        assert not isinstance(statement, ast.Assert) or "Not yet: " in ast.unparse(statement.msg)


@every_lesson
def test_lesson_asks_for_a_prediction_and_has_a_picture_and_a_row_for_instructors(lesson):
    text = lesson.read_text()
    assert "**Predict.**" in text and '"image/png"' in text
    assert f"(../notebooks/{lesson.name})" in (ROOT / "docs/teaching.md").read_text()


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

"""Real nbgrader releases and grades the lessons as they are."""

import csv
import os
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from ..support.kernel import user_environment
from ..support.lessons import LESSONS, exercise_of, read
from ..support.search_path import search_path
from .wrong_answers import WRONG_ANSWERS


def pytest_generate_tests(metafunc):
    if "lesson" in metafunc.fixturenames:
        # Each is run three times. test_lessons.py gives every check the same three kinds of answer in one run.
        chosen = [path for path in LESSONS if metafunc.config.getoption("grade_all") or path.name.startswith("02")]
        metafunc.parametrize("lesson", chosen, ids=lambda path: path.stem)


def run(course, *command):
    programs = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])  # nbgrader runs alembic
    environment = user_environment(course, PYTHONPATH=search_path(science=True), PATH=programs)
    subprocess.run([sys.executable, "-m", *command], cwd=course, env=environment, check=True)


def write_course(course, assignment):
    """Follows docs/teaching.md."""
    (course / "nbgrader_config.py").write_text("c.CourseDirectory.course_id = 'tfnb'\nc.Execute.timeout = 300\n")
    run(course, "tfnb", "lessons", f"source/{assignment}")
    run(course, "tfnb", "lessons", "--student", "student")


def test_a_students_copy_is_what_nbgrader_releases(tmp_path):
    write_course(tmp_path, "all")
    run(tmp_path, "nbgrader", "generate_assignment", "all")
    for lesson in LESSONS:
        released, ours = (read(tmp_path / folder / lesson.name).cells for folder in ("release/all", "student"))
        for theirs, cell in zip(released, ours, strict=True):
            for added in ("checksum", "cell_type"):  # the autograder takes these from its database
                theirs.metadata.get("nbgrader", {}).pop(added, None)
            assert {**theirs, "metadata": {"editable": True} | theirs.metadata} == {
                **cell,
                "metadata": {"editable": True} | cell.metadata,
            }


@pytest.mark.timeout(900)
def test_solved_gets_full_marks_and_unsolved_or_wrong_gets_none_with_a_reason(lesson, tmp_path):
    write_course(tmp_path, "lab")
    for other in set(LESSONS) - {lesson}:
        (tmp_path / "source/lab" / other.name).unlink()
    run(tmp_path, "nbgrader", "generate_assignment", "lab")

    solution, _ = exercise_of(read(lesson))
    wrong, reason = next(iter(WRONG_ANSWERS[solution.metadata.nbgrader.grade_id].items()))
    for student, source in {"solved": solution.source, "unsolved": None, "wrong": wrong}.items():
        notebook = read(tmp_path / "student" / lesson.name)
        answer, _ = exercise_of(notebook)
        answer.source = source or answer.source
        (folder := tmp_path / "submitted" / student / "lab").mkdir(parents=True)
        nbformat.write(notebook, folder / lesson.name)
    run(tmp_path, "nbgrader", "autograde", "lab")
    run(tmp_path, "nbgrader", "export")

    rows = csv.DictReader((tmp_path / "grades.csv").read_text().splitlines())
    marks = {row["student_id"]: float(row["score"]) / float(row["max_score"]) for row in rows}
    said = {name: exercise_of(read(tmp_path / "autograded" / name / "lab" / lesson.name))[1].outputs for name in marks}
    assert marks == {"solved": 1, "unsolved": 0, "wrong": 0}, said
    unsolved, wrongly = ("".join(said[name][-1].traceback) for name in ("unsolved", "wrong"))
    assert unsolved.startswith("Not yet: ") and wrongly.startswith("Not yet: ") and reason in wrongly

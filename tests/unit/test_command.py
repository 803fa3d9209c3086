"""The tfnb command, where it starts no task."""

import os

import pytest

from ..support.lessons import LESSONS, code_cells, contents, exercise_of, originals, read


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("--help", 0, "Usage: tfnb run"),
        ("run --help", 0, "--timeout S"),
        ("", 2, "Usage: tfnb run"),
        ("lesson", 2, "Did you mean lessons?"),
        ("lessons a b", 2, "'b' is not expected"),
        (f"lessons {os.devnull}/course", 2, "Name another folder"),
        ("run 2 1 missing.py", 2, "There is no file 'missing.py'"),
    ],
)
def test_help_and_misuse(terminal, line, status, words):
    actual, output, errors = terminal.run(line)
    assert actual == status and words in output + errors and "Traceback" not in errors


def test_lessons_are_copied_and_edits_are_never_overwritten(terminal):
    assert terminal.run("lessons")[0] == 0
    folder = terminal.path / "tfnb-lessons"
    assert contents(folder) == originals()

    edited = min(folder.glob("*.ipynb"))
    edited.write_text("my notes")
    (folder / "census.py").unlink()
    status, output, _ = terminal.run("lessons tfnb-lessons")
    assert status == 0 and f"Kept yours:    tfnb-lessons/{edited.name}" in output
    assert contents(folder) == originals() | {edited.name: b"my notes"}


def test_a_students_copy_has_no_solutions_and_no_outputs(terminal):
    assert terminal.run("lessons --student mine")[0] == 0
    assert contents(terminal.path / "mine").keys() == originals().keys()
    for lesson in LESSONS:
        notebook = read(terminal.path / "mine" / lesson.name)
        assert not any(cell.outputs or cell.execution_count for cell in code_cells(notebook.cells))
        answer, check = exercise_of(notebook)
        assert answer.source.splitlines()[-2:] == ["# YOUR CODE HERE", "raise NotImplementedError()"]
        assert all(line.startswith("%%") for line in answer.source.splitlines()[:-2]) and not check.metadata.editable
    assert "Kept" not in terminal.run("lessons mine --student")[1]

    terminal.run("lessons solved")
    assert terminal.run("lessons --student solved")[1].count("it has the solutions") == len(LESSONS)
    kept = terminal.path / "solved" / LESSONS[0].name
    kept.rename(kept.with_name("renamed.ipynb"))  # as the message advises
    terminal.run("lessons --student solved")
    assert kept.read_bytes() == (terminal.path / "mine" / kept.name).read_bytes()


def test_a_commands_help_leaves_out_the_others_options(terminal):
    assert all(option in terminal.run("--help")[1] for option in ("--student", "--tf1"))
    assert "--student" in (text := terminal.run("lessons --help")[1]) and "--tf1" not in text


def test_a_refused_run_leaves_earlier_logs_alone(terminal, tmp_path):
    (tmp_path / "script.py").touch()
    (tmp_path / "worker-0.log").write_text("earlier")
    status, _, errors = terminal.run(f"run 1 --gpus 1 --logs {tmp_path} {tmp_path}/script.py", CUDA_VISIBLE_DEVICES="")
    assert status == 2 and "should get 1 GPU" in errors and (tmp_path / "worker-0.log").read_text() == "earlier"

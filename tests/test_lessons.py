"""nbval validates the lessons: here, and as installed from a wheel and from git."""

import itertools
import os
import re
import shutil
import site
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell

from tfnb import noise

from .conftest import require_program
from .kernel import user_environment

ROOT = Path(__file__).parent.parent
LESSONS = sorted((ROOT / "notebooks").glob("*.ipynb"))
IGNORE_OUTPUT = "nbval-ignore-output"
MACHINE_PATH = re.compile(r"(?<![\w.:/<])(?:~|/(?:home|Users|root|work|tmp|var|usr|opt|private))/[\w.-]|site-packages")

every_lesson = pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)


def nbval(notebook, home, python=sys.executable, **variables):
    options = ["--nbval", "--nbval-current-env", "--nbval-sanitize-with", ROOT / "notebooks/nbval.cfg"]
    command = [python, "-m", "pytest", "-q", "-p", "no:cacheprovider", *options, notebook]
    return subprocess.run(command, cwd=home, env=user_environment(home, **variables), capture_output=True, text=True)


def read(lesson):
    return nbformat.read(lesson, as_version=4)


def code_cells(cells):
    return [cell for cell in cells if cell.cell_type == "code"]


def exercises(notebook):
    """For each folded solution, its blocks of code and its check, which is the code cell above it."""
    return [
        (re.findall(r"(?s)```python\n(.*?)```", cell.source), code_cells(notebook.cells[:position])[-1])
        for position, cell in enumerate(notebook.cells)
        if cell.cell_type == "markdown" and "<details>" in cell.source
    ]


def solved(notebook):
    """Just before it stops, the lesson also runs each solution, and then its check again."""
    sources = []
    for blocks, check in exercises(notebook):
        sources += [*blocks, f"%%capture said\n{check.source}", "assert 'Correct!' in said.stdout, said.stdout"]
    stop = notebook.cells.index(code_cells(notebook.cells)[-1])
    notebook.cells[stop:stop] = [new_code_cell(source, metadata={"tags": [IGNORE_OUTPUT]}) for source in sources]
    return notebook


@every_lesson
@pytest.mark.timeout(600)
def test_lesson_gives_its_saved_outputs_and_its_solutions_pass(lesson, tmp_path):
    nbformat.write(solved(read(lesson)), tmp_path / lesson.name)
    result = nbval(lesson.name, tmp_path)
    assert result.returncode == 0 and "skipped" not in result.stdout, result.stdout


def test_the_check_fails_on_a_wrong_device_a_wrong_pane_a_wrong_solution_and_a_mistyped_magic(tmp_path):
    text = LESSONS[0].read_text()
    for right, wrong in [
        ("'/job:ps/", "'/job:worker/"),
        ("I am worker:1", "I am worker:7"),
        ('```python\\n",\n    "%%tfdevice ps:0', '```python\\n",\n    "%%tfdevice worker:0'),
        ("%tfcluster stop", "%tfcluster stpo"),
    ]:
        assert right in text
        text = text.replace(right, wrong)
    nbformat.write(solved(nbformat.reads(text, as_version=4)), tmp_path / "spoiled.ipynb")
    assert "4 failed" in nbval("spoiled.ipynb", tmp_path).stdout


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


def test_the_echo_of_a_death_is_chatter_but_another_abort_is_not():
    prefix = "W0000 00:00:1700000000.000001    42 local_rendezvous.cc:461] Local rendezvous is aborting with status:"
    echo = (
        f"{prefix} UNAVAILABLE: Stream removed (Socket closed)\n"
        "Additional GRPC error information from remote target /job:worker/replica:0/task:0\n"
        ":UNAVAILABLE:Stream removed (Socket closed)\n"
        "\t [[{{node mul/_4}}]]\n"
        "=== Source Location Trace: === \ntensorflow/core/common_runtime/executor.cc:1156\n\n"
        "E0000 00:00:1700000000.000002    42 base_collective_executor.cc:252] BaseCollectiveExecutor::StartAbort "
        "UNAVAILABLE: The following tasks are unhealthy (stopped sending heartbeats):\n"
        "/job:worker/replica:0/task:1\nThe tasks have crashed. Check the task logs for an earlier error.\n"
    )
    news = f"{prefix} INVALID_ARGUMENT: Matrix size-incompatible\n"
    assert noise.without_chatter(f"{echo}{news}") == news


@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_runs_the_first_lesson_outside_the_checkout(source, tmp_path):
    git = require_program("git")
    copy = tmp_path / "source"
    # The working tree, not the last commit, and nothing that a build has left in it.
    listed = subprocess.check_output([git, "ls-files", "-co", "--exclude-standard"], cwd=ROOT, text=True)
    for name in filter(lambda name: (ROOT / name).exists(), listed.splitlines()):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path / "dist", copy], check=True)
        (requirement,) = (tmp_path / "dist").glob("*.whl")
    else:
        author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
        for step in (["init"], ["add", "."], [*author, "commit", "-m", "Test"]):
            subprocess.run([git, *step], cwd=copy, check=True)
        requirement = f"git+{copy.as_uri()}"

    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    python = venv / "bin/python"
    subprocess.run([sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", requirement], check=True)
    shutil.rmtree(copy)
    # Borrows this environment's TensorFlow, but not its editable tfnb: .pth files in there are not read.
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(os.linesep.join(site.getsitepackages()))
    where = [python, "-c", "import tfnb; print(tfnb.__file__)"]
    assert subprocess.check_output(where, cwd=tmp_path, env={}, text=True).startswith(str(venv))

    result = nbval(shutil.copy(LESSONS[0], tmp_path), tmp_path, python, PYTHONPATH="")
    assert result.returncode == 0, result.stdout

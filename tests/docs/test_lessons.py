"""nbval validates the lessons, here and as installed from a wheel. An install from git equals that."""

import hashlib
import os
import shutil
import site
import subprocess
import sys

import nbformat
import pytest
from nbformat.v4 import new_code_cell

from ..support.checkout import ROOT
from ..support.kernel import user_environment
from ..support.lessons import IGNORE_OUTPUT, LESSONS, contents, every_lesson, exercise_of, nbval, originals, read
from ..support.requirements import require_program
from .wrong_answers import WRONG_ANSWERS


def refused(check, reason):
    """A cell that fails unless the check does, for that reason."""
    source = f"""
try:
    exec({check.source!r})
except AssertionError as refusal:
    assert str(refusal).startswith("Not yet: ") and {reason!r} in str(refusal)
else:
    raise AssertionError("The check has passed.")
"""
    return new_code_cell(source, metadata={"tags": [IGNORE_OUTPUT]})


def with_other_answers(notebook):
    """The check also runs before the solution, as for a student who has written nothing, and after wrong answers."""
    solution, check = exercise_of(notebook)
    attempts = [refused(check, ""), solution, check]
    for source, reason in WRONG_ANSWERS[solution.metadata.nbgrader.grade_id].items():
        attempts += [new_code_cell(source, metadata={"tags": [IGNORE_OUTPUT]}), refused(check, reason)]
    notebook.cells[notebook.cells.index(solution) : notebook.cells.index(check) + 1] = attempts
    for cell in attempts:
        cell.metadata.setdefault("tags", []).append("skip-export")
    return notebook


@every_lesson
@pytest.mark.timeout(600)
def test_lesson_gives_its_saved_outputs_and_its_check_passes_only_the_solution(lesson, tmp_path):
    nbformat.write(with_other_answers(read(lesson)), tmp_path / lesson.name)
    result = nbval(lesson.name, tmp_path)
    assert result.returncode == 0 and "skipped" not in result.stdout, result.stdout


def test_nbval_fails_on_a_wrong_device_a_wrong_pane_a_check_that_passes_all_and_a_mistyped_magic(tmp_path):
    text = LESSONS[0].read_text()
    for right, wrong in [
        ("'/job:ps/", "'/job:worker/"),
        ("I am worker:1", "I am worker:7"),
        ("assert isinstance(", "assert True or isinstance("),
        ("%tfcluster stop", "%tfcluster stpo"),
    ]:
        assert right in text
        text = text.replace(right, wrong)
    nbformat.write(with_other_answers(nbformat.reads(text, as_version=4)), tmp_path / "spoiled.ipynb")
    assert "4 failed" in nbval("spoiled.ipynb", tmp_path).stdout


def run(folder, *command):
    environment = user_environment(folder, PYTHONPATH="")
    return subprocess.check_output(command, cwd=folder, env=environment, text=True)


def install(source, folder):
    """Returns a new environment that has only tfnb, from a "wheel" or from "git". Its source is gone by then."""
    git, copy, venv = require_program("git"), folder / "source", folder / "venv"
    # The working tree, not the last commit, and nothing that a build has left in it.
    listed = subprocess.check_output([git, "ls-files", "-co", "--exclude-standard"], cwd=ROOT, text=True)
    for name in filter(lambda name: (ROOT / name).exists(), listed.splitlines()):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)
    if source == "wheel":
        run(folder, sys.executable, "-m", "build", "--outdir", "dist", copy)  # by way of the sdist
        (requirement,) = folder.glob("dist/*.whl")
    else:
        author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
        for step in (["init"], ["add", "."], [*author, "commit", "-m", "Test"]):
            subprocess.run([git, *step], cwd=copy, check=True)
        requirement = f"git+{copy.as_uri()}"
    run(folder, sys.executable, "-m", "venv", "--without-pip", venv)
    run(folder, sys.executable, "-m", "pip", "--python", venv, "install", "--no-deps", requirement)
    shutil.rmtree(copy)
    return venv


@pytest.fixture(scope="module")
def from_a_wheel(tmp_path_factory):
    return install("wheel", tmp_path_factory.mktemp("wheel"))


@pytest.mark.timeout(600)
def test_installed_package_runs_the_first_lesson_outside_the_checkout(from_a_wheel, tmp_path):
    venv = shutil.copytree(from_a_wheel, tmp_path / "venv", symlinks=True)
    python = venv / "bin/python"
    # Borrows this environment's TensorFlow, but not its editable tfnb: .pth files in there are not read.
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(os.linesep.join(site.getsitepackages()))
    where = [python, "-c", "import tfnb; print(tfnb.__file__)"]
    assert subprocess.check_output(where, cwd=tmp_path, env={}, text=True).startswith(str(venv))

    result = nbval(shutil.copy(LESSONS[0], tmp_path), tmp_path, python, PYTHONPATH="")
    assert result.returncode == 0, result.stdout


@pytest.mark.timeout(600)
def test_git_installs_the_same_files_as_a_wheel(from_a_wheel, tmp_path):
    """So what is tested of the wheel holds for it too."""

    def files(venv):
        found = [path for name in ("lib", "share") for path in (venv / name).rglob("*") if path.is_file()]
        # The others tell where the package came from, and where it went.
        kept = [path for path in found if path.suffix != ".pyc" and path.name not in ("RECORD", "direct_url.json")]
        return {str(path.relative_to(venv)): hashlib.sha256(path.read_bytes()).hexdigest() for path in kept}

    from_git = files(install("git", tmp_path))
    assert from_git == files(from_a_wheel) and any(name.endswith("/tfnb/__init__.py") for name in from_git)


@pytest.mark.timeout(600)
def test_a_wheel_brings_the_command_the_lessons_and_the_plugin(from_a_wheel, tmp_path):
    run(tmp_path, from_a_wheel / "bin/tfnb", "lessons", "my course")
    assert contents(tmp_path / "my course") == originals()
    assert list(from_a_wheel.glob("lib/*/site-packages/tfnb/_scripts/startup/sitecustomize.py"))
    plugins = "from importlib.metadata import entry_points; print(*entry_points(group='pytest11').names)"
    assert run(tmp_path, from_a_wheel / "bin/python", "-c", plugins).split() == ["tfnb.pytest_plugin"]

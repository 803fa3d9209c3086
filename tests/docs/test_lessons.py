"""nbval validates the lessons: here, and as installed from a wheel and from git."""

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
from ..support.lessons import IGNORE_OUTPUT, LESSONS, code_cells, contents, every_lesson, exercises, originals, read
from ..support.requirements import require_program


def nbval(notebook, home, python=sys.executable, **variables):
    options = ["--nbval", "--nbval-current-env", "--nbval-sanitize-with", ROOT / "notebooks/nbval.cfg"]
    command = [python, "-m", "pytest", "-q", "-p", "no:cacheprovider", *options, notebook]
    return subprocess.run(command, cwd=home, env=user_environment(home, **variables), capture_output=True, text=True)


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


@pytest.mark.timeout(600)
def test_a_wheel_brings_the_command_the_lessons_and_the_plugin(tmp_path):
    source, venv = tmp_path / "source", tmp_path / "venv"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "*.egg-info", "__pycache__", "build", "dist"))

    def run(*command):
        environment = user_environment(tmp_path, PYTHONPATH="")
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    run(sys.executable, "-m", "build", "--outdir", "dist", source)  # by way of the sdist
    shutil.rmtree(source)
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(sys.executable, "-m", "pip", "--python", venv, "install", "--no-deps", *tmp_path.glob("dist/*.whl"))

    run(venv / "bin/tfnb", "lessons", "my course")
    assert contents(tmp_path / "my course") == originals()
    assert list(venv.glob("lib/*/site-packages/tfnb/_scripts/startup/sitecustomize.py"))
    plugins = "from importlib.metadata import entry_points; print(*entry_points(group='pytest11').names)"
    assert run(venv / "bin/python", "-c", plugins).split() == ["tfnb.pytest_plugin"]

"""The folder that an export writes: its modules and requirements, the user's edits, the command, and nbconvert."""

import inspect
import json
import os
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import nbconvert
import pytest

import tfnb

from ..support.notebooks import notebook_of, write_notebook

START = "%tfcluster start 2"
FILES = {"train.py", "train.sbatch", "kubernetes.yaml", "Dockerfile", ".dockerignore", "requirements.txt"}


@pytest.fixture
def export(tmp_path):
    """Exports cells from the folder `notebook`, which gets those files, into the folder `job`."""

    def export(*cells, files=None, **options):
        for name, text in (files or {}).items():
            (tmp_path / "notebook" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "notebook" / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tfnb.export(write_notebook(tmp_path / "notebook/a.ipynb", [START, *cells]), tmp_path / "job", **options)

    return export


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def pins(result):
    return [line for line in (result.folder / "requirements.txt").read_text().splitlines() if line[0] != "#"]


def test_local_modules_come_along_with_what_they_import(export):
    files = {
        "model.py": "# coding: latin-1\nfrom parts import dense  # é\nimport yaml".encode("latin-1"),
        "parts/__init__.py": "",
        "parts/dense.py": "from . import sizes\ntry:\n    import absent, IPython\nexcept ImportError:\n    pass",
        "parts/sizes.py": "import model\nfrom google.protobuf import text_format",
        "parts/word list.txt": "a",
        "parts/.secret": "b",
        "plain/used.py": "",
        "plain/unused.py": "",
        "src/far.py": "",
        "unused.py": "",
        "rows.csv": "",
    }
    cells = ["%%writefile made.py\nimport plain.used", "import sys\nsys.path.insert(0, 'src')\nimport far\n'rows.csv';"]
    result = export(*cells, "%%tftask\nimport made\ndef f():\n    import model", files=files)
    copied = {"model.py", "plain/used.py", *(name for name in files if name.startswith("parts/") and "/." not in name)}
    assert result.files.keys() == FILES | copied | {"made.py", "far.py"}
    assert (result.folder / "model.py").read_bytes() == files["model.py"]
    assert "!parts/word?list.txt\n" in (result.folder / ".dockerignore").read_text()
    assert pins(result) == [
        f"{it}=={metadata.version(it)}" for it in ("keras", "numpy", "protobuf", "PyYAML", "tensorflow")
    ]
    assert len(result.notes) == 1 and "names 'rows.csv', which" in result.notes[0]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import tfnb\ntfnb.this_task()", "pass the result in"),
        ("import tensorflow as tf\ntf.distribute.MultiWorkerMirroredStrategy()", "Make it in a task cell"),
        ("\nfrom IPython import display", "no Jupyter"),
        ("\nimport absent", "No module 'absent'"),
        ("\nx = (", "not Python"),
    ],
)
def test_a_module_that_would_need_translating_is_refused(export, tmp_path, source, words):
    with pytest.raises(tfnb.Error, match=rf"(?s)helper\.py, line 2: .*{words}"):
        export("%%tftask\nimport helper", files={"helper.py": source})
    assert not (tmp_path / "job").exists()


def test_a_module_named_like_the_program_is_refused(export):
    with pytest.raises(tfnb.Error, match=r"named train\.py"):
        export("import train", files={"train.py": ""})


def test_the_wheel_is_the_running_tfnb_and_needs_no_jupyter(export):
    result = export("%%tftask\nimport keras\nkeras.Sequential().fit()", shape=3)
    assert result.shape == {"worker": 3}
    with zipfile.ZipFile(result.folder / pins(result)[-1]) as wheel:
        assert wheel.read("tfnb/_keras/install.py") == Path(inspect.getfile(tfnb.patch_keras)).read_bytes()
        assert b"jupyter" not in wheel.read(f"tfnb-{tfnb.__version__}.dist-info/METADATA")


def test_an_export_replaces_its_own_files_and_keeps_edited_ones(export):
    first = export("import helper\nx = 1", files={"helper.py": ""})
    assert first.files == dict.fromkeys({*FILES, "helper.py"}, "written")
    assert set(export("import helper\nx = 1").files.values()) == {"unchanged"}
    (first.folder / "train.sbatch").write_text("mine")
    second = export("x = 2")
    changed = {name: outcome for name, outcome in second.files.items() if outcome != "unchanged"}
    assert changed == {"train.py": "written", "train.sbatch": "kept", "helper.py": "removed"}
    assert contents(first.folder).keys() == {*FILES, ".tfnb-export"}
    assert contents(first.folder)["train.sbatch"] == b"mine" and b"x = 2" in contents(first.folder)["train.py"]


@pytest.mark.parametrize("has_record", [True, False])
def test_an_edit_that_is_in_the_way_stops_the_whole_export(export, has_record):
    folder = export("x = 1").folder
    with (folder / "train.py").open("a") as file:
        file.write("# mine\n")
    if not has_record:
        (folder / ".tfnb-export").unlink()
    before = contents(folder)
    with pytest.raises(tfnb.Error, match=r"overwrite .*: train\.py\. Nothing was written"):
        export("import helper", files={"helper.py": ""})
    assert contents(folder) == before
    (folder / "train.py").rename(folder / "mine.py")
    assert export("import helper").files["train.py"] == "written"


def test_the_notebooks_own_folder_keeps_its_modules(tmp_path):
    (tmp_path / "helper.py").write_text("x = 1")
    tfnb.export(write_notebook(tmp_path / "a.ipynb", [START, "import helper"]), tmp_path)
    tfnb.export(write_notebook(tmp_path / "a.ipynb", [START]), tmp_path)
    assert (tmp_path / "helper.py").read_text() == "x = 1"


def test_the_record_is_what_sha256sum_reads_and_reaches_nothing_outside(export, tmp_path):
    folder = export("x = 1").folder
    subprocess.run(["sha256sum", "--check", "--quiet", ".tfnb-export"], cwd=folder, check=True)
    (tmp_path / "outside").touch()
    with (folder / ".tfnb-export").open("a") as record:
        record.write(subprocess.check_output(["sha256sum", "../outside", tmp_path / "outside"], cwd=folder, text=True))
    export("x = 1")
    assert (tmp_path / "outside").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_notebook_reads_the_same_however_it_was_saved(export, tmp_path, encoding):
    expected = (export("%%tftask\nx = 'é'\ny = 2").folder / "train.py").read_bytes()
    notebook = notebook_of([START, "%%tftask\r\nx = 'é'\r\ny = 2"])
    notebook["cells"][0] |= {"source": START, "metadata": {}}
    (tmp_path / "a.ipynb").write_text(json.dumps(notebook, ensure_ascii=False, indent=1), encoding, newline="\r\n")
    assert (tfnb.export(tmp_path / "a.ipynb", tmp_path / "other").folder / "train.py").read_bytes() == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (None, "can't be read"),
        ("print(1)", "not a notebook"),
        ("[]", "format 4"),
        ('{"worksheets": []}', "format 4"),
        ('{"cells": [], "metadata": {"kernelspec": {"language": "R"}}}', "is in R"),
    ],
)
def test_what_is_no_python_notebook_is_refused(tmp_path, text, words):
    if text:
        (tmp_path / "a.ipynb").write_text(text)
    with pytest.raises(tfnb.Error, match=words):
        tfnb.export(tmp_path / "a.ipynb", tmp_path / "job")


def test_a_folder_that_is_a_file_is_refused(export, tmp_path):
    (tmp_path / "job").touch()
    with pytest.raises(tfnb.Error, match="Name another folder"):
        export("x = 1")


def test_the_command(terminal):
    write_notebook(terminal.path / "a.ipynb", ["%tfcluster start 2 1 --gpus 1 --partition big", "x = 1"])
    code, output, errors = terminal.run("export a.ipynb job --shape 8 2 --image team/a:3")
    assert code == 0 and "A job of chief=1 worker=8 ps=2 is in job\n  Written:    train.py\n" in output, errors
    files = contents(terminal.path / "job")
    assert b'"team/a:3"' in files["kubernetes.yaml"] and b"tensorflow[and-cuda]==" in files["requirements.txt"]
    assert b"--ntasks=11" in files["train.sbatch"] and b"--partition=big" in files["train.sbatch"]
    write_notebook(terminal.path / "a.ipynb", [START, "!ls"])
    code, output, errors = terminal.run("export a.ipynb job")
    assert (code, output) == (2, "") and "Cell 2, line 1: !ls" in errors and "Traceback" not in errors


def test_nbconvert_gives_the_same_program(export, tmp_path):
    folder = export("%%tftask\nimport helper", files={"helper.py": ""}).folder
    text, resources = nbconvert.get_exporter("tfnb")().from_filename(os.fspath(tmp_path / "notebook/a.ipynb"))
    assert (text, resources["output_extension"]) == ((folder / "train.py").read_text(), ".py")


def test_an_export_imports_no_tensorflow(tmp_path):
    write_notebook(tmp_path / "a.ipynb", [START, "import keras, tensorflow"])
    code = "import sys, tfnb; tfnb.export('a.ipynb', 'job'); assert not {'tensorflow', 'keras'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)

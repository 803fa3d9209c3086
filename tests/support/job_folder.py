"""Folders like those that an export writes, and batch jobs that are submitted from them."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from tfnb._export.job import PROGRAM, Job
from tfnb._spec.shape import Shape

from .kernel import wait_for

_NOT_ENDED = ("PENDING", "CONFIGURING", "RUNNING", "COMPLETING", "REQUEUED")


def make_job(shape="2", name="census", **options):
    """A job that has a coordinator if it has parameter servers."""
    shape = Shape.parse(shape)
    return Job(name, shape, "ps" in shape.jobs, **options)


def write_folder(folder, files):
    """Writes the files, and small_program.py as the program."""
    folder.mkdir(exist_ok=True)
    shutil.copy(Path(__file__).with_name("small_program.py"), folder / PROGRAM)
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


def reports(folder):
    """By task, the environment that small_program.py had there, with its "pid" and "python"."""
    return {path.stem: json.loads(path.read_text()) for path in folder.glob("*.json")}


class BatchJob:
    """A job that sbatch submits from `folder`. As a context manager, it cancels the job at the end."""

    def __init__(self, network, slurm, folder, *options, script="train.sbatch", **variables):
        self._slurm = slurm
        # Jobs inherit TMPDIR, and `network.leftovers` looks there.
        environment = os.environ | slurm.variables | {"TMPDIR": str(network.folder / "a")} | variables
        command = [*network.prefix("notebook"), "sbatch", "--parsable", *options, script]
        result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=60)
        assert result.returncode == 0, result.stderr
        self.number = result.stdout.strip().partition(";")[0]
        self.log = folder / f"slurm-{self.number}.out"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._slurm.run("scancel", self.number, check=False)
        self.wait()

    @property
    def output(self):
        return self.log.read_text() if self.log.exists() else ""

    def field(self, name):
        """A field of squeue's --Format, such as exit_code."""
        return self._slurm.run("squeue", "--noheader", "--states=all", f"--jobs={self.number}", f"--Format={name}:")

    def wait(self, timeout=120):
        """The job's final state, such as COMPLETED or FAILED."""

        def final_state():
            state = self._slurm.state(self.number)
            return None if state in _NOT_ENDED else state

        return wait_for(final_state, f"job {self.number} to end", timeout)

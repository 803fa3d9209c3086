"""An exported program, as plain processes on two hosts, gives its notebook's result and resumes after a kill."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfnb

from ..support import training_notebooks as notebooks
from ..support.hosts import ADDRESSES, Network
from ..support.kernel import TIMEOUT, user_environment
from ..support.notebooks import cells_of, write_notebook
from ..support.search_path import search_path

JUPYTER = ("IPython", "ipykernel", "ipyparallel", "ipywidgets", "anywidget", "jupyter_client", "nbformat", "zmq")
pytestmark = pytest.mark.timeout(400)


@pytest.fixture(scope="module")
def hosts():
    with Network() as network:
        yield network


class Job:
    """A notebook's export, with only the packages of its requirements file, as far as tfnb and Jupyter go."""

    def __init__(self, hosts, folder, cells):
        self.hosts, self.folder, self.cells = hosts, folder / "job", cells_of(cells)
        self.notebook = write_notebook(folder / "notebook" / "train me.ipynb", cells)
        self.notebook.with_name("data.py").write_text(notebooks.DATA)
        self.shape = tfnb.export(self.notebook, self.folder).shape
        self.packages = folder / "packages"
        self.packages.mkdir()
        if wheels := list(self.folder.glob("*.whl")):
            install = ["install", "--quiet", "--no-index", "--no-deps", "--no-compile", "--target", self.packages]
            subprocess.run([sys.executable, "-m", "pip", *install, *wheels], check=True)
        for name in [*JUPYTER, *([] if wheels else ["tfnb"])]:
            (self.packages / f"{name}.py").write_text(f"raise ModuleNotFoundError('No {name} here', name={name!r})")

    def result_of_notebook(self, kernel):
        kernel.run(f"%cd -q {self.notebook.parent}\nimport sys; sys.modules.pop('data', None)\n%tfcluster stop")
        for cell in self.cells:
            kernel.run(cell)
        return json.loads(self.notebook.with_name("result.json").read_text())

    def run(self, **variables):
        """Returns each task's exit status and output."""
        tasks = [(job, index) for job, count in self.shape.items() for index in range(count)]
        places = {task: ("ab"[number % 2], 2222 + number) for number, task in enumerate(tasks)}
        cluster = {job: [] for job in self.shape}
        for (job, _), (host, port) in places.items():
            cluster[job].append(f"{ADDRESSES[host]}:{port}")

        def run_task(task):
            config = json.dumps({"cluster": cluster, "task": {"type": task[0], "index": task[1]}})
            environment = user_environment(self.folder.parent, PYTHONPATH=search_path(self.packages), **variables)
            command = [*self.hosts.prefix(places[task][0]), sys.executable, "train.py"]
            options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": TIMEOUT * 1.5}
            return subprocess.run(command, cwd=self.folder, env=environment | {"TF_CONFIG": config}, **options)

        with ThreadPoolExecutor(len(tasks)) as pool:
            self.ended = list(pool.map(run_task, tasks))
        self.output = "\n".join(f"== {task}\n{it.stdout}" for task, it in zip(tasks, self.ended, strict=True))
        return [it.returncode for it in self.ended]

    def result(self):
        assert not any(self.run()), self.output
        return json.loads((self.folder / "result.json").read_text())

    def result_after_a_kill(self):
        assert all(self.run(KILL_IN_EPOCH="2")), self.output
        assert self.epochs() == [0, 1] and not (self.folder / "result.json").exists(), self.output
        result = self.result()
        assert self.epochs() == [2, 3], self.output
        return result

    def epochs(self):
        return list(map(int, re.findall(r"began epoch (\d)", self.ended[0].stdout)))


def assert_equal_weights(found, expected):
    for mine, theirs in zip(found.pop("weights"), expected.pop("weights"), strict=True):
        np.testing.assert_array_equal(mine, theirs)
    assert found == expected and found["accuracy"] > 0.8


def test_fit_under_all_reduce(hosts, shared_kernel, tmp_path):
    job = Job(hosts, tmp_path, notebooks.ALL_REDUCE_FIT)
    assert job.shape == {"worker": 2}
    assert_equal_weights(job.result_after_a_kill(), job.result_of_notebook(shared_kernel))


def test_a_custom_loop_under_all_reduce_needs_no_tfnb(hosts, shared_kernel, tmp_path):
    job = Job(hosts, tmp_path, notebooks.ALL_REDUCE_LOOP)
    found = job.result_after_a_kill()
    assert found["rows"] == 901 and "worker:1 step=3 rows=901" in job.output
    assert not list(job.folder.glob("*.whl"))
    assert_equal_weights(found, job.result_of_notebook(shared_kernel))


@pytest.mark.parametrize("cells", [notebooks.SERVERS_FIT, notebooks.SERVERS_LOOP], ids=["fit", "loop"])
def test_parameter_servers(hosts, shared_kernel, tmp_path, cells):
    job = Job(hosts, tmp_path, cells)
    found, expected = job.result_after_a_kill(), job.result_of_notebook(shared_kernel)
    assert job.output.count("The chief has finished.") == sum(job.shape.values()) - 1
    assert bool(list(job.folder.glob("*.whl"))) == (cells == notebooks.SERVERS_FIT)
    assert found.pop("accuracy") == pytest.approx(expected.pop("accuracy"), abs=0.1)
    assert found == expected


def test_the_notebook_and_the_tasks_keep_their_own_names_and_random_numbers(hosts, shared_kernel, tmp_path):
    job = Job(hosts, tmp_path, notebooks.NAMESPACES)
    found = job.result()
    assert found["own numbers"] == found["same data"] == [True, True]
    assert found == job.result_of_notebook(shared_kernel)

"""An exported program, as plain processes on two hosts, gives its notebook's result and resumes after a kill."""

import json
import re
import signal
import subprocess
import sys

import numpy as np
import pytest

import tfnb

from ..support import training_notebooks as notebooks
from ..support.hosts import ADDRESSES
from ..support.job_folder import BatchJob
from ..support.kernel import TIMEOUT, Kernel, user_environment, wait_for
from ..support.notebooks import cells_of, write_notebook
from ..support.search_path import search_path

JUPYTER = ("IPython", "ipykernel", "ipyparallel", "ipywidgets", "anywidget", "jupyter_client", "nbformat", "zmq")
pytestmark = pytest.mark.timeout(400)


@pytest.fixture(scope="module")
def module_kernel():
    """Not the shared one, since these notebooks set seeds."""
    with Kernel() as kernel:
        yield kernel.share()


class Job:
    """A notebook's export, with only the packages of its requirements file, as far as tfnb and Jupyter go."""

    def __init__(self, network, folder, cells):
        self.network, self.folder, self.cells = network, folder / "job", cells_of(cells)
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

    def run(self, victim="chief", **variables):
        """Returns each task's exit status. `victim` is the job whose first task KILL_IN_EPOCH kills."""
        tasks = [(job, index) for job, count in self.shape.items() for index in range(count)]
        places = {task: ("ab"[number % 2], 2222 + number) for number, task in enumerate(tasks)}
        cluster = {job: [] for job in self.shape}
        for (job, _), (host, port) in places.items():
            cluster[job].append(f"{ADDRESSES[host]}:{port}")
        environment = user_environment(self.folder.parent, PYTHONPATH=search_path(self.packages), **variables)
        logs, processes = {task: self.folder.parent / "{}-{}.log".format(*task) for task in tasks}, {}
        try:
            for task in reversed(tasks):
                environment["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": {"type": task[0], "index": task[1]}})
                environment |= {"VICTIM": str(processes[victim, 0].pid)} if (victim, 0) in processes else {}
                command = [*self.network.prefix(places[task][0]), sys.executable, "train.py"]
                with logs[task].open("w") as log:
                    processes[task] = subprocess.Popen(
                        command, cwd=self.folder, env=environment, stdout=log, stderr=log
                    )
            return [processes[task].wait(1.5 * TIMEOUT) for task in tasks]
        finally:
            for process in processes.values():
                process.kill()
                process.wait()
            self.outputs = [log.read_text() for log in logs.values()]
            self.output = "\n".join(f"== {task}\n{text}" for task, text in zip(tasks, self.outputs, strict=True))
            print(self.output)

    def result(self):
        assert not any(self.run())
        return json.loads((self.folder / "result.json").read_text())

    def result_after_a_kill(self):
        assert all(self.run(KILL_IN_EPOCH="2"))
        assert self.epochs() == [0, 1] and not (self.folder / "result.json").exists()
        result = self.result()
        assert self.epochs() == [2, 3]
        return result

    def epochs(self):
        return list(map(int, re.findall(r"began epoch (\d)", self.outputs[0])))


def assert_equal_weights(found, expected):
    for mine, theirs in zip(found.pop("weights"), expected.pop("weights"), strict=True):
        np.testing.assert_array_equal(mine, theirs)
    assert found == expected and found["accuracy"] > 0.8


def test_fit_under_all_reduce(network, kernel, tmp_path):
    job = Job(network, tmp_path, notebooks.ALL_REDUCE_FIT)
    assert job.shape == {"worker": 2}
    assert_equal_weights(job.result_after_a_kill(), job.result_of_notebook(kernel))


def test_a_custom_loop_under_all_reduce_needs_no_tfnb(network, kernel, tmp_path):
    job = Job(network, tmp_path, notebooks.ALL_REDUCE_LOOP)
    found = job.result_after_a_kill()
    assert found["rows"] == 901 and "worker:1 step=3 rows=901" in job.output
    assert not list(job.folder.glob("*.whl"))
    assert_equal_weights(found, job.result_of_notebook(kernel))


@pytest.mark.parametrize("cells", [notebooks.SERVERS_FIT, notebooks.SERVERS_LOOP], ids=["fit", "loop"])
def test_parameter_servers(network, kernel, tmp_path, cells):
    job = Job(network, tmp_path, cells)
    found, expected = job.result_after_a_kill(), job.result_of_notebook(kernel)
    assert job.output.count("The chief has finished.") == sum(job.shape.values()) - 1
    assert bool(list(job.folder.glob("*.whl"))) == (cells == notebooks.SERVERS_FIT)
    assert found.pop("accuracy") == pytest.approx(expected.pop("accuracy"), abs=0.1)
    assert found == expected


def test_the_notebook_and_the_tasks_keep_their_own_names_and_random_numbers(network, kernel, tmp_path):
    job = Job(network, tmp_path, notebooks.NAMESPACES)
    found = job.result()
    assert found["own numbers"] == found["same data"] == [True, True]
    assert found == job.result_of_notebook(kernel)


def test_the_chief_finishes_and_exits_although_a_worker_has_died(network, tmp_path):
    job = Job(network, tmp_path, notebooks.SERVERS_FIT)
    assert job.run(victim="worker", KILL_IN_EPOCH="2") == [0, -signal.SIGKILL, 0, 0]
    assert job.epochs() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("cells", "jobs", "words"),
    [
        (notebooks.ALL_REDUCE_LOOP, ["worker", "ps"], "Take ps out"),
        (notebooks.SERVERS_LOOP, ["worker"], "no chief:0, ps:0"),
    ],
    ids=["all-reduce", "servers"],
)
def test_a_tf_config_for_the_other_style_is_refused(network, tmp_path, cells, jobs, words):
    job = Job(network, tmp_path, cells)
    config = {"cluster": {name: ["localhost:2222"] for name in jobs}, "task": {"type": "worker", "index": 0}}
    command = [*network.prefix("a"), sys.executable, job.folder / "train.py"]
    environment = user_environment(tmp_path, TF_CONFIG=json.dumps(config))
    ended = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=TIMEOUT)
    assert ended.returncode == 1 and words in ended.stderr


def test_sbatch_runs_it_on_two_nodes_fails_with_a_task_and_resumes(network, slurm, tmp_path):
    job = Job(network, tmp_path, notebooks.SERVERS_FIT)
    variables = {"PYTHONPATH": search_path(job.packages)}
    for kill, state, epochs in [("2", "FAILED", ["0", "1"]), ("", "COMPLETED", ["2", "3"])]:
        with BatchJob(network, slurm, job.folder, "--nodes=2", KILL_IN_EPOCH=kill, **variables) as batch:
            assert batch.wait(1.5 * TIMEOUT) == state, batch.output
        assert re.findall(r"\[chief:0\] began epoch (\d)", batch.output) == epochs, batch.output
        assert set(re.findall(r"\] On (\w) at", batch.output)) == {"a", "b"}
        wait_for(
            lambda: not [it for host in "ab" for it in network.leftovers(host) if isinstance(it, str)], "no process"
        )
    assert json.loads((job.folder / "result.json").read_text())["steps"] == 4 * 29

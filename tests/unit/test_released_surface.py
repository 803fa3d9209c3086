"""The public surface of 0.1.0 that needs no kernel: names, parameters, the command and the pytest fixture.

Additions pass. A failure means that users' code would break, so mend tfnb and not these lists.
tests/kernel/test_released_surface.py has the rest. Neither imports a private module.
"""

import re
import subprocess
import sys

import pytest

import tfnb
import tfnb.pytest_plugin

from ..support.kernel import user_environment
from ..support.surface import changes, parameters

CLASSES = ["Cluster", "Error", "Task", "TaskError"]
FUNCTIONS = {
    "bench": "source=None, destination=None, *, sizes=(0.01, 0.1, 1.0, 10.0, 100.0), rounds=5",
    "connect": "source=None, *, only=None, replace=False",
    "create_local_cluster": (
        "num_workers, num_ps, protocol='grpc', worker_config=None, ps_config=None, *, has_chief=False, has_eval=False"
    ),
    "current": "",
    "device": "name, *, variables=None, balance='size', strict=False, graph=None",
    "parse_tf_config": "source",
    "profile": "on=None, *, limit=30.0",
    "run_script": (
        "shape, script, args=(), *, tf1=False, legacy_keras=False, env=None, timeout=None, grace=10.0, logs=None, "
        "gpus=None"
    ),
    "start": (
        "workers, ps=0, *, cpus=1, threads=None, env=None, legacy_keras=False, gpus=None, hosts=None, launcher=None, "
        "python=None, slurm=None, replace=False"
    ),
    "this_task": "",
    "trace_placement": "",
    "variables": "within=None",
}
CLUSTER_METHODS = {
    "__enter__": "",
    "__getitem__": "name",
    "debug": "task=None",
    "interrupt": "on='all'",
    "kill": "on",
    "metrics": "",
    "pause": "on, seconds=10.0",
    "pull": "name, on=None",
    "push": "values, on=None",
    "resolver": "",
    "restart": "on='all'",
    "resume": "on='all'",
    "run": "code, on=None, *, timeout=None",
    "stack": "on='all'",
    "stop": "",
    "submit": "code, on=None, *, timeout=None",
    "tf_config": "task",
}
RUN_FLAGS = ["--tf1", "--legacy-keras", "--env K=V", "--gpus 0", "--timeout 5", "--grace 5", "--logs kept", "--"]


def test_names_and_version():
    assert {*CLASSES, *FUNCTIONS} <= set(tfnb.__all__) & set(dir(tfnb))
    assert all(isinstance(getattr(tfnb, name), type) for name in CLASSES)
    assert tuple(map(int, re.match(r"(\d+)\.(\d+)\.(\d+)", tfnb.__version__).groups())) >= (0, 1, 0)
    assert callable(tfnb.load_ipython_extension) and callable(tfnb.unload_ipython_extension)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function(name):
    assert not changes(parameters(getattr(tfnb, name)), FUNCTIONS[name])


@pytest.mark.parametrize("name", CLUSTER_METHODS)
def test_method_of_cluster(name):
    assert not changes(parameters(getattr(tfnb.Cluster, name)), CLUSTER_METHODS[name])


def test_errors():
    assert issubclass(tfnb.TaskError, tfnb.Error) and issubclass(tfnb.Error, Exception)
    for kind in (tfnb.Error, tfnb.TaskError):
        assert not changes(parameters(kind.__init__), "cause, fix=''")


def test_tf_config():
    config = tfnb.parse_tf_config({"cluster": {"ps": ["a:1"]}, "task": {"type": "ps", "index": 0}, "rpc_layer": "grpc"})
    assert (config.jobs, config.task_type, config.task_id, config.rpc_layer) == ({"ps": {0: "a:1"}}, "ps", 0, "grpc")


def test_the_pytest_fixture(request):
    assert request.config.pluginmanager.is_registered(tfnb.pytest_plugin)
    assert callable(request.getfixturevalue("tfnb_cluster"))


@pytest.mark.parametrize("line", ["help", "-h", "--help", "run -h", "lessons --help"])
def test_the_commands_help(terminal, line):
    status, output, _ = terminal.run(line)
    assert status == 0 and "tfnb run" in output and "tfnb lessons" in output


def test_the_commands_version(terminal):
    assert terminal.run("--version")[:2] == (0, f"tfnb {tfnb.__version__}\n")


@pytest.mark.parametrize(("line", "folder"), [("lessons", "tfnb-lessons"), ("lessons mine", "mine")])
def test_the_lessons_command(terminal, line, folder):
    assert terminal.run(line)[0] == 0 and (terminal.path / folder / "census.py").is_file()


@pytest.mark.parametrize("flag", [*RUN_FLAGS, "--no-such-flag", "--tf1 5"])
def test_flag_of_the_run_command(terminal, flag):
    """The script is looked for only once the whole line has been accepted. The last two cases show that."""
    status, _, errors = terminal.run(f"run 1 1 {flag} missing.py")
    assert status == 2 and ("no file 'missing.py'" in errors) == (flag in RUN_FLAGS), errors


def test_tfnb_warm_is_read_when_the_extension_loads(tmp_path):
    command = [sys.executable, "-m", "IPython", "-c", "%load_ext tfnb"]
    result = subprocess.run(command, env=user_environment(tmp_path, TFNB_WARM="tepid"), capture_output=True, text=True)
    assert {"TFNB_WARM", "tepid", "0", "1"} <= set(re.findall(r"\w+", result.stdout + result.stderr))


@pytest.mark.parametrize(
    ("present", "breaks"),
    [
        (lambda a, b=1, *, c=2, d=3: None, False),
        (lambda a, b=1, new=0, *, c=2, newer=0, d=3, **more: None, False),
        (lambda a, b=1, *, c=2: None, True),
        (lambda renamed, b=1, *, c=2, d=3: None, True),
        (lambda a, b=0, *, c=2, d=3: None, True),
        (lambda a, *, b=1, c=2, d=3: None, True),
        (lambda a, b=1, *, d=3, c=2: None, True),
        (lambda a, new=0, b=1, *, c=2, d=3: None, True),
        (lambda a, b=1, *, c=2, d=3, new: None, True),
    ],
    ids=["same", "added", "removed", "renamed", "default", "kind", "order", "inserted", "required"],
)
def test_the_comparison_lets_only_additions_pass(present, breaks):
    assert bool(changes(parameters(present), "a, b=1, *, c=2, d=3")) == breaks

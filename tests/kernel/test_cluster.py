"""%tfcluster: start, status, config and stop, and what bad input does."""

import json
import re

import pytest

from ..support.kernel import WIDGET
from ..support.processes import is_running


def test_tasks_are_processes_with_a_server_and_an_engine(nb):
    tasks = nb.value("[(t.name, t.pid, t.address, t.target, t.device) for t in tfnb.current().tasks]")
    inside = nb.value("""tfnb.current().run(
        "import os; os.getpid(), type(task.server).__name__, type(get_ipython().kernel).__name__", on="all")""")
    assert len({pid for _, pid, *_ in tasks} | {nb.process.pid}) == 4
    for name, pid, address, target, _ in tasks:
        assert inside[name] == (pid, "Server", "IPythonParallelKernel")
        assert target == f"grpc://{address}"
    assert tasks[2][4] == "/job:ps/replica:0/task:0"
    assert nb.value("tfnb.current().spec.as_dict()") == {
        "worker": [tasks[0][2], tasks[1][2]],
        "ps": [tasks[2][2]],
    }


def test_start_shows_progress_then_the_dashboard_and_no_noise(no_cluster):
    cell = no_cluster.run("%tfcluster start 2 1")
    assert any("Starting tasks" in html for html in cell.widget_html)
    assert not cell.stderr
    assert re.search(r"ps:0 +idle +127\.0\.0\.1:\d+ +CPU:0", cell.text)
    assert len(cell.data(WIDGET)) == 1


def test_dashboard_follows_state_usage_and_output(nb):
    (view,) = nb.run("%tfcluster").data(WIDGET)
    nb.run("%%tftask worker:1 --background\nprint('<tick>'); import time; time.sleep(3600)")

    def row():
        return re.search(r'<tr data-task="worker:1">.*?</tr>', nb.widgets[view["model_id"]])[0]

    nb.wait(lambda: re.search(r">busy<.*\d%<.*\d MB<.*&lt;tick&gt;", row()), "the worker's row")
    nb.run("%tfcluster stop")
    nb.wait(lambda: ">stopped<" in row(), "the stop to show")


def test_the_same_start_keeps_the_cluster_and_another_needs_replace(nb):
    before = nb.task_process("ps:0")
    nb.run("%tfcluster start ps=1 worker=2")
    assert "--replace" in nb.fail("%tfcluster start 1", "Error").traceback
    assert "--replace" in nb.fail("%tfcluster start 2 1 --cpus 2", "Error").traceback
    assert nb.task_process("ps:0") == before
    nb.run("%tfcluster start 1 --replace")
    assert nb.states() == {"worker:0": "idle"}
    assert not is_running(before)


def test_any_job_names_and_the_options(no_cluster):
    nb = no_cluster
    nb.run("%tfcluster start master=1 local=2 evaluator=1 --cpus 3 --threads 1 --env 'GREETING=a b#c' --env N=1")
    seen = nb.value("""tfnb.current().run(lambda: (
        task.is_chief, len(tf.config.list_logical_devices("CPU")), os.environ["GREETING"],
        tf.config.threading.get_intra_op_parallelism_threads()))""")
    assert seen == {
        "master:0": (True, 3, "a b#c", 1),
        "local:0": (False, 3, "a b#c", 1),
        "local:1": (False, 3, "a b#c", 1),
    }
    assert (
        nb.run("%%tfdevice local:1/cpu:2\n(tf.ones(2) + 1).device").text == "'/job:local/replica:0/task:1/device:CPU:2'"
    )
    assert not nb.value("'GREETING' in os.environ")


def test_a_variable_that_tensorflow_reads_at_import_takes_effect(no_cluster):
    no_cluster.run("%tfcluster start 1 --env TF_USE_LEGACY_KERAS=1")
    assert no_cluster.value("tfnb.current().run('tf.keras.layers.Dense.__module__[:8]')") == {"worker:0": "tf_keras"}
    # Python reads this as it starts. With PYTHONOPTIMIZE, it would also compile all of TensorFlow again.
    no_cluster.run("%tfcluster start 1 --env PYTHONINTMAXSTRDIGITS=5000 --replace")
    assert no_cluster.value("tfnb.current().run('import sys; sys.flags.int_max_str_digits')") == {"worker:0": 5000}


def test_config_shows_what_task_cells_see(nb):
    text = nb.run("%tfcluster config worker:1").text
    seen = nb.value("""tfnb.current().run("import os; os.environ['TF_CONFIG']")""")["worker:1"]
    assert seen in text and nb.value("tfnb.current()['ps:0'].address") in text
    assert json.loads(seen)["task"] == {"type": "worker", "index": 1}
    assert list(json.loads(seen)["cluster"]) == ["worker"]


def test_children_do_not_inherit_the_clients_settings(nb):
    assert nb.value("""tfnb.current().run("import os; os.system('env | grep -q GRPC_FAIL_FAST')")""")["worker:0"]
    assert "GRPC_FAIL_FAST" not in nb.run("!env").text


def test_context_manager_stops_and_old_objects_say_so(no_cluster):
    nb = no_cluster
    nb.run("with tfnb.start({'chief': 1}, ps=1) as old:\n    old.run('print(\"kept\")')")
    assert nb.value("[task.state for task in old.tasks]") == ["stopped", "stopped"]
    assert "kept" in nb.value("old['chief:0'].output")
    assert "has stopped" in nb.fail("old.run('1')", "Error").traceback


def test_a_shape_that_does_not_fit_in_memory_is_refused(nb):
    nb.run("""
        from unittest import mock
        from tfnb._launch import capacity
        assert capacity.available_memory() > 0
    """)
    cell = nb.fail("with mock.patch.object(capacity, 'available_memory', lambda: 10**9): tfnb.start(64, replace=True)")
    assert re.search(r"64 tasks would need about [\d.]+ GB of memory.*\nStart at most \d+ tasks", cell.traceback)
    assert set(nb.states().values()) == {"idle"}


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("%tfcluster start two", "'two' is not a number of tasks"),
        ("%tfcluster start 0 --replace", "at least one task"),
        ("%tfcluster start 5000 --replace", "the limit is 128"),
        ("%tfcluster start -1", "'-1' is not a number of tasks"),
        ("%tfcluster start", "shape is missing"),
        ("%tfcluster start 2 1 --replce", "Did you mean --replace?"),
        ("%tfcluster start 2 1 --replace --cpus 0", "cpus is 0"),
        ("%tfcluster start 2 1 --replace --env NAME", "NAME=value"),
        ("%tfcluster start {undefined_name}", "`undefined_name` is not defined"),
        ("%tfcluster strat 2 1", "Did you mean start?"),
        ("%tfcluster stop worker:0", "%tfcluster kill TASKS"),
        ("%tfcluster kill", "Usage: %tfcluster kill TASKS"),
        ("%tfcluster kill worker:0 ps:3", "no task ps:3"),
        ("%tfcluster pause ps --for nan", "number of seconds"),
        ("%%tfdevice ps:3\n1", "worker:0-1 ps:0"),
        ("%%tfdevice wroker:0\n1", "Did you mean worker?"),
        ("%%tfdevice /job:ps/cpu:1\n1", "--cpus 2"),
        ("%%tfdevice /task:0\n1", "which job"),
        ("%%tfdevice 'ps:0\n1", "quote is not closed"),
        ("%%tfdevice\n1", "Usage: %%tfdevice DEVICE"),
        ("%%tftask wroker\n1", "Did you mean worker?"),
        ("%%tftask --timeout soon\n1", "'soon' is not a number of seconds"),
        ("%tfpush no_such_name", "no name 'no_such_name'"),
        ("tfnb.start(2.5, replace=True)", "2.5 is not a number of worker tasks"),
        ("tfnb.current()['worker']", "names 2 tasks"),
    ],
)
def test_bad_input_is_a_short_error_and_changes_nothing(nb, code, expected):
    pids = "[(task.pid, task.state) for task in tfnb.current().tasks]"
    before = nb.value(pids)
    text = nb.fail(code, "Error").traceback
    assert text.startswith("tfnb.Error: ") and expected in text
    assert len(text.splitlines()) <= 3
    assert nb.value(pids) == before


@pytest.mark.parametrize(
    "code",
    [
        "%%tfdevice ps:0\n1",
        "%%tftask\n1",
        "%tfpush os",
        "%tfpull x",
        "%tfwait",
        "%tfcluster",
        "tfnb.current()",
    ],
)
def test_no_cluster_yet(no_cluster, code):
    assert "%tfcluster start 2 1" in no_cluster.fail(code, "Error").traceback

"""What a magic does, Python can do too."""

import re
from pathlib import Path

from ..support.checkout import ROOT


def test_tf1_code_runs_in_a_fresh_graph_and_leaves_the_task_eager(nb):
    code = "[tf.executing_eagerly(), hasattr(tf, 'placeholder')]"
    assert nb.value(f"tfnb.current().run({code!r}, 'worker:0', tf1=True)") == {"worker:0": [False, True]}
    assert nb.value(f"tfnb.current().submit({code!r}, 'worker:0', tf1=True).wait()") == {"worker:0": [False, True]}
    assert nb.value("tfnb.current().run(lambda: tf.executing_eagerly(), 'ps', tf1=True)") == {"ps:0": False}
    assert nb.value(f"tfnb.current().run({code!r}, 'worker:0')") == {"worker:0": [True, False]}


def test_logs_has_each_tasks_output_and_the_notebooks_noise(nb):
    nb.run("%%tftask worker:1\nprint('a line for the log')")
    assert nb.value("list(tfnb.logs())") == ["worker:0", "worker:1", "ps:0", "notebook"]
    assert nb.value("['a line for the log' in text for text in tfnb.logs('worker').values()]") == [False, True]
    nb.run("%tfcluster stop")
    assert nb.value("list(tfnb.logs('notebook'))") == ["notebook"]


def test_execute_gives_the_text_of_a_value_that_cannot_be_copied(nb):
    assert nb.value("tfnb.current().execute('task').finish()") == {f"worker:{i}": f"<task worker:{i}>" for i in (0, 1)}
    cell = nb.fail("tfnb.current().execute('1 / 0', 'ps', name='Setup', first_line='header').finish()", "TaskError")
    assert "Setup, line 2" in cell.traceback


def test_wait_joins_outstanding_work_and_stack_shows_it(nb):
    nb.run("%%tftask worker:0 --background\nimport os, time\nwhile not os.path.exists('go'): time.sleep(0.01)\n1 / 0")
    assert nb.value("[result.done for result in tfnb.current().outstanding]") == [False]
    nb.until("'while not os.path.exists' in str(tfnb.stack('worker:0'))")
    assert "timed out" in nb.fail("tfnb.current().wait(0.05)", "Error").traceback
    (nb.cwd / "go").touch()
    assert "ZeroDivisionError" in nb.fail("tfnb.current().wait()", "TaskError").traceback
    assert nb.value("tfnb.current().outstanding") == []


def test_results_have_exported_types(nb):
    nb.run("""
        cluster = tfnb.current()
        with tfnb.trace_placement() as report, tfnb.profile() as profile, tfnb.device("ps:0"):
            w = tf.Variable(1.0)
        cluster.run("task.log(loss=1)")
        assert cluster.run("import tfnb; type(task) is tfnb.ThisTask", "ps") == {"ps:0": True}
        values = {
            "AsyncResult": cluster.submit("1"), "Curve": cluster.metrics()["loss"]["worker:0"], "Logs": tfnb.logs(),
            "PlacementReport": report, "Profile": profile, "Stacks": tfnb.stack("ps"), "Variable": tfnb.variables(w)[0],
            "TaskState": cluster["ps"].state, "TFConfig": tfnb.parse_tf_config("{}"), "Task": cluster.select("ps")[0],
        }
        cluster.wait()
        values["Rates"] = tfnb.bench(sizes=[0.001], rounds=1)
    """)
    assert nb.value("[name for name, value in values.items() if type(value) is not getattr(tfnb, name)]") == []


def test_errors_from_tasks_keep_their_fix_apart(nb):
    nb.run("""
        def parts(call):
            try: call()
            except tfnb.Error as error: return error.cause, error.fix
        cluster, only_here = tfnb.current(), 1
    """)
    cause, fix = nb.value("parts(lambda: cluster.run('only_here'))")
    assert "NameError" in cause and "%tfpush" not in cause and fix.endswith("%tfpush only_here")
    nb.run("cluster.kill('ps')")
    killed = ("ps:0 was killed (SIGKILL).", "Bring it back with: %tfcluster restart ps:0")
    assert nb.value("parts(lambda: cluster.run('1', 'ps'))") == nb.value("parts(lambda: cluster.pause('ps'))") == killed


def test_the_manuals_way_to_a_debug_log_gives_one(new_kernel):
    section = (ROOT / "docs" / "troubleshooting.md").read_text().partition("## For a bug report")[2]
    kernel = new_kernel()
    first = kernel.run(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1])
    later = kernel.run("%tfcluster start 1\n%tfcluster kill worker\n%tfcluster stop")
    log = Path(kernel.cwd, "tfnb.log").read_text()
    assert "Launched worker:0" in log and "worker:0 was killed" in log and "tfnb._launch.forkserver" in log
    assert "Launched" not in first.text + later.text

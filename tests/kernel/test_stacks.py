"""Where tasks are, and what silent ones wait for."""

import pytest
from jupyter_client.session import Session

from ..support.kernel import WIDGET, wait_for


def stack_when(nb, wanted, tasks=""):
    nb.until(f"{wanted!r} in tfnb.current().stack()")
    return nb.run(f"%tfcluster stack {tasks}")


def hint(nb, cell, text):
    return nb.wait(lambda: next((html for html in cell.widget_html if text in html), None), text, timeout=40)


def test_tasks_at_one_place_are_grouped_and_the_odd_one_is_first(nb):
    nb.run("""
        %%tftask all --background
        import time
        def nap():
            time.sleep(600)  # <b>together</b>
        if task.name == "worker:1":
            tf.queue.FIFOQueue(1, tf.int32).dequeue()
        nap()
    """)
    nb.until("tfnb.current().stack('worker:0 ps').startswith('worker:0 ps:0: running')")
    cell = stack_when(nb, "queue that is empty")
    odd, others = cell.text.split("worker:0 ps:0: running\n")
    assert odd.startswith("worker:1: running, or waiting for a queue") and "line 6\n    tf.queue.FIFOQueue" in odd
    assert "line 7\n    nap()" in others and "line 4, in nap\n    time.sleep(600)" in others
    assert "ipykernel" not in cell.text and "tfnb/" not in cell.text
    assert "&lt;b&gt;together" in cell.data("text/html")[0]
    nb.run("%tfcluster restart")


def test_native_code_that_holds_the_gil_is_no_obstacle(nb):
    nb.run("%%tftask worker:0 --background\nimport ctypes\nctypes.PyDLL(None).system(b'sleep 600')")
    assert "line 3\n    ctypes.PyDLL(None).system(" in stack_when(nb, "holds the GIL", "worker:0").text
    assert nb.states()["worker:0"] == "busy"
    nb.run("%tfcluster restart worker:0")


def test_idle_paused_and_dead_tasks_say_so(nb):
    nb.run("%tfcluster kill worker:1\n%tfcluster pause ps --for 100")
    assert nb.run("%tfcluster stack").text == "worker:0: idle\nworker:1: was killed (SIGKILL)\nps:0: paused"
    nb.run("%tfcluster resume")
    assert "no job named 'wroker'" in nb.fail("%tfcluster stack wroker", "Error").text


def test_users_threads_are_shown(nb):
    nb.run("""
        %%tftask worker:0
        import threading
        stop = threading.Event()
        def feed():
            stop.wait()
        threading.Thread(target=feed, name="feeder").start()
    """)
    assert "Thread feeder" in stack_when(nb, "stop.wait()").text
    nb.run("%%tftask worker:0\nstop.set()")


@pytest.mark.parametrize("wrap", ["", "tf.function"])
def test_hint_names_the_collective_and_the_peer_that_has_finished(nb, wrap):
    cell = nb.begin(f"""
        %%tftask
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        def total():
            return strategy.reduce("sum", strategy.run(lambda: tf.constant(1.0)), axis=None)
        if task.index == 0:
            {wrap}(total)()
    """)
    hint(nb, cell, "worker:0 waits in a collective; worker:1 has finished")
    assert "waits in" not in nb.interrupt(cell).text


@pytest.mark.parametrize(
    ("line", "statement", "expected"),
    [
        ("", "task.server.join()", "worker:0 waits in server.join(), which never returns"),
        ("--tf1", "tf.Session(task.target).run(tf.FIFOQueue(1, tf.int32).dequeue())", "for a queue that is empty"),
        ("", "import time; time.sleep(600)", "worker:0 is idle at line 2: import time; time.sleep(600)"),
    ],
)
def test_hint_says_what_a_task_waits_for(nb, line, statement, expected):
    hint(nb, nb.run(f"%%tftask worker:0 --background {line}\n{statement}"), expected)
    nb.run("%tfcluster restart worker:0")


def test_a_task_that_prints_or_computes_gets_no_hint(nb):
    cell = nb.run("""
        %%tftask all --background
        import time
        while task.name == "worker:0":
            print("."); time.sleep(0.2)
        while task.name == "worker:1": pass
        time.sleep(600)
    """)
    assert hint(nb, cell, "ps:0 is idle at line 6").count("tfnb-hint") == 1
    nb.run("%tfcluster interrupt")


def test_a_scripts_processes_are_covered_too(nb):
    (nb.cwd / "waits.py").write_text("import os, time\nwhile not os.path.exists('onward'): time.sleep(0.05)\n")
    nb.run("import threading; script = threading.Thread(target=tfnb.run_script, args=(2, 'waits.py')); script.start()")
    text = wait_for(lambda: "worker:0-1: running" in (text := nb.run("%tfcluster stack").text) and text, "the run")
    assert text.startswith("Run of waits.py") and text.endswith("Cluster\nworker:0-1 ps:0: idle")
    nb.run("open('onward', 'w').close(); script.join()")


def test_a_scripts_timeout_says_where_it_was(nb):
    (nb.cwd / "stuck.py").write_text("import time\ntime.sleep(600)\n")
    nb.run("%%writefile quick.py\npass")
    nb.run("%tfrun 1 quick.py")  # so that the timeout is not spent on loading TensorFlow
    assert "stuck.py, line 2\n    time.sleep(600)" in nb.fail("%tfrun 1 --timeout 8 stuck.py").text


def test_a_button_reaches_a_busy_kernel_only_with_the_kernels_key(nb):
    model = nb.run("%tfcluster status").data(WIDGET)[0]["model_id"]
    cell = nb.begin_blocked("time.sleep(600)")

    def press(session, action, task):
        content = {"comm_id": model, "data": {"method": "custom", "content": {"action": action, "task": task}}}
        session.send(nb.client.shell_channel.socket, "comm_msg", content)

    press(Session(key=b"not the kernel's"), "kill", "worker:0")
    press(nb.client.session, "kill", "worker:1")
    nb.wait(lambda: "dead: worker:1" in nb.widgets[model], "the kill")
    nb.interrupt(cell)
    assert nb.states() == {"worker:0": "idle", "worker:1": "dead", "ps:0": "idle"}

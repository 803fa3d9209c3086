"""Jupyter's Interrupt gives the prompt back, and variables keep their values."""

import contextlib
import ctypes
import os
import re
import signal
from pathlib import Path

import psutil
import pytest

from ..support.kernel import wait_for
from ..support.processes import is_running

TF1_GRAPH = """
graph = tf.Graph()
with graph.as_default(), tf.device("/job:ps/task:0"):
    dequeue = tf.queue.FIFOQueue(1, tf.int32).dequeue()
    answer = tf.constant(41) + 1
session = tf.compat.v1.Session(tfnb.current()["worker:0"].target, graph=graph)
assert session.run(answer) == 42
"""


@pytest.fixture
def nb(nb):
    nb.run("""
        with tfnb.device("ps:0"): on_ps = tf.Variable(1.0)
        with tfnb.device("worker:1"): on_worker = tf.Variable(2.0)
    """)
    return nb


def assert_plainly_interrupted(nb, cell):
    nb.interrupt(cell)
    assert cell.error["ename"] == "KeyboardInterrupt", cell.text
    assert "During handling" not in cell.traceback and "tfnb/" not in cell.traceback


def assert_variables_survive(nb):
    assert nb.value("[float(on_ps.assign_add(1)), float(on_worker.assign_add(1))]") == [2.0, 3.0]


def test_dequeue_on_an_empty_remote_queue(nb):
    nb.run("with tfnb.device('ps:0'): queue = tf.queue.FIFOQueue(2, tf.int32)")
    cell = nb.begin_blocked("with tfnb.device('ps:0'): queue.dequeue()")
    assert_plainly_interrupted(nb, cell)
    assert "queue.dequeue()" in cell.traceback and "tensorflow/python" not in cell.traceback
    assert_variables_survive(nb)
    # The abandoned dequeue must not swallow the next element.
    assert nb.run("%%tfdevice ps:0\nqueue.enqueue(5)\nint(queue.dequeue())").text == "5"


def test_the_interrupt_can_be_caught_as_keyboard_interrupt(nb):
    blocked = "with tfnb.device('ps:0'): tf.queue.FIFOQueue(1, tf.int32).dequeue()"
    code = f"try:\n    {blocked}\nexcept KeyboardInterrupt: print('caught')"
    cell = nb.interrupt(nb.begin_blocked(code))
    assert not cell.error and "caught" in cell.text


def test_endless_remote_while_loop_stops_on_the_task_too(nb):
    nb.run("spin = tf.function(lambda x: tf.while_loop(lambda i: i >= 0, lambda i: [i * 1.0], [x]))")
    worker = nb.task_process("worker:0")
    assert_plainly_interrupted(nb, nb.begin_blocked("with tfnb.device('worker:0'): spin(tf.ones(()))"))
    assert_variables_survive(nb)
    wait_for(lambda: worker.cpu_percent(0.2) < 20, "the loop to be cancelled", 30)


def test_session_run(nb):
    nb.run(TF1_GRAPH)
    cell = nb.begin_blocked("session.run(dequeue)")
    assert_plainly_interrupted(nb, cell)
    assert "grpc_error_string" not in cell.stderr
    assert_variables_survive(nb)
    assert nb.value("int(session.run(answer))") == 42
    nb.run("session.close()")


def test_session_whose_master_dies_fails_by_itself(nb):
    nb.run(TF1_GRAPH)
    master = nb.task_process("worker:0")
    cell = nb.begin_blocked("session.run(dequeue)")
    master.kill()
    assert nb.finish(cell).error["ename"] == "UnavailableError"
    assert "master, worker:0, died (SIGKILL)" in cell.traceback
    assert "%tfcluster restart worker:0" in nb.fail("session.run(answer)", "UnavailableError").traceback
    assert not nb.run("session.close(); del session\n!true").stderr
    nb.run("%tfcluster restart worker:0")
    assert_variables_survive(nb)


def test_session_that_waits_for_a_dead_ps(nb):
    nb.run(TF1_GRAPH + "session = tf.compat.v1.Session(session.sess_str, graph=graph)\n%tfcluster kill ps")
    assert_plainly_interrupted(nb, nb.begin_blocked("session.run(answer)"))
    assert nb.value("float(on_worker)") == 2.0


@pytest.mark.parametrize(
    "statement",
    [
        "on_ps.numpy()",
        "with tfnb.device('worker:1'): on_ps + on_worker",
        "tf.function(lambda: on_ps * 3)()",
        "np.asarray(pending)",
    ],
)
def test_op_on_a_frozen_task(nb, statement):
    nb.run("with tfnb.device('ps:0'): pending = tf.ones(3) + 1\n%tfcluster pause ps --for 3600")
    assert_plainly_interrupted(nb, nb.begin_blocked(statement))
    nb.run("%tfcluster resume")
    assert_variables_survive(nb)
    assert set(nb.states().values()) == {"idle"}


@pytest.mark.parametrize("from_outside", [False, True])
def test_a_thawed_task_works_at_once_after_several_interrupts(nb, from_outside):
    """The later ones break a connection that is still being made, after which gRPC refuses calls for a second."""
    ps = nb.task_process("ps:0")
    nb.run("%tfcluster pause ps --for 3600")
    assert_plainly_interrupted(nb, nb.begin_blocked("on_ps.numpy()"))
    assert_plainly_interrupted(nb, nb.begin_blocked("on_ps.numpy()"))
    if from_outside:
        ps.resume()
    nb.run(f"{'' if from_outside else '%tfcluster resume'}\nassert on_ps.numpy() == 1")
    assert_variables_survive(nb)


def test_a_death_just_after_several_interrupts_leaves_the_other_tasks_their_variables(nb):
    """The cluster is updated while gRPC still refuses calls to the ps."""
    ps, worker = nb.task_process("ps:0"), nb.task_process("worker:0")
    nb.run("%tfcluster pause ps --for 3600")
    assert_plainly_interrupted(nb, nb.begin_blocked("on_ps.numpy()"))
    assert_plainly_interrupted(nb, nb.begin_blocked("on_ps.numpy()"))
    ps.resume()
    worker.kill()
    nb.until("not any('worker/replica:0/task:0' in device.name for device in tf.config.list_logical_devices())")
    assert_variables_survive(nb)


def test_garbage_collection_neither_waits_for_a_paused_task_nor_fails_on_a_lost_one(nb):
    nb.run("""
        with tfnb.device("ps:0"): on_paused = tf.queue.FIFOQueue(1, tf.int32)
        with tfnb.device("worker:0"): on_restarted = tf.queue.FIFOQueue(1, tf.int32)
        with tfnb.device("worker:1"): on_dead = tf.queue.FIFOQueue(1, tf.int32)
        handle = on_paused.queue_ref
        function = tf.function(lambda: on_worker + 1); name = function.get_concrete_function().name; function()
        %tfcluster restart worker:0
        %tfcluster kill worker:1
        %tfcluster pause ps --for 3600
    """)
    cell = nb.run("del on_paused, on_restarted, on_dead, function\nimport gc; gc.collect()")
    assert "Exception ignored" not in cell.stderr
    nb.run("%tfcluster resume")
    nb.fail("tf.raw_ops.QueueSizeV2(handle=handle)", "NotFoundError")  # they were freed after all
    nb.run("from tensorflow.python.eager.context import context\nassert not context().has_function(name)")


def test_a_pause_that_is_over_before_the_freeze_still_ends(nb):
    for _ in range(10):
        nb.run("tfnb.current().pause('all', 1e-6)")
        nb.until("all(task.state == 'idle' for task in tfnb.current().tasks)")
    assert_variables_survive(nb)


def test_a_kill_never_leaves_a_task_frozen_for_a_call_that_holds_the_gil(nb):
    nb.run("""
        import threading
        from tfnb._tf.context import can_call
        def call_until_it_is_dead():
            while can_call("/job:ps/replica:0/task:0"): time.sleep(0)
        (caller := threading.Thread(target=call_until_it_is_dead)).start()
        %tfcluster kill ps
        caller.join()
    """)
    assert nb.value("float(on_worker)") == 2.0


@contextlib.contextmanager
def held_by_a_debugger(process):
    """Stops each thread with ptrace, and gives a function that says whether all have ended. The process ends here."""
    seize, interrupt, any_thread = 0x4206, 0x4207, 0x40000000
    libc, held = ctypes.CDLL(None, use_errno=True), []

    def belongs(thread):
        return Path(f"/proc/{process.pid}/task/{thread}").exists() and process.is_running()

    def has_ended():  # as their tracer, this process must collect the threads before their parent can
        for thread in list(held):
            pid, status = os.waitpid(thread, os.WNOHANG | any_thread)
            if pid and not os.WIFSTOPPED(status):
                held.remove(thread)
        return not held

    try:
        for thread in (thread.id for thread in process.threads() if belongs(thread.id)):
            # Seizing sends no signal, and keeps the id from being reused, so the second check is final.
            assert libc.ptrace(seize, thread, None, None) == 0, os.strerror(ctypes.get_errno())
            assert belongs(thread)
            held.append(thread)
            assert libc.ptrace(interrupt, thread, None, None) == 0, os.strerror(ctypes.get_errno())
        assert held
        yield has_ended
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
        wait_for(has_ended, "the threads to end", 30)


def test_task_is_ended_only_when_nothing_else_frees_the_kernel(nb):
    """A debugger's hold ignores SIGCONT, and a blocked GIL keeps the kernel from cutting its connections."""
    ps, worker = nb.task_process("ps:0"), nb.task_process("worker:1")
    nb.run("""
        import ctypes, socket
        wire = socket.create_connection(tfnb.current()["ps:0"].address.split(":"))
        def wait_for_the_ps_holding_the_gil():
            read, buffer = ctypes.PyDLL(None).read, ctypes.create_string_buffer(4096)
            wire.sendall(b"nonsense")
            signal.siginterrupt(signal.SIGINT, False); signal.siginterrupt(signal.SIGURG, False)
            read(wire.fileno(), buffer, 4096)
        wire.recv(4096)
        # As on a loaded host, the kernel sees the death before it gets to the watchdog's last message.
        from tfnb._util import events
        from tfnb._watchdog.client import InterruptBlocked
        unsubscribe = events.subscribe(lambda event: isinstance(event, InterruptBlocked) and time.sleep(0.2))
    """)
    with held_by_a_debugger(ps) as has_ended:
        cell = nb.begin_blocked("wait_for_the_ps_holding_the_gil()")
        nb.send_interrupt()
        wait_for(has_ended, "the watchdog to kill the task")
    assert nb.finish(cell).error["ename"] == "KeyboardInterrupt"
    later = nb.run("""
        unsubscribe()
        signal.siginterrupt(signal.SIGINT, True); signal.siginterrupt(signal.SIGURG, True)
        while tfnb.current()["ps:0"].state != "dead": time.sleep(0.01)
    """)
    news = cell.stderr + later.stderr
    assert "nothing else would free the kernel" in news and re.search("Variables lost with it: .*on_ps", news)
    assert is_running(worker) and nb.value("float(on_worker)") == 2.0


def test_long_local_computation_costs_no_task(nb):
    pids = nb.value("[task.pid for task in tfnb.current().tasks]")
    nb.run("import hashlib")
    cell = nb.begin("print('go', flush=True); hashlib.pbkdf2_hmac('sha512', b'', b'', 6_000_000)")
    nb.wait(lambda: "go" in cell.text, "the computation")
    assert_plainly_interrupted(nb, cell)
    assert nb.value("[task.pid for task in tfnb.current().tasks if task.state == 'idle']") == pids
    assert_variables_survive(nb)


def test_task_cell(nb):
    cell = nb.begin("%%tftask\nkept = 1; print('sleeping'); import time; time.sleep(3600)")
    nb.wait(lambda: cell.widget_html and cell.widget_html[-1].count("sleeping") == 2, "both panes")
    assert_plainly_interrupted(nb, cell)
    assert cell.traceback == "KeyboardInterrupt"
    nb.until("all(task.state == 'idle' for task in tfnb.current().tasks)")
    assert nb.value("tfnb.current().pull('kept')") == {"worker:0": 1, "worker:1": 1}
    assert_variables_survive(nb)


def test_interrupt_command_stops_background_work_even_before_it_begins(nb):
    nb.run("%tfcluster pause worker:0")
    nb.run("%%tftask --background\nimport time; time.sleep(3600)")
    nb.run("%tfcluster interrupt\n%tfcluster resume")
    assert "Interrupted: worker:0-1" in nb.fail("%tfwait", "TaskError").traceback


def test_task_stuck_in_native_code_is_busy_and_refuses_cells(nb):
    (view,) = nb.run("%tfcluster").data("application/vnd.jupyter.widget-view+json")
    cell = nb.begin("%%tftask worker:0\nprint('joining'); task.server.join()")
    nb.wait(lambda: any("joining" in html for html in cell.widget_html), "the pane")
    assert_plainly_interrupted(nb, cell)
    assert "%tfcluster restart worker:0" in cell.stderr
    assert nb.states()["worker:0"] == "busy"
    nb.wait(lambda: "still busy after an interrupt" in nb.widgets[view["model_id"]], "the dashboard")
    assert "%tfcluster restart worker:0" in nb.fail("%%tftask\n1", "Error").traceback
    nb.run("%tfcluster restart worker:0")
    assert nb.run("%%tftask worker:0\n1").text == "[worker:0] Out: 1"


def test_a_task_that_is_slow_to_stop_is_not_advised_a_restart(nb):
    cell = nb.begin("""
        %%tftask worker:0
        import os, time
        try:
            print("asleep"); time.sleep(600)
        finally:
            while not os.path.exists("cleaned"): time.sleep(0.01)
    """)
    nb.wait(lambda: any("asleep" in html for html in cell.widget_html), "the pane")
    assert_plainly_interrupted(nb, cell)
    for text in (cell.stderr, nb.fail("%%tftask\n1", "Error").traceback):
        assert "Wait for that with: %tfwait" in text and "restart" not in text
    (nb.cwd / "cleaned").touch()
    nb.run("%tfwait")
    assert nb.run("%%tftask worker:0\n1").text == "[worker:0] Out: 1"


def test_every_wait_on_a_paused_task_names_the_pause(nb):
    nb.run("%tfcluster pause ps --for 3600")
    for statement in ("on_ps.numpy()", "tfnb.current().run('1', on='ps')"):
        cell = nb.begin(statement)
        nb.wait(lambda cell=cell: "ps:0 is paused" in cell.stderr or cell.done, "the pause to be named")
        if not cell.done:
            assert_plainly_interrupted(nb, cell)
        assert cell.text.count("%tfcluster resume ps:0") == 2 and nb.states()["ps:0"] == "paused", cell.text
    assert "ps:0 is paused" in nb.fail("%tfwait --timeout 0.2", "Error").text
    nb.run("%tfcluster resume ps:0\n%tfwait")
    assert_variables_survive(nb)


def test_an_interrupted_push_leaves_nothing_to_wait_for(nb):
    nb.run("""
        import threading
        large = np.ones(20_000_000, np.uint8)
        for attempt in range(12):
            try:
                threading.Timer(0.0005 + attempt * 0.0003, os.kill, (os.getpid(), signal.SIGINT)).start()
                %tfpush large --to all
                for _ in range(3000): time.sleep(0.01)
            except KeyboardInterrupt:
                %tfwait --timeout 30
    """)


def test_a_start_works_after_the_first_was_interrupted_while_tensorflow_loaded(new_kernel):
    kernel = new_kernel()
    kernel.run("%load_ext tfnb")
    cell = kernel.begin("%tfcluster start 1")
    wait_for(lambda: any("libtensorflow" in m.path for m in kernel.process.memory_maps()), "the import to begin")
    assert_plainly_interrupted(kernel, cell)
    assert (
        "Out: 2" in kernel.run("%tfcluster start 1\nimport tfnb\n'Out: %d' % tfnb.current().run('2')['worker:0']").text
    )
    assert "Out: 2" in kernel.run("%%tfdevice worker\nimport tensorflow as tf\n'Out: %d' % tf.add(1, 1)").text


def test_an_idle_task_ignores_sigint(nb):
    nb.task_process("worker:0").send_signal(signal.SIGINT)
    assert nb.run("%%tftask worker:0\n1").text == "[worker:0] Out: 1"


def test_an_interrupt_that_has_no_line_is_shown_as_any_other(nb):
    cell = nb.fail(
        """
        %%tfdevice ps:0
        import _thread
        def spin():
            for nothing in map(_thread.interrupt_main, [signal.SIGINT] * 2):
                if nothing:
                    nothing = 1
        spin()
        """,
        "KeyboardInterrupt",
    )
    assert "spin()" in cell.traceback and not cell.stderr


def test_no_interrupt_is_lost_while_placement_asks_tensorflow_about_a_function(nb):
    nb.run("""
        import threading
        def is_lost(delay):
            try:
                threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()
                with tfnb.trace_placement() as report, tfnb.device("ps:0"):
                    tf.function(lambda: tf.ones(3) + 1, autograph=False)()
                time.sleep(1)
            except KeyboardInterrupt:
                return False
            return "KeyboardInterrupt" in repr(vars(report))
    """)
    assert not any(nb.value(f"is_lost({milliseconds / 1000})") for milliseconds in range(10, 130, 3))

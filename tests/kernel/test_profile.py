"""%%tfprofile and tfnb.profile."""

import itertools
import json

import pytest

WORK = """
with tfnb.device("ps:0"):
    weights = tf.Variable(tf.ones([600, 600]))

def multiply():
    with tfnb.device("worker:1"):
        return tf.random.normal([600, 600]) @ weights
"""
COORDINATOR = """
strategy = tf.distribute.ParameterServerStrategy(tfnb.current().resolver())
coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
def train(step, count):
    for _ in range(count):
        coordinator.schedule(step)
    coordinator.join()
"""
ALL_REDUCE = """%%tftask
import time
strategy = tf.distribute.MultiWorkerMirroredStrategy()
step = tf.function(lambda: strategy.run(lambda: tf.distribute.get_replica_context().all_reduce("sum", tf.ones(1000))))
step();
"""


def work(nb, task):
    return nb.value(f"{{(span.kind, span.label) for span in report.spans if span.task == {task!r}}} or None") or set()


def findings(nb):
    return nb.value("[(finding.kind, finding.task) for finding in report.findings]")


@pytest.fixture
def coordinated(nb):
    nb.run(COORDINATOR)
    yield nb
    nb.run("del coordinator, strategy\n%tfcluster stop")


@pytest.mark.parametrize("call", ["multiply", "tf.function(multiply)"])
def test_ops_and_transfers_show_on_the_tasks_where_they_happened(nb, call):
    nb.run(f"{WORK}\ncall = {call}\ncall()")
    cell = nb.run("%%tfprofile -o report\ncall().numpy().shape")
    assert nb.value("list(report.tasks)") == ["notebook", "worker:0", "worker:1", "ps:0"]
    assert {("compute", "MatMul"), ("transfer", "from ps:0"), ("transfer", "to notebook")} <= work(nb, "worker:1")
    assert ("transfer", "to worker:1") in work(nb, "ps:0")
    assert ("transfer", "from worker:1") in work(nb, "notebook")
    assert "waiting" in dict(work(nb, "notebook"))
    assert ("compute", "MatMul") not in work(nb, "notebook") | work(nb, "ps:0")
    assert not work(nb, "worker:0")
    assert nb.value("[op.count for op in report.tasks['worker:1'].ops if op.op == 'MatMul']") == [1]
    totals = nb.value("[t.compute + t.transfer + t.waiting + t.other for t in report.tasks.values()]")
    assert totals == pytest.approx([nb.value("report.seconds")] * 4)
    assert nb.value("report.notes") == []

    text, value = cell.data("text/plain")
    longest = nb.value("report.tasks['worker:1'].ops[0].op")  # which op that is depends on the scheduler
    assert f"|  {longest} " in text and value == "(600, 600)"
    assert cell.data("image/png")
    assert "profiler_" not in cell.text + "".join(cell.widget_html)
    assert nb.run("report").data("text/plain") == [text]


def test_a_worker_that_is_late_for_collectives_is_a_straggler(nb):
    if nb.value("tf.__version__").startswith(("2.20.", "2.21.")):
        pytest.skip("this release's profiler can crash a task that runs collectives")
    nb.run(ALL_REDUCE)
    cell = nb.run("%%tfprofile -o report\n%%tftask\nfor _ in range(3): time.sleep(0.5 * task.index); step()")
    assert findings(nb) == [("straggler", "worker:1")]
    assert "worker:1 is a straggler: worker:0 waited for it" in cell.text
    assert nb.value("report.notes") == []
    assert nb.value("report.tasks['worker:0'].waits['worker:1']") > 1
    assert nb.value("[s.nbytes for s in report.spans if s.kind == 'transfer' and s.task == 'worker:1']") == [4000] * 3

    nb.run("with tfnb.profile() as report: tfnb.current().run('time.sleep(1.5); step(); None')")
    assert findings(nb) == []


@pytest.mark.parametrize(
    ("code", "warned"),
    [("step();", True), ("tf.ones(3) + 1;", False), ("import os; os._exit(1)", True)],
    ids=["a collective", "no collective", "a death"],
)
def test_a_release_whose_profiler_can_crash_a_task_is_named_with_the_fix(nb, code, warned):
    nb.run(ALL_REDUCE)
    nb.run("installed, tf.__version__ = tf.__version__, '2.21.0'")
    try:
        cell = nb.execute(f"%%tfprofile\n%%tftask\n{code}")
    finally:
        nb.run("tf.__version__ = installed\n%tfcluster stop")
    note = "TensorFlow 2.21.0 can crash a task that runs collectives. To be safe, run: pip install 'tensorflow>=2.22'"
    assert "Profile of" in cell.text and (note in cell.text) == warned


def test_a_slow_worker_of_a_coordinator_is_a_straggler(coordinated):
    nb = coordinated
    nb.run("""
        def set_size(size):
            handle = tf.raw_ops.VarHandleOp(dtype=tf.int32, shape=[], shared_name="size")
            tf.raw_ops.AssignVariableOp(resource=handle, value=size)
            return handle
        kept = []
        for name, size in [("worker:0", 1500), ("worker:1", 100)]:
            with tfnb.device(name):
                kept.append(tf.function(lambda: set_size(size))())

        @tf.function
        def step():
            handle = tf.raw_ops.VarHandleOp(dtype=tf.int32, shape=[], shared_name="size")
            size = tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.int32)
            x = tf.random.normal([size, size])
            return tf.reduce_sum(x @ x)
        train(step, 4)
    """)
    nb.run("%%tfprofile -o report\ntrain(step, 30)")
    assert findings(nb) == [("straggler", "worker:0")]
    assert nb.value("sum(s.kind == 'call' and s.op == 'step' for s in report.spans)") == 30


def test_a_parameter_server_that_is_always_busy_is_saturated(coordinated):
    nb = coordinated
    nb.run("""
        with strategy.scope():
            table = tf.Variable(tf.ones(5_000_000))
        step = tf.function(lambda: table.assign_add(tf.identity(table) * 0.5, read_value=False) and None)
        train(step, 4)
    """)
    nb.run("%%tfprofile -o report\ntrain(step, 20)")
    assert ("saturated", "ps:0") in findings(nb)


def test_a_slow_dataset_is_named(nb):
    nb.run("""
        %%tfprofile -o report worker:0
        %%tftask worker:0
        import time
        for _ in tf.data.Dataset.from_generator(lambda: (time.sleep(0.3) or 0 for _ in range(5)), tf.int32): pass
    """)
    assert nb.value("list(report.tasks)") == ["notebook", "worker:0"]
    assert findings(nb) == [("input", "worker:0")]


def test_a_session_that_blocks_on_a_queue_is_waiting(nb):
    nb.run("""
        import threading
        with tf.Graph().as_default(), tf.device("/job:ps/task:0"):
            queue = tf.queue.FIFOQueue(1, tf.int32)
            put, take = queue.enqueue(1), queue.dequeue()
            session = tf.compat.v1.Session(tfnb.current()["worker:0"].target)
        session.run(put), session.run(take)
        with tfnb.profile() as report:
            threading.Timer(1, session.run, [put]).start()
            session.run(take)
        session.close()
    """)
    waits = nb.value("{name: next(iter(t.waits), None) for name, t in report.tasks.items()}")
    assert waits == {"notebook": "tasks", "worker:0": "ps:0", "worker:1": None, "ps:0": "a queue"}
    assert nb.value("report.tasks['ps:0'].waiting") > 0.5


def test_the_export_has_every_span_and_no_slices_that_cross(nb):
    nb.run(f"{WORK}\nwith tfnb.profile() as report: tf.function(lambda: [multiply() for _ in range(4)])()")
    assert "includes the tracing of" in nb.value("report.notes[0]")
    nb.run("report.save('trace.json')")
    events = json.loads((nb.cwd / "trace.json").read_text())["traceEvents"]
    assert "worker:1" in [event["args"]["name"] for event in events if event["name"] == "process_name"]
    slices = sorted((e["tid"], e["ts"], e["dur"]) for e in events if e["ph"] == "X")
    assert len(slices) == nb.value("len(report.spans)")
    assert all(a[0] != b[0] or a[1] + a[2] <= b[1] + 0.002 for a, b in itertools.pairwise(slices))
    assert "No such file" in nb.fail("report.save('missing/trace.json')", "Error").text


def test_a_cell_that_raises_is_still_profiled_and_the_profiler_is_free_again(nb):
    cell = nb.fail(f"%%tfprofile -o report{WORK}multiply()\n1 / 0", "ZeroDivisionError")
    assert "Profile of" in cell.text and "contextlib" not in cell.traceback
    assert ("compute", "MatMul") in work(nb, "worker:1")
    assert "one profile at a time" in nb.fail("%%tfprofile\nwith tfnb.profile(): pass", "Error").text
    nb.run("%%tfprofile -o report\nmultiply();")
    assert nb.value("report.notes") == []


def test_an_interrupt_frees_the_kernel_and_the_tasks_profilers(nb):
    blocked = "with tfnb.profile(), tfnb.device('ps:0'): tf.queue.FIFOQueue(1, tf.int32).dequeue()"
    assert nb.interrupt(nb.begin_blocked(blocked)).error["ename"] == "KeyboardInterrupt"
    nb.run("%%tfprofile -o report\npass")
    assert nb.value("len(report.tasks)") == 4


def test_tasks_that_give_no_profile_are_named(nb):
    nb.run("%%tftask worker:0\ntf.profiler.experimental.start('ram://mine')")
    nb.run("%tfcluster kill worker:1")
    nb.run("%%tfprofile -o report\n%tfcluster kill ps")
    assert nb.value("list(report.tasks)") == ["notebook"]
    assert nb.value("sorted(note for note in report.notes if note.startswith('Left out'))") == [
        "Left out: ps:0, which ended, or its connection was cut.",
        "Left out: worker:0, which was already being profiled.",
        "Left out: worker:1, which was dead.",
    ]


def test_only_the_first_seconds_are_recorded(nb):
    nb.run(f"{WORK}\nwith tfnb.profile(limit=0.2) as report: time.sleep(0.3); multiply()")
    assert nb.value("report.seconds") == 0.2
    assert "Only the first 200 ms" in nb.value("report.notes[0]")
    assert not work(nb, "worker:1")


def test_a_task_on_another_clock_is_lined_up(nb):
    nb.run(f"""{WORK}
from unittest import mock
from tfnb._tf import xplane
read, order = xplane.read, iter(range(4))
def read_as_if_hosts_differed(data):
    trace = read(data)
    trace.shift(next(order) * 100 * 10**9)
    return trace
with mock.patch.object(xplane, "read", read_as_if_hosts_differed), tfnb.profile() as report:
    time.sleep(0.5); multiply(); time.sleep(0.5)
""")
    assert "The clock of worker:1 is 200 s ahead" in nb.value("' '.join(report.notes)")
    assert ("compute", "MatMul") in work(nb, "worker:1")


def test_a_server_that_can_only_save_its_trace_is_profiled_too(nb):
    """TensorFlow 2.20 ignores the request for an answer with the trace, as any release ignores field 15."""
    nb.run(f"""{WORK}
from unittest import mock
with mock.patch("tfnb._tf.profiler._ANSWER_WITH_TRACE", 15), tfnb.profile() as report:
    multiply()
""")
    assert ("compute", "MatMul") in work(nb, "worker:1")


def test_without_a_cluster_the_notebook_is_profiled(no_cluster):
    cell = no_cluster.run("%%tfprofile -o report\ntf.ones([300, 300]) @ tf.ones([300, 300]);")
    assert no_cluster.value("list(report.tasks)") == ["notebook"]
    assert "MatMul" in cell.text


@pytest.mark.parametrize(
    ("line", "complaint"),
    [("-o 1st", "not a Python name"), ("--limit 0", "above 0"), ("wroker", "Did you mean worker?")],
)
def test_bad_lines_fail_before_the_cell_runs(nb, line, complaint):
    cell = nb.fail(f"%%tfprofile {line}\nprint('it', 'ran')", "Error")
    assert complaint in cell.text and "it ran" not in cell.text


TABLE_TRAINING = """
import keras
tf.get_logger().setLevel("ERROR")
def training(look_up, optimizer):
    with strategy.scope():
        table = keras.Variable(tf.ones([200_000, 16]))
        optimizer = eval(optimizer)()
        optimizer.build([table])
    def learn():
        rows = tf.random.uniform([256], 0, 200_000, tf.int32)
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(eval(look_up, {"tf": tf, "table": table, "rows": rows}) ** 2)
        optimizer.apply(tape.gradient(loss, [table]), [table])
    step = tf.function(lambda: strategy.run(learn), autograph=False)
    train(step, 4)
    with tfnb.profile() as report:
        train(step, 20)
    return report, [finding for finding in report.findings if finding.kind == "saturated"], table
"""


def test_saturation_names_its_cause_and_following_the_advice_ends_it(coordinated):
    nb = coordinated
    nb.run(TABLE_TRAINING + "before, (finding,), table = training('tf.gather(table, rows)', 'keras.optimizers.SGD')")
    cause, message = nb.value("[finding.cause, finding.message]")
    assert cause == "whole-table reads" and "it sent 256 MB of" in message and "saves 256 MB of traffic" in message
    assert nb.value("{s.nbytes for s in before.spans if s.task == 'ps:0' and s.op == '_Send'}") >= {12_800_000}

    nb.run(f"after, (finding,), table = training({message.split('`')[-2]!r}, 'keras.optimizers.Adam')")
    assert nb.value("before.links['ps:0'].sent - after.links['ps:0'].sent") == pytest.approx(256e6, rel=0.02)
    cause, message = nb.value("[finding.cause, finding.message]")
    assert cause == "optimizer" and "saves 768 MB of writes" in message

    nb.run(f"report, found, table = training('tf.gather(table.value, rows)', {message.split('`')[-2]!r})")
    assert nb.value("found") == []


def test_transfers_carry_their_bytes_and_a_full_link_is_named(coordinated):
    nb = coordinated
    nb.run("""
        with strategy.scope():
            weights = tf.Variable(tf.ones(100_000))
        step = tf.function(lambda: tf.reduce_sum(weights))
        train(step, 4)
        %tfnet 40Mbit ps
    """)
    cell = nb.run("%%tfprofile -o report\ntrain(step, 12)")
    sent = nb.value("[(s.nbytes, s.is_estimate) for s in report.spans if s.op == '_Send' and s.task == 'ps:0']")
    assert [pair for pair in sent if pair[0]] == [(400_000, False)] * 12
    link, seconds = nb.value("[vars(report.links['ps:0']), report.seconds]")
    assert link["sent"] == pytest.approx(4_800_000, rel=0.02) and link["sent_share"] == link["sent"] / (5e6 * seconds)
    assert nb.value("[report.links['worker:0'].sent_share, [f.cause for f in report.findings]]") == [None, ["link"]]
    assert f"its link, which is {link['sent_share']:.0%} full" in cell.text and "4.8 MB" in cell.data("text/html")[0]

    option = nb.value("report.findings[0].message.split('`')[1]")
    nb.run("del coordinator, strategy\n%tfcluster stop\n%tfcluster start 2 2\nservers = 2")
    nb.run(COORDINATOR.replace("resolver()", f"resolver(), {option}"))
    nb.run("""
        with strategy.scope():
            weights = tf.Variable(tf.ones(100_000))
        step = tf.function(lambda: tf.reduce_sum(weights))
        train(step, 4)
        with tfnb.profile() as report: train(step, 12)
    """)
    halves = nb.value("[report.links[task].sent for task in ('ps:0', 'ps:1')]")
    assert halves == pytest.approx([link["sent"] / 2] * 2, rel=0.02)


def test_an_eager_transfer_gets_its_share_of_the_measured_traffic(nb):
    nb.run(f"{WORK}\nmultiply()\nwith tfnb.profile() as report: multiply()")
    ((nbytes, is_estimate),) = nb.value("[(s.nbytes, s.is_estimate) for s in report.spans if s.op == '_Send']")
    assert is_estimate and nbytes == pytest.approx(600 * 600 * 4, rel=0.02)

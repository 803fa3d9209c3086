"""TF1 programs in task cells, sharing variables through the servers."""

import pytest

SESSION = "tf.train.MonitoredTrainingSession(task.target, is_chief=task.is_chief)"


@pytest.fixture
def nb(nb):
    nb.run("%tfcluster restart")  # variables that graphs share live as long as their server
    return nb


@pytest.mark.parametrize(("shape", "home"), [("2 1", "ps"), ("master=1 worker=1 ps=1", "ps"), ("local=2", "local")])
def test_workers_share_a_variable_and_the_global_step(no_cluster, shape, home):
    nb = no_cluster
    nb.run(f"%tfcluster start {shape}")
    nb.run(f"""
        %%tftask --tf1 --timeout 60
        here = f"/job:{{task.job}}/task:{{task.index}}"
        with tf.device(tf.train.replica_device_setter(1, "/job:{home}/task:0", here)):
            step = tf.train.get_or_create_global_step()
            total = tf.compat.v1.get_variable("total", initializer=0.0)
            train = tf.group(total.assign_add(1.0 if task.is_chief else 100.0, use_locking=True), step.assign_add(1))
        with {SESSION} as session:
            for _ in range(5):
                session.run(train)
            while session.run(step) < 10:
                pass
            result = float(session.run(total)), total.device
    """)
    assert list(nb.value("tfnb.current().pull('result')").values()) == [(505.0, f"/job:{home}/task:0")] * 2


def test_tf1_mode_ends_with_its_cell(nb):
    for _ in range(2):
        cell = nb.run("""
            %%tftask worker:0 --tf1
            import tensorflow.compat.v1 as tf
            tf.disable_v2_behavior()
            tf.get_variable("once", []).name, tf.placeholder(tf.float32).name
        """)
        assert "Out: ('once:0', 'Placeholder:0')" in cell.text
    assert (
        nb.run("%%tftask worker:0\nfloat(tf.Variable(2.0) * 3), tf.ones(2).shape[0]").text == "[worker:0] Out: (6.0, 2)"
    )


def shared(name, shape, line="", before=""):
    return f"""
        %%tftask --tf1 --timeout 60 {line}
        import time
        {before}
        with tf.device("/job:ps/task:0"):
            variable = tf.get_variable({name}, {shape}, initializer=tf.ones_initializer())
        with {SESSION} as session:
            print("read", session.run(variable))
    """


def test_a_variable_that_only_a_non_chief_defines(nb):
    text = nb.fail(shared("['weights', 'wieghts'][task.index]", "[2]")).traceback
    assert "worker:1 would wait for ever for `wieghts` on ps:0" in text
    assert "the chief, worker:0, initialises `weights` on ps:0. Did you mean weights?" in text


def test_a_worker_with_no_chief_fails_unless_the_chief_may_still_come(nb):
    assert "no chief is running" in nb.fail(shared("'late'", "[2]", "worker:1")).traceback
    cell = nb.run(shared("'late'", "[2]", "worker:1 --background"))
    nb.wait(lambda: any("waiting for the chief to initialise late" in html for html in cell.widget_html), "the hint")
    nb.run(shared("'late'", "[2]", "worker:0"))
    assert "[worker:1] read [1. 1.]" in nb.run("%tfwait").text


@pytest.mark.parametrize("slow", [0, 1])
def test_one_name_with_two_shapes(nb, slow):
    cell = nb.fail(shared("'w'", "[2 + task.index]", before=f"time.sleep(0.5 * (task.index == {slow}))"))
    assert "`w` on ps:0 has two definitions: worker:0 made it float32 (2,), and worker:1 float32 (3,)" in cell.traceback
    assert "[worker:1] read" not in cell.text


def test_a_plain_session_never_misreads_what_an_earlier_cell_made(nb):
    nb.run(shared("'w'", "[2]", "worker:0"))
    cell = """%%tftask worker:1 --tf1
with tf.device('/job:ps'): w = tf.get_variable('w', [3])
tf.Session(task.target).run(w)"""
    assert "two definitions" in nb.fail(cell).traceback


def test_changing_a_shape_on_every_task_is_no_mistake(nb):
    nb.run(shared("'w'", "[2]"))
    assert "[worker:1] read [1. 1. 1.]" in nb.run(shared("'w'", "[3]", before="time.sleep(0.5 * task.is_chief)")).text


@pytest.mark.parametrize("limit", [0, 1, 2])
def test_shared_queues_give_gradients_a_known_staleness(no_cluster, limit):
    """All three compute a gradient at step 0, then take turns, so theirs are 0, 1 and 2 steps stale."""
    nb = no_cluster
    nb.run("%tfcluster start 3 1")
    nb.run(f"""
        %%tftask --tf1 --timeout 60
        with tf.device("/job:ps/task:0"):
            step, weight = tf.train.get_or_create_global_step(), tf.get_variable("weight", initializer=0.0)
            computed = tf.FIFOQueue(3, tf.int32, [], shared_name="computed")
            turns = [tf.FIFOQueue(1, tf.int32, [], shared_name=f"turn{{i}}") for i in range(3)]
        gradient, seen = tf.placeholder(tf.float32, []), tf.placeholder(tf.int64, [])
        optimizer = tf.train.GradientDescentOptimizer(1.0)
        apply = lambda: tf.group(optimizer.apply_gradients([(gradient, weight)], step))
        update = tf.cond(step - seen <= {limit}, apply, tf.no_op)
        compute = tf.gradients(-weight, weight)[0], step
        report, all_computed = computed.enqueue(1), computed.dequeue_many(3)
        my_turn, next_turn = turns[task.index].dequeue(), turns[(task.index + 1) % 3].enqueue(1)
        with {SESSION} as session:
            feed = dict(zip([gradient, seen], session.run(compute)))
            session.run(report)
            session.run(all_computed if task.is_chief else my_turn)
            session.run(update, feed)
            session.run(next_turn)
            if task.is_chief:
                session.run(my_turn)
                result = [float(value) for value in session.run([step, weight])]
    """)
    assert nb.value("tfnb.current().pull('result', on='worker:0')") == {"worker:0": [limit + 1, limit + 1]}


@pytest.mark.parametrize(
    ("magic", "target"), [("%%tftask worker:0", "task.target"), ("", 'tfnb.current()["worker:0"].target')]
)
def test_a_session_with_no_target_is_told_of_one_that_works(nb, magic, target):
    cell = (
        magic
        + """
with tf.Graph().as_default(), tf.device("/job:ps/task:{}"):
    print("got", tf.compat.v1.Session({}).run(tf.constant(6) * 7))"""
    )
    text = nb.fail(cell.format(0, "")).traceback
    assert f"Session({target})" in text and "No running task" not in text
    assert "got 42" in nb.run(cell.format(0, target)).text
    assert "No running task has the device" in nb.fail(cell.format(5, target)).traceback


@pytest.mark.parametrize(
    ("magic", "task", "advice"),
    [
        ("%%tftask worker:0", "task", "use task.server, task.target"),
        ("", 'tfnb.current()["worker:0"]', 'use tfnb.current()["worker:0"].target'),
    ],
)
def test_a_second_server_on_a_tasks_port_is_told_of_the_first(nb, magic, task, advice):
    server = f"tf.distribute.Server({{'worker': [{task}.target.removeprefix('grpc://')]}})"
    assert advice in nb.fail(f"{magic}\n{server}").traceback
    cell = f"with tf.Graph().as_default(): print('got', tf.compat.v1.Session({task}.target).run(tf.constant(42)))"
    assert "got 42" in nb.run(f"{magic}\n{cell}").text

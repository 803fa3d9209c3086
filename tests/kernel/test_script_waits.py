"""%tfrun: a run whose tasks wait in vain ends and says why, and one that is only slow goes on."""

import pytest

from ..support.scripts import Folder

ALL_REDUCE = """
    import tensorflow as tf
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    def total(): return strategy.reduce("sum", strategy.run(lambda: tf.ones([])), None)
"""
WORKER_LEAVES_EARLY = """
    import psutil, tensorflow as tf
    if job != "chief":
        server = tf.distribute.Server(config["cluster"], job, index)
        record(job)
        server.join() if job == "ps" or "mended" in sys.argv else wait_for("chief.pid")
        sys.exit()
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    coordinator = tf.distribute.coordinator.ClusterCoordinator(tf.distribute.ParameterServerStrategy(resolver))
    step = tf.function(lambda: tf.ones([]))
    coordinator.schedule(step).fetch(), record("chief")
    while "mended" not in sys.argv and psutil.pid_exists(int(Path("worker.pid").read_text())): time.sleep(0.01)
"""


@pytest.fixture
def kernel(no_cluster):
    """It waits a third as long as usual before it ends a run. tests/unit/test_deadlock.py has the real times."""
    no_cluster.run(
        "from unittest import mock\npatch = mock.patch('tfnb._scripts.deadlock._PATIENCE', 1); patch.start()"
    )
    yield no_cluster
    no_cluster.run("patch.stop()")


@pytest.fixture
def folder(kernel):
    return Folder(kernel.cwd)


@pytest.mark.parametrize(
    ("line", "source", "cause", "advice"),
    [
        (
            "2 script.py",
            """
            import tensorflow as tf
            if index == 0 or "mended" in sys.argv: tf.distribute.MultiWorkerMirroredStrategy()
            """,
            "worker:0 waits for the other workers to make the strategy, but worker:1 has ended",
            "Every worker must make the strategy",
        ),
        (
            "2 script.py",
            """
            alone = {"cluster": {"worker": config["cluster"]["worker"][1:]}, "task": {"type": "worker", "index": 0}}
            if index == 1 and "mended" not in sys.argv: os.environ["TF_CONFIG"] = json.dumps(alone)
            import tensorflow as tf
            tf.distribute.MultiWorkerMirroredStrategy()
            """,
            "worker:0 waits for the other workers to make the strategy, but worker:1 has ended",
            "replaces the TF_CONFIG that it was given",
        ),
        (
            "2 script.py",
            ALL_REDUCE + "    for _ in range(2 if index == 0 or 'mended' in sys.argv else 1): total()",
            "worker:1 has ended",
            "run the same collectives",
        ),
        (
            "1 1 script.py",
            """
            import tensorflow.compat.v1 as tf
            if job == "worker":
                with tf.Graph().as_default(), tf.device("/job:ps"):
                    tf.Session(tf.train.Server(config["cluster"], job, index).target).run(tf.constant(1))
            elif "mended" in sys.argv: tf.train.Server(config["cluster"], job, index).join()
            """,
            "worker:0 waits for the other tasks' servers to answer, but ps:0 has ended",
            "call server.join()",
        ),
        (
            "chief=1 worker=1 ps=1 script.py",
            WORKER_LEAVES_EARLY + "    coordinator.schedule(step).fetch()",
            "worker:0 has ended",
            "have it call server.join()",
        ),
        (
            "chief=1 worker=1 ps=1 script.py",
            WORKER_LEAVES_EARLY + "    with tf.device('/job:worker'): tf.ones([2]).numpy()",
            "worker:0 has ended, while chief:0 may still have needed it",
            "have it call server.join()",
        ),
    ],
    ids=["strategy", "another's own cluster", "collective", "server", "scheduled", "placed"],
)
def test_a_run_that_waits_for_an_ended_task_ends_and_says_so(kernel, folder, line, source, cause, advice):
    folder.write(source)
    message = kernel.fail(f"%tfrun --timeout 100 {line}", "RunError").traceback
    assert cause in message and advice in message and "timeout" not in message
    kernel.run(f"%tfrun --timeout 100 {line} mended")


def test_a_worker_that_waits_for_its_input_is_left_to_finish(kernel, folder):
    """Its last step is past the collective, and is as idle as one that waits in that."""
    folder.write(f"""{ALL_REDUCE}
    from tensorflow.python.data.experimental.ops.testing import sleep
    rows = iter(tf.data.Dataset.range(1).apply(sleep(4_000_000 * (index == 0))))
    print("total", float(tf.function(lambda: (total(), next(rows)))()[0]))
    """)
    assert "[worker:0] total 2.0" in kernel.run("%tfrun 2 script.py").text


def test_a_worker_that_waits_for_a_slow_one_is_left_to_finish_though_a_third_has_ended(kernel, folder):
    folder.write("""
        import tensorflow.compat.v1 as tf
        if index == 1: time.sleep(3)
        if index < 2: server = tf.train.Server({"worker": config["cluster"]["worker"][:2]}, job, index)
        if index == 1: server.join()
        if index == 0:
            with tf.Graph().as_default(), tf.device("/job:worker/task:1"):
                print("got", tf.Session(server.target).run(tf.constant(7)))
    """)
    assert "[worker:0] got 7" in kernel.run("%tfrun 3 script.py").text


def test_a_timeout_names_the_task_that_has_ended(kernel, folder):
    folder.write("", "warm.py")
    folder.write("if index == 0: wait_for('a file that worker:1 forgot')")
    message = kernel.fail("%tfrun 1 warm.py\n%tfrun 2 --timeout 2 script.py").traceback
    assert "worker:1 has ended" in message and "If worker:0 waits for worker:1, more time won't help" in message


def test_a_timeout_shows_where_tasks_wait_for_each_other(kernel, folder):
    folder.write("import tensorflow", "warm.py")
    folder.write("""
        import tensorflow.compat.v1 as tf
        session = tf.Session(tf.train.Server(config["cluster"], job, index).target, tf.Graph())
        with session.graph.as_default(), tf.device("/job:worker/task:0"):
            mine, theirs = (tf.FIFOQueue(1, tf.int32, shared_name=str(i)) for i in (index, 1 - index))
            give, take = theirs.enqueue(1), mine.dequeue()
        if index == 0 and "mended" in sys.argv: session.run(give)
        session.run(take)
        if index == 1: session.run(give), record("done")
        wait_for("done.pid")
    """)
    message = kernel.fail("%tfrun 1 warm.py\n%tfrun 2 --timeout 8 script.py").traceback
    assert "Every task waits for another" in message and "session.run(take)" in message
    kernel.run("%tfrun 2 script.py mended")

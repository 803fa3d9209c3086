"""ParameterServerStrategy and ClusterCoordinator from the notebook."""

import pytest

SET_UP = """
cluster = tfnb.current()
partitioner = tf.distribute.experimental.partitioners.FixedShardsPartitioner(2)
strategy = tf.distribute.ParameterServerStrategy(cluster.resolver(), variable_partitioner=partitioner)
coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)

def batches():
    x = tf.random.stateless_normal([64, 4], [1, 2])
    return tf.data.Dataset.from_tensor_slices((x, tf.linalg.matvec(x, [1.0, -2.0, 3.0, 0.5]))).batch(16).repeat()

iterator = iter(coordinator.create_per_worker_dataset(tf.function(batches)))

def build():
    with strategy.scope():
        weights, steps = tf.Variable(tf.zeros(4)), tf.Variable(0)
    @tf.function
    def step(iterator):
        def learn(x, y):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((tf.linalg.matvec(x, tf.concat(weights.variables, 0)) - y) ** 2)
            for shard, gradient in zip(weights.variables, tape.gradient(loss, weights.variables)):
                shard.assign_sub(0.05 * gradient)
            steps.assign_add(1)
            return loss
        return strategy.run(learn, next(iterator))
    return weights, steps, step

def schedule(count):
    return [coordinator.schedule(step, args=(iterator,)) for _ in range(count)]

def learned():
    return tf.convert_to_tensor(weights).numpy().tolist()

weights, steps, step = build()
"""
TRUTH = pytest.approx([1, -2, 3, 0.5], abs=0.01)
FIT = """
import numpy as np
with strategy.scope():
    model = tf.keras.Sequential([tf.keras.Input([1]), tf.keras.layers.Dense(1)])
    model.compile(tf.keras.optimizers.SGD(0.2), "mse")
x = np.linspace(-1, 1, 32, dtype="float32")[:, None]
model.fit(tf.data.Dataset.from_tensor_slices((x, 3 * x)).repeat().batch(32), epochs=2, steps_per_epoch=40, verbose=0)
round(float(model.get_weights()[0][0, 0]), 1)
"""
ALL_REDUCE = "%%tftask --timeout 120\nstrategy = tf.distribute.MultiWorkerMirroredStrategy()"
PARAMETER_SERVER = "strategy = tf.distribute.ParameterServerStrategy(tfnb.current().resolver())"


@pytest.fixture
def nb(no_cluster):
    no_cluster.run("%tfcluster start 2 2\nwith tfnb.device('ps:1'): older = tf.Variable(5)")
    no_cluster.run(SET_UP)
    yield no_cluster
    no_cluster.run("%tfcluster stop")


def test_trains_with_a_partitioner_and_per_worker_datasets(nb):
    nb.run("losses = schedule(200); coordinator.join()")
    assert nb.value("learned()") == TRUTH
    assert nb.value("[int(steps), int(older), float(losses[-1].fetch()) < 1e-3]") == [200, 5, True]
    assert nb.value("sorted(shard.device.split('/')[3] for shard in weights.variables)") == ["task:0", "task:1"]


@pytest.mark.parametrize("restart", [False, True])
def test_training_finishes_when_a_worker_is_killed(nb, restart):
    nb.run("schedule(600)[20].fetch()\n%tfcluster kill worker:0")
    if restart:
        # Only the restarted worker is left to finish.
        nb.run("%tfcluster restart worker:0\n%tfcluster kill worker:1\nschedule(10)")
    nb.run("coordinator.join()")
    assert nb.value("learned()") == TRUTH
    # A step that was under way at a kill runs again.
    assert nb.value("int(steps)") - (610 if restart else 600) in (0, 1, 2)
    assert nb.value("int(older)") == 5


def test_a_worker_that_was_restarted_while_idle_gets_its_dataset_again(nb):
    nb.run("schedule(10); coordinator.join()\n%tfcluster restart worker\nschedule(10); coordinator.join()")
    assert nb.value("int(steps)") == 20


def test_a_killed_ps_is_explained_and_a_checkpoint_restores_training(nb):
    nb.run("schedule(20); coordinator.join(); path = tf.train.Checkpoint(w=weights, s=steps).save('ps/checkpoint')")
    assert "ERROR:tensorflow" not in nb.run("schedule(2000)[5].fetch()\n%tfcluster kill ps:0").stderr
    for call in ("coordinator.join()", "schedule(1)"):
        text = nb.fail(call, "UnavailableError").traceback
        assert "The parameter server ps:0 was killed" in text and "%tfcluster restart ps:0" in text
    nb.run("%tfcluster restart ps:0")
    assert "ps:0 was restarted" in nb.fail("schedule(1); coordinator.join()", "UnavailableError").traceback
    nb.run("weights, steps, step = build(); tf.train.Checkpoint(w=weights, s=steps).restore(path).assert_consumed()")
    nb.run("schedule(180); coordinator.join()")
    assert nb.value("int(steps)") == 200 and nb.value("learned()") == TRUTH


def test_collecting_a_coordinator_waits_for_no_lock_and_says_nothing(nb):
    cell = nb.run("""
        import gc, weakref
        spare = tf.distribute.coordinator.ClusterCoordinator(tf.distribute.ParameterServerStrategy(cluster.resolver()))
        queue, gone = spare._cluster.closure_queue, weakref.ref(spare)
        with queue._queue_lock: del spare; gc.collect()
        assert gone() is None
        while queue._should_process_closures: time.sleep(0.01)
    """)
    assert "Stopping" not in cell.text


def test_an_error_in_a_step_keeps_its_type(nb):
    nb.run("bad = tf.function(lambda: tf.gather(tf.range(3), tf.random.uniform((), 5, 9, tf.int32)))")
    nb.fail("coordinator.schedule(bad); coordinator.join()", "InvalidArgumentError")


def test_a_step_that_returns_a_python_functions_value_gets_advice_that_works(nb):
    nb.run("def returned(): return tf.py_function(lambda n: n + 1, [steps], tf.int32)")
    text = nb.fail("coordinator.schedule(tf.function(returned)).fetch()", "InvalidArgumentError").traceback
    assert "where tf.py_function and tf.numpy_function run. Return something that the worker computes" in text
    nb.execute("coordinator.join()")
    assert nb.value("int(coordinator.schedule(tf.function(lambda: returned() * 2)).fetch())") == 2


def test_the_end_of_a_per_worker_dataset_gets_advice_that_works(nb):
    code = """
        def rows(): return tf.data.Dataset.range(1){}
        iterator = iter(coordinator.create_per_worker_dataset(tf.function(rows)))
        take = tf.function(lambda iterator: next(iterator))
        for _ in range(3): coordinator.schedule(take, args=(iterator,))
        coordinator.join()
    """
    assert "End the dataset with .repeat()" in nb.fail(code.format(""), "OutOfRangeError").traceback
    nb.run(code.format(".repeat()"))


def test_after_stop_an_old_coordinator_raises(nb):
    nb.run("pending = schedule(2000)\n%tfcluster kill worker\n%tfcluster start 2 2 --replace")
    for call in ("coordinator.join()", "schedule(1)", "coordinator.done()"):
        assert "cluster was stopped" in nb.fail(call, "UnavailableError").traceback
    nb.fail("pending[-1].fetch()")


def test_keras_3_fit_gets_an_explanation_where_the_repair_is_off_and_a_notice_where_it_is_on(new_kernel):
    kernel = new_kernel(TFNB_PATCH_KERAS="0")
    kernel.run("%load_ext tfnb\nimport os, tensorflow as tf, tfnb\n%tfcluster start 2 1")
    for strategy in (ALL_REDUCE, PARAMETER_SERVER):
        text = kernel.fail(strategy + FIT).traceback
        assert "TFNB_PATCH_KERAS" in text and "--legacy-keras" in text
    kernel.run("del os.environ['TFNB_PATCH_KERAS']\n%tfcluster start 2 1 --replace")
    on_tasks, here = (kernel.run(strategy + FIT).text for strategy in (ALL_REDUCE, PARAMETER_SERVER))
    assert "[worker:1] Out: 3.0" in on_tasks and "3.0" in here
    assert (on_tasks + here).count("import tfnb; tfnb.patch_keras()") == 1


def test_legacy_keras_makes_fit_work_under_both_strategies_and_goes_with_its_cluster(new_kernel):
    kernel = new_kernel()
    kernel.run("%load_ext tfnb\nimport tensorflow as tf, tfnb\nfrom tensorflow.keras import layers")
    kernel.run("%tfcluster start 2 1 --legacy-keras --env MINE=1\nfrom tensorflow.keras import layers")
    assert kernel.value("layers.Dense.__module__").startswith("tf_keras.")
    assert "[worker:1] Out: 3.0" in kernel.run(ALL_REDUCE + FIT).text
    assert "3.0" in kernel.run(PARAMETER_SERVER + FIT).data("text/plain")

    which = "tf.keras.layers.Dense.__module__.split('.')[0]"
    leaked = "[name for name in os.environ if name.startswith(('TF_USE', 'TF_ENABLE_EAGER', 'TF_PS', 'MINE'))]"
    (kernel.cwd / "which.py").write_text(f"import os, tensorflow as tf\nprint({which}, {leaked})")
    assert kernel.run("%tfrun 1 which.py").text == "[worker:0] keras []"
    kernel.run("%tfcluster stop")
    assert kernel.value(which) == "keras" and kernel.run("%tfrun 1 which.py").text == "[worker:0] keras []"
    kernel.run("%tfcluster start 1")
    assert kernel.run("%%tftask\n%run which.py").text == "[worker:0] keras []"

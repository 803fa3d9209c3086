"""MultiWorkerMirroredStrategy in task cells."""

import re

import pytest

MISLEADING = re.compile("Restart your program|Source Location")
STRATEGY = """
strategy = tf.distribute.MultiWorkerMirroredStrategy()
def total(value):
    add_up = lambda: tf.distribute.get_replica_context().all_reduce("sum", tf.constant(float(value)))
    return float(strategy.experimental_local_results(strategy.run(tf.function(add_up)))[0])
"""
TRAINING = """
def train(strategy):
    import keras
    random = np.random.default_rng(0)
    x = random.normal(size=(96, 4)).astype("float32")
    data = tf.data.Dataset.from_tensor_slices((x, x @ [[1.0], [-2.0], [3.0], [0.5]])).batch(24).repeat(3)
    with strategy.scope():
        model = keras.Sequential([keras.Input([4]), keras.layers.Dense(1, kernel_initializer="zeros")])
        optimizer = keras.optimizers.SGD(0.1, momentum=0.5)
    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum((model(x) - tf.cast(y, tf.float32)) ** 2) / 24
        optimizer.apply_gradients(zip(tape.gradient(loss, model.trainable_variables), model.trainable_variables))
    run = tf.function(lambda batch: strategy.run(step, batch))
    for batch in strategy.experimental_distribute_dataset(data):
        run(batch)
    return model.get_weights()[0].ravel().tolist()
"""


def totals(nb, value):
    return list(nb.value(f"tfnb.current().run('total({value})', timeout=60)").values())


@pytest.fixture
def with_strategy(nb):
    nb.run(f"%%tftask{STRATEGY}")
    return nb


def test_works_after_eager_ops_beside_device_variables_and_when_run_again(nb):
    nb.run("%%tfdevice worker:0\nbeside = tf.Variable(3.0)")
    nb.run("%%tftask\nearlier = tf.Variable(1.0)")
    for size in (2, 3):
        nb.run(f"%%tftask{STRATEGY}\nsummed = strategy.reduce('sum', strategy.run(lambda: tf.ones({size})), None)")
        assert nb.value("tfnb.current().run('summed.numpy().tolist()')")["worker:1"] == [2.0] * size
    assert nb.value("tfnb.current().run('float(earlier.assign_add(1)), float(earlier)')")["worker:0"] == (2, 2)
    assert nb.value("float(beside.assign_add(1))") == 4


@pytest.mark.parametrize(("shape", "replicas"), [("2 1", 2), ("chief=1 worker=2", 3), ("4", 4), ("2 --cpus 2", 2)])
def test_weights_match_training_in_one_process(no_cluster, shape, replicas):
    """On CPUs, TensorFlow's strategy has one replica a worker, however many devices that has."""
    nb = no_cluster
    nb.run(f"%tfcluster start {shape}{TRAINING}%tfpush train")
    expected = nb.value("train(tf.distribute.get_strategy())")
    nb.run(f"%%tftask --timeout 120{STRATEGY}\nweights = train(strategy)")
    assert expected == pytest.approx([1, -2, 3, 0.5], abs=0.2)
    for count, weights in nb.value("tfnb.current().run('strategy.num_replicas_in_sync, weights')").values():
        assert count == replicas and weights == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("failing", [0, 1])
def test_a_failure_frees_the_peer_and_no_later_collective_pairs_with_a_stale_one(with_strategy, failing):
    with_strategy.run(
        "%%tftask\nwith strategy.scope(): kept = tf.Variable(1.0, aggregation=tf.VariableAggregation.SUM)"
    )
    cell = with_strategy.fail(f"%%tftask\nimport time\nif task.index == {failing}: time.sleep(0.3); 1 / 0\ntotal(1)")
    text = cell.traceback
    assert "StartAbort" not in cell.text
    assert text.startswith(f"tfnb.TaskError: worker:{failing} failed") and "Aborted" not in text
    assert f"in a collective: worker:{1 - failing}" in text
    assert totals(with_strategy, 100) == [200, 200]
    with_strategy.run("%%tftask\nstrategy.run(lambda: kept.assign_add(1.0))")
    assert with_strategy.value("tfnb.current().run('float(kept.numpy())')") == {"worker:0": 3, "worker:1": 3}


@pytest.mark.parametrize("dying", [0, 1])
def test_a_death_frees_the_peer_and_a_restart_repairs_the_collectives(with_strategy, dying):
    assert totals(with_strategy, 1) == [2, 2]
    cell = with_strategy.fail(
        f"%%tftask\nimport os, time\nif task.index == {dying}: time.sleep(0.3); os._exit(1)\ntotal(1)"
    )
    assert cell.traceback.startswith(f"tfnb.TaskError: worker:{dying} died") and not MISLEADING.search(cell.text)
    with_strategy.until(f"tfnb.current()['worker:{1 - dying}'].state == 'idle'")
    with_strategy.run(f"%tfcluster restart worker:{dying}")
    with_strategy.run(f"%%tftask{STRATEGY}")
    assert totals(with_strategy, 100) == [200, 200]


def test_interrupt_frees_a_worker_that_waits_alone(with_strategy):
    cell = with_strategy.begin("%%tftask\nif task.index: print('alone'); total(1)")
    with_strategy.wait(lambda: any("alone" in html for html in cell.widget_html), "the pane")
    assert with_strategy.interrupt(cell).error["ename"] == "KeyboardInterrupt"
    with_strategy.until("all(task.state == 'idle' for task in tfnb.current().tasks)")
    assert not MISLEADING.search(cell.text)
    assert totals(with_strategy, 100) == [200, 200]


@pytest.mark.parametrize("cell", ["%%tftask worker:0\n{}", "%%tftask\nif task.index == 0: {}"])
def test_making_it_on_only_some_workers_is_an_error(nb, cell):
    text = nb.fail(cell.format("tf.distribute.MultiWorkerMirroredStrategy()"), "TaskError").traceback
    assert "Every worker must make" in text and "worker:1 did not" in text
    nb.run(f"%%tftask{STRATEGY}")
    assert totals(nb, 2) == [4, 4]


def test_a_tutorials_own_tf_config_works_if_it_fits(nb):
    cell = """%%tftask
import json, os
from unittest import mock
config = {"cluster": {"worker": ["localhost:12345", "localhost:23456"]}, "task": {"type": "worker", "index": INDEX}}
with mock.patch.dict(os.environ, TF_CONFIG=json.dumps(config)): tf.distribute.MultiWorkerMirroredStrategy()"""
    nb.run(cell.replace("INDEX", "task.index"))
    assert "told that this is worker:0" in nb.fail(cell.replace("INDEX", "0")).traceback


def test_what_cannot_work_in_a_task_cell_says_why(nb):
    assert "jobs chief and worker" in nb.fail("%%tftask ps\ntf.distribute.MultiWorkerMirroredStrategy()").traceback
    assert "in the notebook" in nb.fail("%%tftask\ntf.config.experimental_connect_to_cluster(task.spec)").traceback


def test_two_workers_see_each_row_of_their_shards_once(with_strategy):
    cell = with_strategy.run("""
        %%tftask
        batches = tf.data.Dataset.from_tensor_slices(task.shard(list(range(7)))).batch(4)
        seen = [int(row) for batch in strategy.experimental_distribute_dataset(batches) for row in batch.values[0]]
    """)
    assert with_strategy.value("tfnb.current().pull('seen')") == {"worker:0": [0, 2, 4, 6], "worker:1": [1, 3, 5]}
    assert "tfnb:" not in cell.text

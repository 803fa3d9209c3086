"""Keras's Embedding on parameter servers, whole and partitioned."""

import pytest

from ..support.keras_outcomes import IMPORTS, run_stock
from ..support.measurements import RECEIVED

TABLE_BYTES = 200_000 * 16 * 4
SET_UP = f"""{IMPORTS}{RECEIVED}
partitioners = tf.distribute.experimental.partitioners
def make(partitioner, optimizer, rows=50):
    global strategy
    strategy = tf.distribute.ParameterServerStrategy(tfnb.current().resolver(), partitioner)
    with strategy.scope():
        layers = [keras.layers.Embedding(rows, 16), keras.layers.Flatten(), keras.layers.Dense(1)]
        model = keras.Sequential([keras.Input([5], dtype="int32"), *layers])
        model.compile(optimizer, "mse")
    return model
def state(model):
    return [variable.numpy().tolist() for variable in [*model.weights, *model.optimizer.variables]]
def servers(variable):
    return [part.device.split("/")[3] for part in variable.value.variables]
"""


@pytest.fixture
def nb(shared_kernel):
    shared_kernel.use_cluster("1 2").run(SET_UP)
    return shared_kernel


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("partitioner", ["None", "partitioners.MinSizePartitioner(max_shards=2)"])
def test_a_step_moves_only_the_rows_that_it_uses(nb, partitioner, optimizer):
    nb.run(f"""
        model = make({partitioner}, "{optimizer}", 200_000)
        ids = np.random.default_rng(0).integers(0, 100_000, (640, 5)) * 2
        before = model.get_weights()[0]
        model.fit(ids[:64], np.ones(64), 64, verbose=0)
        def step(ids):
            with tf.GradientTape() as tape: loss = tf.reduce_mean(model(ids) ** 2)
            model.optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        function = tf.function(lambda ids: strategy.run(step, [ids]))
        coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
        def loop():
            for batch in np.split(ids, 10): coordinator.schedule(function, [tf.constant(batch)])
            coordinator.join()
        loop()
    """)
    for ten_steps in ("model.fit(ids, np.ones(640), 64, verbose=0)", "loop()"):
        nb.run(f"start = sum(everyone_received().values())\n{ten_steps};")
        assert 64 * 5 * 16 * 4 < nb.value("sum(everyone_received().values()) - start") / 10 < TABLE_BYTES / 100
    assert nb.value("set(np.flatnonzero((model.get_weights()[0] != before).any(1))) == set(ids.flat)")


def test_a_custom_step_gets_one_gradient_for_a_partitioned_table(nb):
    nb.run("""
        partitioner = partitioners.MinSizePartitioner(4096, 2)
        strategy = tf.distribute.ParameterServerStrategy(tfnb.current().resolver(), partitioner)
        with strategy.scope():
            model = keras.Sequential([keras.Input((), dtype="int32"), keras.layers.Embedding(2000, 16)])
        @tf.function
        def step():
            with tf.GradientTape() as tape: loss = tf.reduce_sum(model(tf.constant([1, 1999, 1])))
            return tape.gradient(loss, model.trainable_variables)
        (gradient,) = tf.distribute.coordinator.ClusterCoordinator(strategy).schedule(step).fetch()
    """)
    assert nb.value("sorted(gradient.indices.numpy().tolist())") == [1, 1, 1999]
    assert nb.value("gradient.values.numpy().tolist()") == [[1] * 16] * 3


@pytest.mark.parametrize("row", [50, -51])
def test_a_row_that_a_partitioned_table_lacks_is_an_error(nb, row):
    nb.run("model = make(partitioners.FixedShardsPartitioner(2), 'sgd')")
    nb.fail(f"model.predict(np.full((1, 5), {row}), verbose=0)", "InvalidArgumentError")


def test_a_partitioned_model_is_saved_for_stock_keras_and_for_other_numbers_of_servers(nb):
    nb.run("""
        model = make(partitioners.FixedShardsPartitioner(2), "adam")
        model.fit(IDS, LABELS, verbose=0)
        model.save("model.keras"); model.save_weights("model.weights.h5")
        path = tf.train.Checkpoint(model=model).save("checkpoint")
        home = tfnb.local_copy(model)
    """)
    assert nb.value("servers(model.weights[0])") == nb.value("servers(model.optimizer.variables[2])")
    assert sorted(nb.value("servers(model.weights[0])")) == ["task:0", "task:1"]
    state, predicted = nb.value("[state(model), model.predict(IDS, verbose=0)[:, 0].tolist()]")
    assert nb.value("state(home)") == state
    stock = "model = keras.saving.load_model('model.keras')\nmodel.predict(IDS, verbose=0)[:, 0].tolist()"
    assert run_stock(stock, nb.cwd) == pytest.approx(predicted, abs=1e-6)

    nb.run("%tfcluster start 1 3 --replace")
    for partitioner in ("partitioners.FixedShardsPartitioner(3)", "None"):
        new = f"model = make({partitioner}, 'adam')\nwith strategy.scope(): model.optimizer.build(model.weights)\n"
        for restore in (
            "model.load_weights('model.weights.h5')",
            "tf.train.Checkpoint(model=model).restore(path).assert_existing_objects_matched()",
            "with strategy.scope(): model = keras.saving.load_model('model.keras')",
        ):
            nb.run(new + restore)
            assert nb.value("state(model)") == state, (partitioner, restore)
            if partitioner != "None":
                assert len(set(nb.value("servers(model.weights[0])"))) == 3
        nb.run("model.fit(IDS, LABELS, verbose=0)")
        assert nb.value("int(model.optimizer.iterations)") == 6


def test_a_partitioned_model_can_be_exported(nb):
    nb.run("model = make(partitioners.FixedShardsPartitioner(2), 'sgd')\nrows = tf.constant(IDS, tf.int32)")
    predicted = pytest.approx(nb.value("model.predict(rows, verbose=0)[:, 0].tolist()"), abs=1e-6)
    for export in ("model.export('exported')", "tf.saved_model.save(model, 'exported')"):
        nb.run(f"{export}\nloaded = tf.saved_model.load('exported')")
        assert nb.value("loaded.signatures['serving_default'](rows)['output_0'].numpy()[:, 0].tolist()") == predicted

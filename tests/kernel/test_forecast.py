"""%tfforecast reads the cost of a step from real profiles. benchmarks/forecast.py has its accuracy."""

import pytest

MODEL = """
import keras, numpy as np
tf.get_logger().setLevel("ERROR")
with strategy.scope():
    layers = keras.layers.Embedding(5000, 32), keras.layers.Dense(500), keras.layers.Dense(400)
    model = keras.Sequential([keras.Input([], dtype="int32"), *layers])
    model.compile("sgd", "mse", steps_per_execution={})
def train():
    model.fit(np.arange(12 * 64), np.ones([12 * 64, 400], "float32"), batch_size=64, verbose=0)
train()
"""
ON_SERVERS = "strategy = tf.distribute.ParameterServerStrategy(tfnb.current().resolver())"
KERNELS, BIASES, ROWS = (32 * 500 + 500 * 400) * 4, 900 * 4, 64 * 32 * 4


def limit(nb, arguments):
    """The bytes of a step on the busiest link, from the rate of many workers on a slow network."""
    return 1e3 / nb.value(f"tfnb.forecast(profile, bandwidth='1kB/s', {arguments}).steps_per_second")


@pytest.mark.parametrize("steps_per_execution", [1, 2])
def test_fit_under_parameter_servers(nb, steps_per_execution):
    nb.run(ON_SERVERS + MODEL.format(steps_per_execution))
    nb.run("%%tfprofile -o profile\ntrain()")
    nb.run("del strategy, model\n%tfcluster stop")
    assert limit(nb, "workers=1000") == pytest.approx(KERNELS + BIASES + ROWS, rel=0.02)
    assert limit(nb, "workers=1000, ps=2") == pytest.approx(KERNELS, rel=0.02)  # they take every other turn
    assert limit(nb, "workers=1000, ps=4") == pytest.approx(500 * 400 * 4, rel=0.02)
    assert nb.value("profile._step.steps") == 12

    cell = nb.run("%tfforecast profile --workers 1-16 --ps 1,2 --network 10Mbit,0.1ms -o result")
    assert "with 16 workers and 2 ps, at 10 Mbit/s and a delay of 100 µs. The bottleneck: ps link" in cell.text
    assert nb.value("[len(result.estimates), result.bottleneck]") == [3 * 16, "ps link"]
    assert cell.data("image/png") and nb.run("result").data("text/html") == cell.data("text/html")


def test_fit_under_all_reduce(nb):
    if nb.value("tf.__version__").startswith(("2.20.", "2.21.")):
        pytest.skip("this release's profiler can crash a task that runs collectives")
    nb.run("%%tftask\nstrategy = tf.distribute.MultiWorkerMirroredStrategy()" + MODEL.format(1))
    nb.run("%%tfprofile -o profile\n%%tftask\ntrain()")
    nb.run("%tfcluster stop")
    assert limit(nb, "workers=4") == pytest.approx(1.5 * (KERNELS + BIASES) + 3 * ROWS / 2, rel=0.02)
    assert limit(nb, "workers=1000, ps=1") == pytest.approx(KERNELS + BIASES + ROWS / 2, rel=0.02)
    assert "with 2 workers and all-reduce" in nb.run("%tfforecast profile").text


def test_a_gather_and_an_argument_each_add_a_round_trip(nb):
    nb.run(f"""{ON_SERVERS}
tf.get_logger().setLevel("ERROR")
coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
with strategy.scope():
    table = tf.Variable(tf.ones([100, 8]))
def hops(step, arguments):
    with tfnb.profile() as profile:
        for _ in range(8):
            coordinator.schedule(step, arguments())
        coordinator.join()
    seconds = [1 / tfnb.forecast(profile, workers=1, latency=delay).steps_per_second for delay in (1, 2)]
    return round(seconds[1] - seconds[0])
dense = tf.function(lambda *_: table.assign_add(table * 2, read_value=False) and None)
@tf.function
def sparse(rows):
    table.scatter_add(tf.IndexedSlices(tf.tanh(tf.gather(table, rows + 1)), rows))
""")
    assert nb.value("[hops(dense, tuple), hops(sparse, lambda: (tf.constant([1, 2]),))]") == [8, 12]
    nb.run("del coordinator, strategy\n%tfcluster stop")


@pytest.mark.parametrize(
    ("code", "line", "words"),
    [
        ("%%tfprofile -o p\ntf.ones(3) + 1", "p", "no repeated training step: no function sent gradients"),
        ("%%tfprofile -o p\ntrain(1)", "p", "no repeated training step: `step` ran only 1 time"),
        ("%%tfprofile -o p worker\ntrain(5)", "p", "The profile leaves out ps:0"),
        ("%tfnet 1Gbit ps\nwith tfnb.profile() as p: train(5)\n%tfnet off", "p", "not all alike"),
        ("profile = 1", "profil", "Did you mean profile?"),
        ("with tfnb.profile() as p: train(5)", "p --network 10GB", "neither a rate nor a delay"),
    ],
)
def test_a_profile_that_can_give_no_forecast_says_why(nb, code, line, words):
    nb.run("""
        with tfnb.device("ps:0"):
            w = tf.Variable(tf.ones(1000))
        @tf.function
        def step():
            w.assign_sub(tf.tanh(w))
        def train(steps):
            with tfnb.device("worker:0"):
                for _ in range(steps): step()
    """)
    nb.run(code)
    assert words in nb.fail(f"%tfforecast {line}", "Error").traceback
    nb.run("%%tfprofile -o p\ntrain(20)")
    assert "with 1 worker and 1 ps" in nb.run("%tfforecast p").text

"""%%tfplacement on real training: what a coordinator schedules, collectives, and `fit` under both strategies."""

import pytest

from ..support.placement import Traced

COORDINATOR = """
import keras
tf.get_logger().setLevel("ERROR")
strategy = tf.distribute.ParameterServerStrategy(tfnb.current().resolver(){})
coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
"""
MODEL = """
import keras, numpy as np
with strategy.scope():
    table, hidden = keras.layers.Embedding(5000, 32, name="table"), keras.layers.Dense(300, name="hidden")
    model = keras.Sequential([keras.Input([], dtype="int32"), table, hidden, keras.layers.Dense(1, name="out")])
    model.compile({})
x, y = np.random.randint(0, 5000, 390), np.ones(390, "float32")
"""
ROW, HIDDEN = 32 * 4, (32 + 1) * 300 * 4
TABLE_STEP = """
with strategy.scope():
    table = tf.Variable(tf.zeros([5000, 32]))
numbers = lambda: tf.data.Dataset.range(100).batch(50).repeat()
iterator = iter(coordinator.create_per_worker_dataset(numbers))
@tf.function
def step(iterator):
    def learn(rows):
        found = tf.gather(table, rows)
        table.scatter_sub(tf.IndexedSlices(tf.tanh(found), rows))
    strategy.run(learn, args=(next(iterator),))
def train(steps):
    for _ in range(steps):
        coordinator.schedule(step, args=(iterator,))
    coordinator.join()
"""
ALL_REDUCE = """%%tftask
tf.get_logger().setLevel("ERROR")
strategy = tf.distribute.MultiWorkerMirroredStrategy()
def add_up():
    return tf.distribute.get_replica_context().all_reduce("sum", tf.ones(1_000_000))
step = tf.function(lambda: strategy.run(add_up))
"""


@pytest.fixture
def coordinated(nb):
    nb.run(COORDINATOR.format(""))
    yield nb
    nb.run("del coordinator, strategy\n%tfcluster stop")


def assert_explained(nb):
    assert nb.value("[t.nbytes for t in report.transfers if t.nbytes is None or t.what == 'not attributed']") == []


def skip_unless_collectives_can_be_profiled(nb):
    if nb.value("tf.__version__").startswith(("2.20.", "2.21.")):
        pytest.skip("this release's profiler can crash a task that runs collectives")


def test_a_scheduled_step_with_a_per_worker_iterator(coordinated):
    nb = coordinated
    nb.run(TABLE_STEP)
    traced = Traced(nb, "train(10)")  # the first calls, so that the function is also traced and sent meanwhile
    a_step = 50 * (2 * ROW + 8)  # the rows there and back, and their numbers
    assert nb.value("[report.steps, tuple(report.by_variable['table'])]") == [10, (10 * a_step, a_step)]
    assert nb.value("{line.split()[4]: traffic.per_step for line, traffic in report.by_line.items()}") == {
        "8": 50 * 8,
        "9": 2 * 50 * ROW,
    }
    assert nb.value("sum(op.count for op in report.ops if op.type == 'Tanh' and op.task.startswith('worker'))") == 10
    assert {line for *_, line in traced.transfers} == {2} and not traced.findings and not traced.unseen
    assert "13 kB in each of 10 steps" in traced.cell.text
    assert_explained(nb)

    traced = Traced(nb, "train(80)")
    assert nb.value("tuple(report.by_variable['table'])") == pytest.approx((80 * a_step, a_step))
    assert "estimated from a function's first calls" in traced.unseen and "≈ 1.1 MB" in traced.cell.text
    assert_explained(nb)
    assert nb.value("sum(report.measured.values())") < 1.5 * 80 * a_step  # with none of the profiler's records


def test_functions_that_outlast_the_block_are_counted_and_following_the_note_shows_them(coordinated):
    nb = coordinated
    nb.run(f"{TABLE_STEP}\ntrain(2)\n%tfnet 20ms")
    schedule = "for _ in range(6): coordinator.schedule(step, args=(iterator,))"
    assert "scheduled functions did. End it with `coordinator.join()`" in Traced(nb, schedule).unseen
    nb.run("coordinator.join()\n%tfnet off")
    assert not Traced(nb, f"{schedule}\ncoordinator.join()").unseen and nb.value("report.steps") == 6


def test_a_profile_and_a_report_of_scheduled_steps_may_hold_each_other(coordinated):
    nb = coordinated
    nb.run(TABLE_STEP)
    Traced(nb, "train(2)\nwith tfnb.profile() as profile: train(4)")
    assert nb.value("[report.steps, len(profile.tasks), profile.notes]") == [6, 4, []]
    nb.run("""
        plain = tf.function(lambda: tf.reduce_sum(table))
        with tfnb.trace_placement():  # which needs nothing from the profiler
            coordinator.schedule(plain).fetch()
        with tfnb.profile() as profile: pass
    """)
    assert nb.value("profile.notes") == []
    nb.run("%%tfprofile -o profile\n%%tfplacement -o report\ntrain(4)")
    assert nb.value("[report.steps, len(profile.tasks)]") == [4, 4] and "are unknown" in nb.value("report.unseen[0]")


def test_a_worker_that_dies_leaves_the_steps_of_the_others(coordinated):
    nb = coordinated
    nb.run(TABLE_STEP)
    nb.run("%%tfplacement -o report\ntrain(4)\ntfnb.current().kill('worker:0')\ntrain(4)")
    assert nb.value("sum(t.count for t in report.transfers if t.what == 'update of table')") >= 4
    assert not nb.value("[note for note in report.unseen if 'tfnb failed' in note]")


@pytest.mark.parametrize(("options", "steps"), [("'adam', 'mse'", 7), ("'sgd', 'mse', steps_per_execution=3", 7)])
def test_fit_under_parameter_servers(coordinated, options, steps):
    nb = coordinated
    nb.run(MODEL.format(options))
    traced = Traced(nb, "model.fit(x, y, batch_size=60, validation_data=(x[:60], y[:60]), verbose=0);")
    layers = nb.value("{name: tuple(traffic) for name, traffic in report.by_layer.items()}")
    assert nb.value("report.steps") == steps
    assert layers["hidden"] == ((2 * steps + 1) * HIDDEN, 2 * HIDDEN)  # validation only reads
    trained, validated = 390 * (2 * ROW + 4), 60 * (ROW + 4)
    assert layers["table"] == pytest.approx((trained + validated, trained / steps), rel=0.02)
    assert nb.value("report.by_variable['hidden/kernel'].per_step") == 2 * 32 * 300 * 4
    assert "argument of train_step()" in traced.cell.text and "By layer" in traced.cell.data("text/html")[-1]
    assert not traced.findings and not traced.unseen
    assert_explained(nb)


def test_a_partitioned_table_counts_for_its_layer(two_servers):
    nb = two_servers
    nb.run(COORDINATOR.format(", tf.distribute.experimental.partitioners.FixedShardsPartitioner(2)"))
    nb.run(MODEL.format("'adagrad', 'mse'"))
    Traced(nb, "model.fit(x, y, batch_size=65, verbose=0);")
    layers = nb.value("{name: traffic.per_step for name, traffic in report.by_layer.items()}")
    rows = nb.value("sum(t.nbytes for t in report.transfers if t.what.startswith('part of table/'))")
    assert (layers["hidden"], rows) == (2 * HIDDEN, 390 * ROW)
    assert 65 * 2 * ROW < layers["table"] < 65 * (2 * ROW + 24)  # the rest is the rows' numbers
    assert_explained(nb)
    nb.run("del coordinator, strategy\n%tfcluster stop")


@pytest.mark.parametrize(("shape", "devices"), [("2", 2), ("chief=1 worker=2", 3), ("2 --cpus 2", 2)])
def test_above_a_task_cell_one_report_has_the_whole_ring(no_cluster, shape, devices):
    nb = no_cluster
    nb.run(f"%tfcluster start {shape}")
    nb.run(ALL_REDUCE)
    traced = Traced(nb, "%%tftask\n\nfor _ in range(3): step()")
    ring = nb.value("[task.name for task in tfnb.current().tasks]")
    sent = 3 * 2 * (devices - 1) / devices * 4_000_000
    assert traced.transfers == [(task, (ring * 2)[rank + 1], pytest.approx(sent), 4) for rank, task in enumerate(ring)]
    assert nb.value("[report.measured[t.source, t.destination] for t in report.transfers]") == pytest.approx(
        [sent] * len(ring), rel=0.02
    )
    assert nb.value("report.steps") == 3 and traced.cell.text.count("Placement:") == 1 and not traced.unseen


def test_task_code_that_fails_is_still_running_or_traces_itself(nb):
    nb.run(ALL_REDUCE)
    assert Traced(nb, "%%tftask\nstep()\n1 / 0", "TaskError").transfers[0] == ("worker:0", "worker:1", 4_000_000, 3)
    assert [line for *_, line in Traced(nb, "\npass\ntfnb.current().run('step(); 1');").transfers] == [3, 3]
    eager = Traced(nb, "%%tftask\nstrategy.run(add_up);")
    assert [(nbytes, line) for _, _, nbytes, line in eager.transfers] == [(4_000_000, 3)] * 2

    many = Traced(nb, "%%tftask\nfor _ in range(100): strategy.reduce('sum', strategy.run(lambda: tf.ones(2)), None)")
    assert many.transfers == [("worker:0", "worker:1", 800, 3), ("worker:1", "worker:0", 800, 3)]

    both = Traced(nb, "%%tftask\n%%tfplacement -o own\nstep();")
    assert [nbytes for _, _, nbytes, _ in both.transfers] == [4_000_000] * 2
    nb.run("%tfpull own --from worker:1")
    assert nb.value("[own.total.nbytes, sum(own.measured.values())]") == pytest.approx([8_000_000] * 2, rel=0.02)

    waited = Traced(nb, "tfnb.current().submit('step(); 1').wait();")
    assert [nbytes for _, _, nbytes, _ in waited.transfers] == [4_000_000] * 2 and "still running" not in waited.unseen

    running = Traced(nb, "%%tftask worker:0 --background\nimport time\nwhile True: time.sleep(0.01)")
    assert "The code on worker:0 was still running" in running.unseen and "nothing crossed" not in running.cell.text
    nb.run("%tfcluster stop")


def test_fit_under_all_reduce(nb):
    skip_unless_collectives_can_be_profiled(nb)
    nb.run(ALL_REDUCE + MODEL.format("'adam', 'mse'"))
    traced = Traced(nb, "%%tftask\nmodel.fit(x, y, batch_size=60, verbose=0);")
    layers = nb.value("{name: tuple(traffic) for name, traffic in report.by_layer.items()}")
    assert nb.value("report.steps") == 7 and layers["hidden"] == (7 * 2 * HIDDEN, 2 * HIDDEN)
    assert layers["table"][0] == pytest.approx(390 * (ROW + 4), rel=0.02)
    assert "all-reduce of hidden/kernel" in traced.cell.text and not traced.findings and not traced.unseen
    assert_explained(nb)
    nb.run("%tfcluster stop")

"""task.shard: every row is seen once an epoch, or the user is told."""

import collections
import textwrap

import pytest

ROWS = 11  # no number of workers divides it
TOOLS = f"""
import glob
import numpy as np
Dataset = tf.data.Dataset
tf.get_logger().setLevel("ERROR")
strategy = tf.distribute.MultiWorkerMirroredStrategy()
x, y = np.arange({ROWS}, dtype="float32")[:, None], np.arange({ROWS}) % 2
whole, my_x = Dataset.from_tensor_slices((x, y)), task.shard(x)

def rows_of(batch):
    return tf.reshape(tf.nest.flatten(batch)[0], [-1])

def drain(distributed):
    return [int(row) for batch in distributed for row in rows_of(strategy.experimental_local_results(batch)[0])]

def loop(dataset):
    return drain(strategy.experimental_distribute_dataset(dataset.batch(6)))

def from_function(make):
    return drain(strategy.distribute_datasets_from_function(lambda context: make(context).batch(3)))

def generated(rows):
    return Dataset.from_generator(lambda: iter(rows), output_signature=tf.TensorSpec([1]))

def with_policy(dataset, name):
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy[name]
    return dataset.with_options(options)

def keras(method, *data, steps_per_execution=1, **options):
    import tf_keras
    seen = []
    class Recorder(tf_keras.Model):
        def call(self, batch):
            return batch
        def train_step(self, batch):
            tf.numpy_function(lambda rows: seen.extend(map(int, rows)), [rows_of(batch)], [])
            return {{"loss": tf.constant(0.0)}}
        test_step = train_step
    with strategy.scope():
        model = Recorder()
        model.compile(steps_per_execution=steps_per_execution)
    getattr(model, method)(*data, verbose=0, **options)
    return seen
"""


class Workers:
    def __init__(self, kernel):
        self.kernel = kernel

    def run(self, code):
        """How often the workers together see each row, and tfnb's notices."""
        cell = self.kernel.run(f"seen = tfnb.current().run({textwrap.dedent(code)!r}, timeout=60)")
        counts = collections.Counter(row for rows in self.kernel.value("seen").values() for row in rows)
        return [counts[row] for row in range(ROWS)], [line for line in cell.stderr.splitlines() if "tfnb:" in line]

    def error(self, code):
        text = self.kernel.fail(f"%%tftask --timeout 60\n{code}", "TaskError").traceback
        self.kernel.until("all(task.state == 'idle' for task in tfnb.current().tasks)")
        return text


@pytest.fixture(scope="module")
def three(session_kernel):
    """Tests share the tasks' names too, since importing tf-keras on each is slow."""
    session_kernel.restore().use_cluster("chief=1 worker=2 ps=1").run(f"%%tftask{TOOLS}")
    yield Workers(session_kernel)
    session_kernel.run("%tfcluster stop")


@pytest.mark.parametrize(
    "code",
    [
        "loop(Dataset.from_tensor_slices(my_x))",
        "loop(Dataset.from_tensor_slices(x[task.shard(np.arange(len(x)))] / 1).shuffle(9))",
        "loop(Dataset.from_tensor_slices(task.shard({'a': x, 'b': (y, list(y))})['a']))",
        "loop(Dataset.from_tensor_slices((task.shard(x.tolist()), np.zeros(len(my_x)))))",
        "loop(task.shard(whole.shuffle(20, seed=1)))",
        "loop(generated(my_x))",
        "loop(whole)",
        "from_function(lambda _: task.shard(whole))",
        "from_function(lambda context: whole.shard(context.num_input_pipelines, context.input_pipeline_id))",
        """
        for row in task.shard(range(len(x))): open(f"{row:02}.rows", "w").write(f"{row}\\n")
        strategy.reduce("sum", strategy.run(lambda: tf.ones([])), None)  # until all have written theirs
        loop(tf.data.TextLineDataset(task.shard(sorted(glob.glob("*.rows")))).map(tf.strings.to_number))
        """,
    ],
)
def test_a_loop_sees_every_row_once_with_no_notice(three, code):
    assert three.run(code) == ([1] * ROWS, [])


@pytest.mark.parametrize(
    ("code", "passes"),
    [
        ("keras('fit', *task.shard((x, y)), batch_size=4, epochs=2, validation_data=task.shard((x, y)))", 4),
        ("keras('fit', task.shard(whole).shuffle(9).batch(3), epochs=2, steps_per_execution=3)", 2),
        ("keras('fit', task.shard(whole).filter(lambda *_: True).batch(6), epochs=2)", 2),  # of unknown length
        ("keras('evaluate', my_x, task.shard(y))", 1),
    ],
)
def test_keras_sees_every_row_once_an_epoch_with_no_notice(three, code, passes):
    assert three.run(code) == ([passes] * ROWS, [])


def test_shards_that_are_all_alike_are_not_sharded_again(three):
    counts, notices = three.run("loop(Dataset.from_tensor_slices(task.shard(np.ones(15))))")
    assert counts[1] == 15 and not notices


@pytest.mark.parametrize(
    ("mistake", "words", "mended"),
    [
        (
            "loop(Dataset.from_tensor_slices(task.shard(np.random.permutation(x))))",
            "give each shuffle and random generator a seed",
            "loop(Dataset.from_tensor_slices(task.shard(np.random.default_rng(0).permutation(x))))",
        ),
        (
            "from_function(lambda context: task.shard(whole).shard(3, context.input_pipeline_id))",
            "Use it or task.shard",
            "from_function(lambda _: task.shard(whole))",
        ),
        ("loop(generated(x))", "If they don't, set it to DATA", "loop(with_policy(generated(x), 'DATA'))"),
        (
            "keras('fit', task.shard(x[:9]), batch_size=3, steps_per_epoch=1)",
            "Count the steps from the length of the whole data",
            "keras('fit', my_x, batch_size=3, steps_per_epoch=-(-len(x) // 3))",
        ),
    ],
)
def test_a_doubtful_use_gets_one_notice_whose_advice_works(three, mistake, words, mended):
    (notice,) = three.run(mistake)[1]
    assert words in notice
    assert three.run(mended) == ([1] * ROWS, [])


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("task.shard(my_x)", "already a shard"),
        ("task.shard(task.shard(whole).batch(2))", "already a shard"),
        ("task.shard(whole.shuffle(9).batch(2))", "would overlap"),
        ("task.shard(whole.map(lambda x, _: x, num_parallel_calls=2, deterministic=False))", "would overlap"),
        ("task.shard(iter(x))", "can't split this"),
        ("keras('fit', my_x, batch_size=1, steps_per_epoch=len(my_x))", "different numbers of steps"),
    ],
)
def test_what_would_lose_rows_or_hang_is_refused(three, code, words):
    assert words in three.error(code)


def test_a_ps_has_no_shard(three):
    assert "ps:0 has no shard" in three.kernel.fail("%%tftask ps\ntask.shard([1])").traceback


def test_a_worker_that_fails_first_does_not_hold_up_the_others(three):
    assert "ZeroDivisionError" in three.error("if task.is_chief: 1 / 0\nloop(task.shard(whole))")
    assert three.run("loop(task.shard(whole))") == ([1] * ROWS, [])

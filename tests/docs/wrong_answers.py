"""Plausible wrong answers by exercise, each with words of the reason that its check must give."""

WRONG_ANSWERS = {
    "step-counter": {
        "%%tfdevice worker:0\nsteps_done = tf.Variable(0)": "the job 'worker'",
        "%%tfdevice ps:0\nsteps_done = tf.constant(0)": "must be a tf.Variable",
    },
    "one-copy": {
        """
def most_typical():
    return ((archive.numpy()[:, None] - templates.numpy()) ** 2).sum(axis=2).argmin(axis=0)
""": "should run on worker:1",
        """
def most_typical():
    with tf.device("/job:ps/task:0"):
        return [tf.argmin(tf.reduce_sum(tf.square(archive - row), axis=1)) for row in tf.identity(templates)]
""": "should run on worker:1",
        """
def most_typical():
    with tf.device(WORKER_1):
        copy = archive.numpy()
        return [tf.argmin(tf.reduce_sum(tf.square(copy - row), axis=1)) for row in tf.identity(templates)]
""": "bytes crossed",
    },
    "score-the-model": {
        """%%tftask worker:1 --tf1
with tf.device("/job:ps/task:0"):
    weights = tf.get_variable("weights", initializer=tf.zeros([64, 10]))
    biases = tf.get_variable("biases", initializer=tf.zeros([10]))
guesses = tf.argmax(tf.matmul(test_x, weights) + biases, axis=1)
with tf.Session(task.target) as session:
    session.run(tf.global_variables_initializer())
    accuracy = (session.run(guesses) == test_y).mean()
""": "has been wiped"
    },
    "partitioner": {
        "partitioner = tf.distribute.experimental.partitioners.MinSizePartitioner(max_shards=2)": "holds 99%",
        "partitioner = tf.distribute.experimental.partitioners.MaxSizePartitioner(600, 2)": "a bias is cut",
    },
    "learning-rate": {"learning_rate = 0.3 * 4": "the loss grows", "learning_rate = 0.001": "the loss is still"},
    "replica-loss": {
        "%%tftask\ndef replica_loss(losses): return tf.reduce_sum(losses) / 96": "a batch of 30",
        "%%tftask\ndef replica_loss(losses): return tf.reduce_sum(losses)": "96 times",
    },
    "whole-checkpoint": {
        "def make_checkpoint(training): return tf.train.Checkpoint(steps=training.steps)": "weights were lost",
        """
def make_checkpoint(training):
    return tf.train.Checkpoint(weights=training.weights, steps=tf.Variable(training.steps))
""": "resumes at step 0",
    },
    "byte-budget": {
        """
import numpy as np
def best_matches(query):
    best = (np.asarray(table) @ np.asarray(query)).argsort()[-5:]
    with tf.device(WORKER):
        return tf.identity(best)
""": "bytes crossed",
        """
import numpy as np
def best_matches(query):
    with tf.device(PS):
        scores = tf.linalg.matvec(table, query)
    with tf.device(WORKER):
        return tf.identity(np.asarray(scores).argsort()[-5:])
""": "bytes crossed",
        """
copy = table.numpy()
def best_matches(query):
    with tf.device(WORKER):
        return tf.identity((copy @ query.numpy()).argsort()[-5:])
""": "not the five best",
        """
def best_matches(query):
    with tf.device(PS):
        return tf.math.top_k(tf.linalg.matvec(table, query), 5).indices
""": "not a tensor on the worker",
    },
    "tf-config": {
        """
def tf_config_for(host):
    return {"cluster": {"worker": [f"{name}:2222" for name in HOSTS]}, "task": {"type": "worker", "index": 0}}
""": "the index of beta points at alpha:2222",
        """
def tf_config_for(host):
    task = {"type": "worker", "index": HOSTS.index(host) + 1}
    return {"cluster": {"worker": [f"{name}:2222" for name in HOSTS]}, "task": task}
""": "numbered from 0",
    },
    "hot-shard": {
        "def row_of(products): return PRODUCTS - 1 - products": "ps:1 sends 94%",
        "def row_of(products): return products * 100_000 % PRODUCTS": "a row of its own",
        "def row_of(products): return random.permutation(PRODUCTS)[products]": "the same row on every call",
    },
    "where-to-cut": {
        "def worker_of(layer): return FIRST if layer < 4 else SECOND": "2,097,152 bytes",
        "def worker_of(layer): return FIRST": "use both workers",
        "def worker_of(layer): return FIRST if layer < 7 else SECOND": "holds 100%",
    },
    "choose-a-strategy": {
        """
def faster_strategy(workers, bandwidth, latency):
    ring, server = (tfnb.forecast(profile, workers=workers, ps=n, bandwidth=bandwidth, latency=latency) for n in (0, 1))
    return "all-reduce" if ring.steps_per_second > server.steps_per_second else "parameter server"
""": "fewer batches a second"
    },
}

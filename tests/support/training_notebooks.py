"""Notebooks as users write them, for the tests that compare a job with its notebook. Each writes result.json."""

# A local module. The job's first run is killed from here, at a point that does not depend on timing.
DATA = """
import os, signal
import numpy as np

def load():
    generator = np.random.default_rng(0)
    x = generator.normal(size=(901, 8)).astype("float32")
    return x, (x @ generator.normal(size=(8, 3))).argmax(1)

def begin_epoch(epoch, is_chief=True):
    if is_chief and os.environ.get("KILL_IN_EPOCH") == str(epoch):
        os.kill(int(os.environ.get("VICTIM", os.getpid())), signal.SIGKILL)
    print("began epoch", epoch, flush=True)
"""

ALL_REDUCE_FIT = """
%load_ext tfnb
%tfcluster start 2 1
---
import json
import keras
import data

x, y = data.load()
x, test_x, y, test_y = x[:701], x[701:], y[:701], y[701:]

class Halve(keras.layers.Layer):
    def call(self, inputs):
        return inputs / 2

def make_model():
    layers = [keras.Input([8]), keras.layers.Dense(16, "relu"), Halve(), keras.layers.Dense(3, "softmax")]
    model = keras.Sequential(layers)
    model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model

%tfpush make_model x y
---
%%tftask
import data
keras.utils.set_random_seed(7)
strategy = tf.distribute.MultiWorkerMirroredStrategy()
with strategy.scope():
    model = make_model()
---
%%tftask
begin = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, _: data.begin_epoch(epoch, task.is_chief))
callbacks = [keras.callbacks.BackupAndRestore("backup"), begin]
history = model.fit(*task.shard((x, y)), batch_size=64, epochs=4, shuffle=False, callbacks=callbacks, verbose=0)
---
%tfpull history
%tfpull model --from worker:0
result = {
    "weights": [weight.tolist() for weight in model.get_weights()],
    "accuracy": model.evaluate(test_x, test_y, verbose=0)[1],
    "last loss": {name: it.history["loss"][-1] for name, it in history.items()},
}
with open("result.json", "x") as file:
    json.dump(result, file)
"""

ALL_REDUCE_LOOP = """
%load_ext tfnb
%tfcluster start 2
---
import json
import data
x, y = data.load()
%tfpush x y
---
%%tfplacement
%%tftask
import data
options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=100)
strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
with strategy.scope():
    weights = tf.Variable(tf.random.stateless_normal([8, 3], [1, 2]))
    epoch = tf.Variable(0)
checkpoint = tf.train.Checkpoint(weights=weights, epoch=epoch)
manager = tf.train.CheckpointManager(checkpoint, f"checkpoints-{task.index}", 1)
checkpoint.restore(tf.train.latest_checkpoint("checkpoints-0"))
---
%%tftask
mine = tf.data.Dataset.from_tensor_slices(task.shard((x, y)))
batches = strategy.experimental_distribute_dataset(mine.batch(64))

@tf.function
def step(batch):
    def gradient(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.nn.sparse_softmax_cross_entropy_with_logits(y, x @ weights)) / 64
        return tape.gradient(loss, weights), tf.size(y)
    gradients, rows = strategy.run(gradient, args=batch)
    weights.assign_sub(0.5 * strategy.reduce("sum", gradients, None))
    return strategy.reduce("sum", rows, None)

while epoch < 4:
    data.begin_epoch(epoch.numpy(), task.is_chief)
    rows = sum(int(step(batch)) for batch in batches)
    task.log(step=epoch.numpy(), rows=rows)
    epoch.assign_add(1)
    manager.save()
---
%tfpull weights
%tfpull rows --from worker:1
accuracy = float(((x @ weights["worker:1"].numpy()).argmax(1) == y).mean())
result = {"weights": [it.numpy().tolist() for it in weights.values()], "accuracy": accuracy, "rows": rows}
with open("result.json", "x") as file:
    json.dump(result, file)
"""

SERVERS_FIT = """
%load_ext tfnb
%tfcluster start 2 1
---
import json
import keras
import tensorflow as tf
import tfnb
import data

x, y = data.load()
strategy = tf.distribute.ParameterServerStrategy(tfnb.current().resolver())
with strategy.scope():
    model = keras.Sequential([keras.Input([8]), keras.layers.Dense(16, "relu"), keras.layers.Dense(3, "softmax")])
    model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy", metrics=["accuracy"])
%tfvars model
---
%tfnet 10Gbit
begin = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, _: data.begin_epoch(epoch))
model.fit(x, y, batch_size=32, epochs=4, callbacks=[keras.callbacks.BackupAndRestore("backup"), begin], verbose=0)
%tfnet off
---
result = {"accuracy": model.evaluate(x, y, verbose=0)[1], "steps": int(model.optimizer.iterations)}
with open("result.json", "x") as file:
    json.dump(result, file)
"""

SERVERS_LOOP = """
%load_ext tfnb
%tfcluster start 2 2
---
import json
import tensorflow as tf
import tfnb
import data

x, y = data.load()
epoch = tf.Variable(0)
cluster = tfnb.current()
---
%%tfdevice ps:1
steps = tf.Variable(0)
note = '''two
lines'''
---
%%tfdevice worker:1 --variables ps --balance round-robin
spread = [tf.Variable(1.0) for _ in range(4)]
with tf.device("/job:localhost/task:0"):
    home = tf.Variable(0)
total = tf.add_n(spread)
---
strategy = tf.distribute.ParameterServerStrategy(cluster.resolver())
coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
with strategy.scope():
    weights = tf.Variable(tf.zeros([8, 3]))
checkpoint = tf.train.Checkpoint(weights=weights, epoch=epoch, steps=steps)
manager = tf.train.CheckpointManager(checkpoint, "checkpoints", 1)
checkpoint.restore(manager.latest_checkpoint)
make_dataset = lambda: tf.data.Dataset.from_tensor_slices((x, y)).shuffle(901).repeat().batch(32)
batches = iter(coordinator.create_per_worker_dataset(make_dataset))

@tf.function
def step(iterator):
    x, y = next(iterator)
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, x @ weights))
    weights.assign_sub(0.5 * tape.gradient(loss, weights))
    steps.assign_add(1)
---
%%tfplacement
while epoch < 4:
    data.begin_epoch(int(epoch))
    for _ in range(40):
        coordinator.schedule(step, args=[batches])
    coordinator.join()
    epoch.assign_add(1)
    manager.save()
---
places = [tf.DeviceSpec.from_string(it.device) for it in [steps, total, *spread, home]]
result = {
    "accuracy": float(((x @ weights.numpy()).argmax(1) == y).mean()),
    "steps": int(steps),
    "note": note,
    "places": [f"{it.job}:{it.task}" for it in places[:2]] + sorted(f"{it.job}:{it.task}" for it in places[2:-1]),
    "at home": places[-1].job not in ("ps", "worker"),
}
with open("result.json", "x") as file:
    json.dump(result, file)
"""

# Each entry of the result would differ, if the notebook and the tasks simply shared their names and random numbers.
NAMESPACES = """
%load_ext tfnb
%tfcluster start 2 1
---
import json, os, random
from pathlib import Path
import numpy as np
import tensorflow as tf
from time import time as pickle

np.random.seed(3)
tf.random.set_seed(3)
seeded = np.random.rand()
unseeded = np.random.default_rng().random(5)
vocabulary = list({f"word {number}" for number in range(50)})
rate, scaled, calls = 0.1, np.arange(3.0), []

def remember():
    calls.append(rate)

Path("once").mkdir()
%tfpush seeded unseeded vocabulary scaled remember
words = tf.keras.layers.StringLookup(vocabulary=random.SystemRandom().sample(vocabulary, 9))
%tfpush words
rate = 0.5
part = "first"
%tfpush part --to worker:0
part = "second"
%tfpush part --to worker:1
---
%%tftask
import numpy as np
from pathlib import Path
scaled *= 10
remember()
mine = [np.random.rand(), float(tf.random.uniform([]))]
np.random.seed(task.index)
seen = {"seeded": seeded, "rate": rate, "scaled": scaled.tolist(), "part": part, "calls": calls}
same = [unseeded.tolist(), vocabulary, words.get_vocabulary()]
---
%%tftask worker:1 --background
import time
time.sleep(1)
Path("late").write_text(task.name)
---
%tfwait
between = np.random.rand(), Path("late").read_text()
%tfpull seen
for task, entries in seen.items():
    entries["task"] = task
bonus = sum(len(entries) for entries in seen.values())
%tfpush bonus
---
%%tftask
seen["drawn"], seen["bonus"], seen["name"] = np.random.rand(), bonus, task.name
last = seen
---
%tfpull last mine same
result = {
    "notebook": [rate, scaled.tolist(), calls, between, seen],
    "tasks": last,
    "own numbers": [a != b for a, b in zip(*mine.values())],
    "same data": [it == [unseeded.tolist(), vocabulary, words.get_vocabulary()] for it in same.values()],
}
with open("result.json", "x") as file:
    json.dump(result, file)
"""

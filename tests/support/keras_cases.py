"""Keras models with their data. Kernels, tasks and scripts import this, and train each with and without a strategy."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

CASES = {}
ROWS = 65  # in batches of 16, the last has one row, and so leaves replicas empty
random = np.random.default_rng(0)
X = random.normal(size=(ROWS, 6)).astype("float32")
LABELS = (X[:, 0] + X[:, 1] > 0).astype("int32")
TARGETS = X[:, :2] * 2 + 1
WEIGHTS = random.uniform(0.1, 3, ROWS).astype("float32")
IDS = random.integers(0, 50, (ROWS, 5))
WORDS = np.array(["red", "green", "blue", "other"])[random.integers(0, 4, ROWS)]


def case(make):
    """`make` returns a compiled model, and a function that gives fit's arguments."""
    CASES[make.__name__] = make
    return make


def outcome(name, strategy=None):
    """What the case's fit, evaluate and predict give, as a flat dict of arrays."""
    keras.utils.set_random_seed(1)
    with (strategy or tf.distribute.get_strategy()).scope():
        model, arguments = CASES[name]()
    given = {"epochs": 2, "shuffle": False, "verbose": 0, **arguments()}
    found = {f"fit {key}": values for key, values in model.fit(**given).history.items()}
    found |= {f"weight {place}": weight for place, weight in enumerate(model.get_weights())}
    # With a generator, stock Keras 3.10 also counts the step that finds no batch.
    if not (name == "generator" and keras.__version__.startswith("3.10.")):
        found["iterations"] = model.optimizer.iterations.numpy()
    if type(model).call is not keras.Model.call:
        given = {key: value for key, value in arguments().items() if key in ("x", "y", "batch_size", "sample_weight")}
        given["steps"] = arguments().get("steps_per_epoch")
        found |= {f"evaluate {key}": v for key, v in model.evaluate(**given, verbose=0, return_dict=True).items()}
        predicted = model.predict(arguments()["x"], given.get("batch_size"), verbose=0, steps=given["steps"])
        found |= {f"predict {place}": output for place, output in enumerate(keras.tree.flatten(predicted))}
    return {key: np.asarray(value).tolist() for key, value in found.items()}


def arrays(x=X, y=LABELS, **others):
    return lambda: {"x": x, "y": y, "batch_size": 16, **others}


def batched(*columns):
    return tf.data.Dataset.from_tensor_slices(columns).batch(16)


def classifier(*hidden, optimizer=None, **options):
    model = keras.Sequential([keras.Input([6]), *(hidden or [layers.Dense(8, "relu")]), layers.Dense(1, "sigmoid")])
    options = {"loss": "binary_crossentropy", "metrics": ["accuracy"], **options}
    model.compile(optimizer or keras.optimizers.SGD(0.1), **options)
    return model


class Rows(keras.metrics.Sum):
    """Counts the rows that it sees."""

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.total.assign(self.total + ops.cast(ops.shape(y_pred)[0], "float32"))


@case
def sequential():
    metrics = ["accuracy", keras.metrics.AUC(name="auc"), keras.metrics.Precision(name="precision"), Rows("rows")]
    return classifier(optimizer=keras.optimizers.Adam(0.01), metrics=metrics), arrays(validation_split=0.25)


@case
def sample_weights():
    loss = keras.losses.BinaryCrossentropy(reduction="mean_with_sample_weight")
    model = classifier(loss=loss, weighted_metrics=["mae"])
    return model, arrays(sample_weight=WEIGHTS, validation_data=(X[:37], LABELS[:37], WEIGHTS[:37]))


@case
def class_weights_and_clipping():
    model = classifier(optimizer=keras.optimizers.SGD(0.1, momentum=0.9, global_clipnorm=0.2))
    return model, lambda: {"x": batched(X, LABELS), "class_weight": {0: 1.0, 1: 4.0}}


@case
def regularizers_and_a_summed_loss():
    hidden = layers.Dense(8, "tanh", kernel_regularizer="l2", activity_regularizer="l2")
    loss = keras.losses.BinaryCrossentropy(reduction="sum")
    return classifier(hidden, optimizer=keras.optimizers.SGD(0.01), loss=loss), arrays(X[:53], LABELS[:53])


@case
def lookups_in_a_dict():
    inputs = {
        "word": keras.Input([], dtype="string", name="word"),
        "id": keras.Input([], dtype="int64", name="id"),
        "x": keras.Input([6], name="x"),
    }
    ids, scale = layers.IntegerLookup(), layers.Normalization()
    ids.adapt(IDS[:, 0])
    scale.adapt(X)
    parts = [
        layers.Embedding(4, 3)(layers.StringLookup(vocabulary=["red", "green", "blue"])(inputs["word"])),
        layers.Embedding(ids.vocabulary_size(), 3)(ids(inputs["id"])),
        scale(inputs["x"]),
    ]
    model = keras.Model(inputs, layers.Dense(1, "sigmoid")(layers.Concatenate()(parts)))
    model.compile(keras.optimizers.Adagrad(0.1), "binary_crossentropy", metrics=["accuracy"])
    return model, lambda: {"x": batched({"word": WORDS, "id": IDS[:, 0], "x": X}, LABELS)}


@case
def masked_sequences():
    model = keras.Sequential([layers.Embedding(50, 4, mask_zero=True), layers.Dense(3)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.AdamW(0.01), loss, steps_per_execution=2)
    return model, arrays(IDS * (np.arange(5) <= np.arange(ROWS)[:, None] // 3 % 5), IDS % 3)


class TwoHeads(keras.Model):
    def __init__(self):
        super().__init__()
        self.table, self.label, self.target = layers.Embedding(50, 4), layers.Dense(1, "sigmoid"), layers.Dense(2)

    def call(self, inputs):
        x, ids = inputs
        both = ops.concatenate([x, ops.mean(self.table(ids), 1)], 1)
        self.add_loss(0.1 * ops.mean(both**2))
        return self.label(both), self.target(both)


@case
def subclassed_with_tuples():
    model = TwoHeads()
    model((X[:1], IDS[:1]))
    model.compile(keras.optimizers.Lamb(0.01), ["binary_crossentropy", "mse"], loss_weights=[1.0, 0.3])
    return model, arrays((X[:64], IDS[:64]), (LABELS[:64], TARGETS[:64]))


class OwnStep(keras.Sequential):
    """As in Keras's guide to customising fit, and with clipping by hand."""

    def train_step(self, data):
        x, y = data
        with tf.GradientTape() as tape:
            predicted = self(x, training=True)
            loss = self.compute_loss(y=y, y_pred=predicted)
        gradients = tf.clip_by_global_norm(tape.gradient(loss, self.trainable_variables), 0.5)[0]
        self.optimizer.apply(gradients, self.trainable_variables)
        for metric in self.metrics:
            metric.update_state(*([loss] if metric.name == "loss" else [y, predicted]))
        return {metric.name: metric.result() for metric in self.metrics}


@case
def own_train_step():
    model = OwnStep([keras.Input([6]), layers.Dense(8, "tanh"), layers.Dense(2)])
    model.compile(keras.optimizers.RMSprop(0.01), "mse", metrics=["mae"])
    return model, arrays(y=TARGETS)


class Autoencoder(keras.Model):
    """It has no call and no labels, computes its loss by hand, and gives its logs names of their own."""

    def __init__(self, reduce):
        super().__init__()
        self.parts, self.reduce = keras.Sequential([layers.Dense(3), layers.Dense(6)]), reduce
        self.tracker = keras.metrics.Mean(name="tracker")
        self.parts.build((None, 6))

    def train_step(self, x):
        with tf.GradientTape() as tape:
            errors = ops.mean((self.parts(x) - x) ** 2, 1)
            loss = self.reduce(errors, self.parts.trainable_weights[0])
        weights = self.trainable_weights
        self.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        self.tracker.update_state(ops.mean(errors))
        return {"running": self.tracker.result(), "last": ops.mean(errors)}


def autoencoder(reduce):
    model = Autoencoder(reduce)
    model.compile(keras.optimizers.SGD(0.02))
    return model, arrays(X[:53], None)


@case
def own_mean_loss():
    return autoencoder(lambda errors, kernel: tf.reduce_mean(errors) + 0.1 * tf.nn.l2_loss(kernel))


@case
def own_summed_loss():
    return autoencoder(lambda errors, _: tf.reduce_sum(errors) / 16)


@case
def tensorflows_loss_helpers():
    def reduce(errors, kernel):
        averages = tf.nn.compute_average_loss(errors) + tf.nn.compute_average_loss(errors, global_batch_size=16)
        return averages + tf.nn.scale_regularization_loss(0.1 * tf.nn.l2_loss(kernel))

    return autoencoder(reduce)


@case
def unknown_length():
    def arguments():
        shuffled = tf.data.Dataset.from_tensor_slices((X, LABELS)).filter(lambda *_: True).shuffle(ROWS, seed=3)
        return {"x": shuffled.batch(16), "validation_data": batched(X, LABELS).filter(lambda *_: True), "epochs": 3}

    return classifier(metrics=[Rows("rows")], steps_per_execution=3), arguments


@case
def endless_dataset():
    return classifier(), lambda: {"x": batched(X, LABELS).repeat(), "steps_per_epoch": 3, "epochs": 3}


@case
def generator():
    def arguments():
        return {"x": ((X[at : at + 16], LABELS[at : at + 16]) for at in range(0, ROWS, 16)), "epochs": 1}

    return classifier(), arguments


@case
def synchronized_batch_normalization():
    return classifier(layers.Dense(8, use_bias=False), layers.BatchNormalization(synchronized=True)), arrays(
        X[:50], LABELS[:50]
    )


@case
def accumulation_and_averages():
    optimizer = keras.optimizers.SGD(0.1, gradient_accumulation_steps=2, use_ema=True, ema_momentum=0.5)
    return classifier(optimizer=optimizer), arrays()


@case
def loss_scaling():
    return classifier(optimizer=keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.1))), arrays()


@case
def text_and_a_schedule():
    texts = np.char.add(np.char.add(WORDS, " "), WORDS[::-1])
    words = layers.TextVectorization(output_sequence_length=3)
    words.adapt(texts)
    model = keras.Sequential([keras.Input([], dtype="string"), words, layers.Embedding(9, 4), layers.SimpleRNN(1)])
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.01, 20))
    model.compile(optimizer, "mse", metrics=[keras.metrics.R2Score()])
    return model, lambda: {"x": batched(texts, LABELS)}


class Adversaries(keras.Model):
    """Its step has two optimizers, and two gradients."""

    def __init__(self):
        super().__init__()
        self.maker, self.critic = (keras.Sequential([keras.Input([6]), layers.Dense(width)]) for width in (6, 1))
        self.for_maker, self.for_critic = keras.optimizers.Adam(0.01), keras.optimizers.SGD(0.1)
        self.tracker = keras.metrics.Mean(name="tracker")

    def train_step(self, x):
        for part, optimizer, sign in ((self.critic, self.for_critic, 1), (self.maker, self.for_maker, -1)):
            with tf.GradientTape() as tape:
                loss = sign * ops.mean(ops.tanh(self.critic(self.maker(ops.sin(x)))) - ops.tanh(self.critic(x)))
            optimizer.apply(tape.gradient(loss, part.trainable_weights), part.trainable_weights)
        self.tracker.update_state(loss)
        return {"tracker": self.tracker.result()}


@case
def two_optimizers():
    model = Adversaries()
    model.compile()
    return model, arrays(y=None)

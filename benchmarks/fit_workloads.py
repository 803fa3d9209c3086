"""What the benchmark of ``fit`` times. The same code runs with Keras 3 and with tf-keras."""

import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import psutil
import tensorflow as tf

import tfnb

from .workloads import BATCH, LAYERS

Train = Callable[[int, Callable[..., object]], None]  # two epochs of so many steps, with a call after each

STEPS = 50
TABLE = (1_000_000, 16)

random = np.random.default_rng(0)


@functools.cache
def _strategy(has_servers: bool) -> Any:
    if has_servers:
        return tf.distribute.ParameterServerStrategy(tfnb.current().resolver())
    return tf.distribute.MultiWorkerMirroredStrategy()


def _cost_of_a_step(train: Train, steps: int) -> tuple[float, float]:
    """Its seconds, and the bytes that this machine sends, in the second of two epochs."""
    readings = []
    train(steps, lambda *_: readings.append((time.perf_counter(), psutil.net_io_counters().bytes_sent)))
    seconds, sent = np.subtract(readings[1], readings[0]) / steps
    return seconds, sent


def _fit_of(model: Any, x: Any, y: Any) -> Train:
    dataset = tf.data.Dataset.from_tensor_slices((x, y)).repeat().batch(BATCH).prefetch(2)

    def fit(steps: int, on_epoch_end: Callable[..., object]) -> None:
        callback = tf.keras.callbacks.LambdaCallback(on_epoch_end=on_epoch_end)
        model.fit(dataset, epochs=2, steps_per_epoch=steps, callbacks=[callback], verbose=0)

    return fit


@functools.cache
def _perceptron(package: str, has_servers: bool) -> Train:
    keras = tf.keras
    assert keras.Model.__module__.partition(".")[0] == package
    with _strategy(has_servers).scope():
        hidden = [keras.layers.Dense(width, "relu") for width in LAYERS[1:-1]]
        model = keras.Sequential([keras.Input([LAYERS[0]]), *hidden, keras.layers.Dense(LAYERS[-1], "softmax")])
        model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    rows = 8 * BATCH
    return _fit_of(model, random.random((rows, LAYERS[0]), "float32"), random.integers(0, LAYERS[-1], rows))


def fit_milliseconds(package: str, has_servers: bool) -> list[float]:
    return [1000 * _cost_of_a_step(_perceptron(package, has_servers), STEPS)[0]]


@functools.cache
def _table(steps_per_execution: int | None) -> Train:
    keras, strategy = tf.keras, _strategy(True)
    with strategy.scope():
        model = keras.Sequential(
            [keras.Input([], dtype="int32"), keras.layers.Embedding(*TABLE), keras.layers.Dense(1)]
        )
        model.compile("sgd", "mse", steps_per_execution=steps_per_execution or 1)
        model.optimizer.build(model.trainable_variables)
    if steps_per_execution:
        return _fit_of(model, random.integers(0, TABLE[0], 100 * BATCH, "int32"), np.ones(100 * BATCH, "float32"))

    def learn() -> None:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(tf.random.uniform([BATCH], 0, TABLE[0], tf.int32)) - 1) ** 2)
        model.optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)

    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    step = tf.function(lambda: strategy.run(learn))

    def loop(steps: int, on_epoch_end: Callable[..., object]) -> None:
        for _ in range(2):
            for _ in range(steps):
                coordinator.schedule(step)
            coordinator.join()
            on_epoch_end()

    return loop


def table_step(steps_per_execution: int | None, steps: int) -> list[tuple[float, float]]:
    """The steps a second, and the percentage of the table that one moves. None stands for a custom loop."""
    seconds, sent = _cost_of_a_step(_table(steps_per_execution), steps)
    return [(1 / seconds, 100 * sent / (4 * TABLE[0] * TABLE[1]))]

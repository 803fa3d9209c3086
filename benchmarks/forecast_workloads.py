"""What the benchmark of forecasts profiles and times: Keras's ``fit`` of two models, under either strategy."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tfnb

Train = Callable[[int], float]  # takes so many steps, and gives their rate

BATCH = 64  # on each worker
PROFILED_STEPS = 60
MEASURED_STEPS = 60  # on each worker

_trainers: dict[str, Train] = {}


def _dense() -> tuple[list[Any], Any, Any]:
    layers = [keras.Input([784]), *(keras.layers.Dense(width, "relu") for width in (192, 256, 128))]
    return layers, "adam", np.random.default_rng(0).random((BATCH, 784), "float32")


def _embedding() -> tuple[list[Any], Any, Any]:
    table, pool = keras.layers.Embedding(100_000, 48), keras.layers.GlobalAveragePooling1D()
    layers = [keras.Input([20], dtype="int32"), table, pool, keras.layers.Dense(256, "relu")]
    return layers, "sgd", np.random.default_rng(0).integers(0, 100_000, (BATCH, 20), "int32")


MODELS = {"dense": _dense, "embedding": _embedding}


class _Clock(keras.callbacks.Callback):
    def __init__(self) -> None:
        self.times: list[float] = []

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.times.append(time.perf_counter())


def _build(name: str, has_servers: bool) -> None:
    if has_servers:
        strategy = tf.distribute.ParameterServerStrategy(tfnb.current().resolver())
    else:
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
    with strategy.scope():
        layers, optimizer, x = MODELS[name]()
        model = keras.Sequential([*layers, keras.layers.Dense(10, "softmax")])
        model.compile(optimizer, "sparse_categorical_crossentropy")
    x = np.concatenate([x] * strategy.num_replicas_in_sync)
    dataset = tf.data.Dataset.from_tensors((x, np.arange(len(x)) % 10)).repeat()

    def train(steps: int) -> float:
        clock = _Clock()
        model.fit(dataset, steps_per_epoch=steps, shuffle=False, callbacks=[clock], verbose=0)
        # Not the first half, since workers take some 25 steps each to spread out, nor the last, which runs alone.
        first, last = steps // 2, steps - 2
        return (last - first) / (clock.times[last] - clock.times[first])

    _trainers["latest"] = train


def _train(steps: int) -> float:
    return _trainers["latest"](steps)


@contextlib.contextmanager
def _training(name: str, workers: int, servers: int) -> Iterator[Train]:
    """A new cluster, on which every worker has taken some steps of the model."""
    with tfnb.start(workers, servers) as cluster:

        def call(function: Callable[..., Any], *arguments: object) -> Any:
            return function(*arguments) if servers else cluster.run(functools.partial(function, *arguments))["worker:0"]

        call(_build, name, bool(servers))
        call(_train, 10 + 4 * workers * bool(servers))
        yield functools.partial(call, _train)


@functools.cache
def _profile(name: str, has_servers: bool) -> Any:
    with _training(name, 2, int(has_servers)) as train, tfnb.profile() as profile:
        train(PROFILED_STEPS)
    return profile


def forecast(name: str, workers: int, servers: int, bandwidth: str, latency: str, is_other: bool) -> tuple[float, str]:
    profile = _profile(name, bool(servers) != is_other)
    result = tfnb.forecast(profile, workers=workers, ps=servers, bandwidth=bandwidth, latency=latency)
    return result.steps_per_second, result.bottleneck


def seconds_for_a_thousand() -> float:
    began = time.perf_counter()
    tfnb.forecast(_profile("dense", True), workers="1-1000", ps="1,2,4", bandwidth="10Gbit")
    return time.perf_counter() - began


def measure(name: str, workers: int, servers: int, bandwidth: str, latency: str) -> float:
    with _training(name, workers, servers) as train:
        tfnb.current().set_network(bandwidth, latency)
        return train(max(MEASURED_STEPS * workers, 200) if servers else MEASURED_STEPS // 2)

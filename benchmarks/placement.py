"""What a placement report costs, beside TensorFlow's own first call of the same function.

python -m benchmarks.placement [--blocks N ...]

Each row is a training step on a worker, with its weights on a parameter server, that has already run once.
The first report has TensorFlow place the function again; later ones only build the report. Both leave out the step.
"""

import argparse
import json
import time
from collections.abc import Callable
from typing import Any

import tfnb

from .common import print_table


def residual_network(blocks: int) -> Any:
    import keras

    y = inputs = keras.Input([8, 8, 4])
    for _ in range(blocks):
        y += keras.layers.BatchNormalization()(keras.layers.Conv2D(4, 3, padding="same", activation="relu")(y))
    return keras.Model(inputs, y)


def resnet_50() -> Any:
    import keras

    return keras.applications.ResNet50(weights=None, input_shape=(32, 32, 3), classes=10)


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def measure(name: str, make_model: Callable[[], Any]) -> list[object]:
    import keras
    import tensorflow as tf

    with tfnb.device("worker:0", variables="ps"):
        model, optimizer = make_model(), keras.optimizers.Adam()
        optimizer.build(model.trainable_variables)

    @tf.function
    def step() -> None:
        with tf.device("/job:worker/task:0"):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(model(tf.random.normal([2, *model.input_shape[1:]]), training=True))
            optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)

    step.get_concrete_function()
    first_call, plain = seconds(step), seconds(step)
    first_report = timed_report(step)[0] - plain
    later_report, count, html = timed_report(step)
    later_report -= plain
    return [
        name,
        f"{count:,}",
        f"{first_call:.1f} s",
        f"{first_report:.1f} s ({first_report / first_call:.2f})",
        f"{later_report:.2f} s ({later_report / first_call:.2f})",
        f"{later_report / count * 1e6:.0f} µs",
        f"{len(html) / 1000:.0f} kB",
    ]


def timed_report(step: Callable[[], None]) -> tuple[float, int, str]:
    from tfnb._views.placement.page import report_view

    began = time.perf_counter()
    with tfnb.trace_placement() as report:
        step()
    html = json.dumps([output.data for output in report_view(report)])
    return time.perf_counter() - began, len(report.ops), html


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--blocks", type=int, nargs="*", default=[10, 20, 40], help="sizes of a plain network")
    parser.add_argument("--no-resnet", action="store_true")
    options = parser.parse_args()
    with tfnb.start(1, 1):
        rows = [measure(f"{count} blocks", lambda n=count: residual_network(n)) for count in options.blocks]
        rows += [] if options.no_resnet else [measure("ResNet-50", resnet_50)]
    headings = ("Step", "Ops", "First call", "First report (÷ first call)", "Later report", "An op", "Saved")
    print_table(headings, rows)


if __name__ == "__main__":
    main()

"""Lists a model's variables, and changes what they hold."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import keras


@contextlib.contextmanager
def holding(pairs: Iterable[tuple[Any, Any]]) -> Iterator[None]:
    """Has each Keras variable stand for another tf.Variable, or a tensor, while the block is traced."""
    before = []
    try:
        for variable, value in pairs:
            before.append((variable, variable._value))
            variable._value = value
        yield
    finally:
        for variable, value in reversed(before):
            variable._value = value


def unique(variables: Iterable[Any]) -> list[Any]:
    return list({id(variable): variable for variable in variables}.values())


def of_metrics(model: Any) -> list[Any]:
    return unique(variable for metric in model.metrics for variable in metric.variables)


def optimizers_of(holder: Any) -> list[Any]:
    """Also those that a model keeps for its own train_step, and the one inside a LossScaleOptimizer."""
    held = [value for value in vars(holder).values() if isinstance(value, keras.Optimizer)]
    return unique([*held, *(inner for optimizer in held for inner in optimizers_of(optimizer))])


def with_optimizers(model: Any) -> list[Any]:
    """What a file of weights holds."""
    return unique([*model.weights, *(v for optimizer in optimizers_of(model) for v in optimizer.variables)])

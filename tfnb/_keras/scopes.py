"""Deals with models, optimizers and metrics that were made outside the strategy's scope."""

import weakref
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.tensorflow.optimizer import TFOptimizer

from .._patches.catalogue import KERAS_SCOPES
from .._tf import strategies
from . import reports, variables
from .conditions import is_repaired

_FIX = "Make the model inside `with strategy.scope():`."

_all_reduce_strategies: weakref.WeakSet[Any] = weakref.WeakSet()


def install() -> None:
    strategies.on_each_multi_worker_strategy(_remember)
    KERAS_SCOPES.wrap(TFOptimizer, "_backend_update_step", _update)


def _remember(strategy: Any) -> None:
    if strategies.is_all_reduce(strategy):
        _all_reduce_strategies.add(strategy)


def warn_if_alone(model: Any) -> None:
    """Warns of a model that is about to train with no strategy, in a process that is one of all-reduce's workers."""
    if any(map(is_repaired, _all_reduce_strategies)):
        reports.warn(
            f"The model {model.name!r} was built outside the strategy's scope, so each worker trains a copy of its "
            f"own, and the copies diverge. {_FIX}"
        )


def _update(original: Any, optimizer: Any, grads: Any, trainable_variables: Any, *args: Any) -> Any:
    """Warns in a custom loop."""
    strategy = tf.distribute.get_strategy()
    if strategies.is_all_reduce(strategy) and is_repaired(strategy) and _outside(strategy, trainable_variables):
        name = _outside(strategy, trainable_variables)[0].path
        reports.warn(f"The weight {name!r} was built outside the strategy's scope, so workers' copies diverge. {_FIX}")
    return original(optimizer, grads, trainable_variables, *args)


def move_into_scope(model: Any, strategy: Any) -> None:
    """Makes the strategy's own variables in place of those that the model has from outside its scope."""
    optimizers = variables.optimizers_of(model)
    candidates = [*variables.of_metrics(model), *(v for optimizer in optimizers for v in optimizer.variables)]
    if _outside(strategy, model.trainable_variables):
        reports.warn(
            f"The model {model.name!r} has weights that were built outside the strategy's scope. tfnb has moved them "
            f"into it, so a tf.function that was traced before still uses the old ones. {_FIX}"
        )
        candidates = [*model.variables, *candidates]
    keys = [{optimizer._var_key(v): v for v in optimizer._trainable_variables} for optimizer in optimizers]
    if moved := _outside(strategy, variables.unique(candidates)):
        model.train_function = model.test_function = model.predict_function = None
    for variable in moved:
        value = variable.numpy()
        with strategy.scope():
            variable._initialize(value)  # under all-reduce, every worker gets the chief's value
    for optimizer, by_key in zip(optimizers, keys, strict=True):
        vars(optimizer)["_distribution_strategy"] = strategy
        _rekey(optimizer, {key: new for key, v in by_key.items() if (new := optimizer._var_key(v)) != key})


def _outside(strategy: Any, candidates: Any) -> list[Any]:
    built = [v for v in candidates if isinstance(v, keras.Variable) and v._value is not None]
    return [variable for variable in built if not strategy.extended.variable_created_in_scope(variable._value)]


def _rekey(optimizer: Any, new_keys: dict[str, str]) -> None:
    for table in vars(optimizer).values():
        if isinstance(table, dict):
            for key in new_keys.keys() & table.keys():
                table[new_keys[key]] = table.pop(key)

"""Makes a step of all-reduce give what it gives in one process.

A replica runs the step on its rows as one process would on a batch. Whatever is a mean over rows (a loss, its
gradient, a number in the logs) then counts by the replica's share of the rows.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.tensorflow.optimizer import TFOptimizer
from keras.src.losses import loss as losses

from .._patches.catalogue import KERAS_REPLICAS, REPLICA_LOSSES
from .._tf import strategies
from . import counters, reports, sums, variables
from .metric_totals import MetricTotals, all_reduce_packed

_SEEDS_APART = 1_000_003


@dataclass
class Replica:
    """A replica in the midst of a step."""

    index: int
    share: Any  # of the step's rows; 0 if it has none, and works on a row that does not count
    totals: MetricTotals
    has_averaged: bool = False

    @property
    def has_rows(self) -> Any:
        return self.share > 0

    def per_share(self, value: Any, factor: Any = 1.0) -> Any:
        """`factor` times the value, as the replicas' sum would be if they were averaged by their shares."""
        return value * tf.cast(tf.math.divide_no_nan(tf.cast(factor, self.share.dtype), self.share), value.dtype)


_replicas: dict[int, Replica] = {}  # by local index, not by thread: a step may call a replica again, in a new one


def call(step: Callable[[Any], Any], data: Any, replica: Replica) -> Any:
    """Calls the step, inside `adapted`."""
    _replicas[index := strategies.local_replica_index()] = replica
    try:
        return step(data)
    finally:
        del _replicas[index]


def logs_of(step: Callable[[Any], Any], data: Any, replica: Replica) -> Any:
    """Does what `call` does, and makes the step's logs the same on every replica."""
    logs = call(step, data, replica)
    flat = tf.nest.flatten(logs)
    own = [at for at, value in enumerate(flat) if _is_number(value) and not replica.totals.is_result(value)]
    for at, mean in zip(
        own, all_reduce_packed([tf.cast(flat[at], tf.float64) * replica.share for at in own]), strict=True
    ):
        flat[at] = tf.cast(mean, flat[at].dtype if flat[at].dtype.is_floating else tf.float32)
    return tf.nest.pack_sequence_as(logs, flat)


def _is_number(value: Any) -> bool:
    return isinstance(value, tf.Tensor) and value.dtype.is_numeric and value.shape.is_fully_defined()


def batch_statistics(model: Any) -> list[Any]:
    """The variables that each replica updates from its own rows alone."""
    layers = [layer for layer in model._flatten_layers() if isinstance(layer, keras.layers.BatchNormalization)]
    return [v for layer in layers if layer.trainable and not layer.synchronized for v in layer.non_trainable_weights]


@contextlib.contextmanager
def adapted(model: Any) -> Iterator[None]:
    """Installs the hooks that `call` needs."""
    counted = variables.of_metrics(model)
    of_rows = {id(variable) for variable in [*counted, *batch_statistics(model)]}

    def assign(replica: Replica, original: Any, variable: Any, value: Any) -> None:
        if id(variable) in of_rows:
            replica.totals.forget()
            value = tf.where(replica.has_rows, tf.cast(value, variable._value.dtype), variable._value)
        original(variable, value)

    hooks: list[tuple[Any, Any, str, Callable[..., Any]]] = [
        (KERAS_REPLICAS, keras.Variable, "_direct_assign", assign),
        (KERAS_REPLICAS, losses, "reduce_weighted_values", _reduce_losses),
        (KERAS_REPLICAS, losses, "scale_loss_for_distribution", _scale_loss),
        (KERAS_REPLICAS, losses, "unscale_loss_for_distribution", lambda _, __, value: value),
        (KERAS_REPLICAS, TFOptimizer, "_all_reduce_sum_gradients", _reduce_gradients),
        (KERAS_REPLICAS, keras.metrics.Mean, "update_state", _update_mean),
        (KERAS_REPLICAS, keras.layers.BatchNormalization, "_moments", _moments),
        (KERAS_REPLICAS, keras.random.SeedGenerator, "next", _next_seed),
        (REPLICA_LOSSES, tf.GradientTape, "gradient", _gradient),
        (REPLICA_LOSSES, tf.nn, "compute_average_loss", _average_loss),
        (REPLICA_LOSSES, tf.nn, "scale_regularization_loss", _times_replicas),
    ]
    with contextlib.ExitStack() as stack:
        for patch, owner, name, hook in hooks:
            stack.enter_context(patch.scoped(owner, name, _in_a_replica(hook), any_thread=True))
        stack.enter_context(counters.checking_sums(counted))
        for metric in variables.unique(model.metrics):
            stack.enter_context(KERAS_REPLICAS.scoped(metric, "result", _in_a_replica(_result), any_thread=True))
        yield


def _in_a_replica(hook: Callable[..., Any]) -> Callable[..., Any]:
    def choose(original: Any, *args: Any, **kwargs: Any) -> Any:
        is_replica = tf.distribute.has_strategy() and not tf.distribute.in_cross_replica_context()
        replica = _replicas.get(strategies.local_replica_index()) if is_replica else None
        return hook(replica, original, *args, **kwargs) if replica else original(*args, **kwargs)

    return choose


def _result(replica: Replica, original: Any) -> Any:
    return replica.totals.result(original)


def _reduce_losses(
    replica: Replica,
    original: Any,
    values: Any,
    sample_weight: Any = None,
    mask: Any = None,
    reduction: Any = "sum_over_batch_size",
    dtype: Any = None,
) -> Any:
    """Corrects a loss that is not a plain mean over rows."""
    loss = original(values, sample_weight, mask, reduction, dtype)
    if reduction in (None, "none") or keras.ops.ndim(values) == 0:
        return loss
    if reduction == "sum":
        return replica.per_share(loss)
    if reduction == "mean_with_sample_weight":
        weights = [None if item is None else tf.cast(item, tf.float32) for item in (sample_weight, mask)]
        mask = losses.apply_mask(*weights, "float32", reduction)
    if mask is None:
        return loss
    divisor = tf.where(replica.has_rows, tf.stop_gradient(tf.reduce_sum(tf.cast(mask, tf.float64))), 0)
    return replica.per_share(loss, tf.math.divide_no_nan(divisor, all_reduce_packed([divisor])[0]))


def _scale_loss(replica: Replica, _: Any, value: Any) -> Any:
    """Also gets what ``add_loss`` was given, which may be a sum over rows, as an activity regularizer's is."""
    return replica.per_share(value) if sums.terms(value) == {True} else value


def _average_loss(
    replica: Replica, original: Any, per_example_loss: Any, sample_weight: Any = None, global_batch_size: Any = None
) -> Any:
    if global_batch_size is None:
        return _times_replicas(replica, original, per_example_loss, sample_weight)
    return replica.per_share(original(per_example_loss, sample_weight, global_batch_size))


def _times_replicas(_: Replica, original: Any, *args: Any, **kwargs: Any) -> Any:
    return original(*args, **kwargs) * tf.distribute.get_strategy().num_replicas_in_sync


def _gradient(
    replica: Replica,
    original: Any,
    tape: Any,
    target: Any,
    sources: Any,
    output_gradients: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Gives weights the gradient of the whole batch, so that clipping and loss scaling see what one process sees."""
    if not all(isinstance(source, keras.Variable | tf.Variable) for source in tf.nest.flatten(sources)):
        return original(tape, target, sources, output_gradients, *args, **kwargs)
    targets = tf.nest.flatten(target)
    given = [None] * len(targets) if output_gradients is None else tf.nest.flatten(output_gradients)
    weights = [
        _weight_of(loss, replica) * (tf.ones_like(loss) if g is None else g)
        for loss, g in zip(targets, given, strict=True)
    ]
    gradients = original(tape, targets, sources, weights, *args, **kwargs)
    replica.has_averaged = True
    return tf.nest.pack_sequence_as(gradients, _all_reduce(tf.nest.flatten(gradients)))


def _weight_of(loss: Any, replica: Replica) -> Any:
    terms = sums.terms(loss)
    if terms == {True, False}:
        reports.warn(
            "This loss adds a sum over the batch's rows to other terms. Under all-reduce such a sum counts for too "
            "little. Use a mean, or a Keras loss with reduction='sum'."
        )
    return tf.cast(replica.has_rows if terms == {True} else replica.share, loss.dtype)


def _all_reduce(gradients: list[Any]) -> list[Any]:
    present = [gradient for gradient in gradients if gradient is not None]
    reduced = iter(tf.distribute.get_replica_context().all_reduce("sum", present) if present else ())
    return [None if gradient is None else next(reduced) for gradient in gradients]


def _reduce_gradients(replica: Replica, original: Any, optimizer: Any, grads_and_vars: Any) -> Any:
    if replica.has_averaged:
        return list(grads_and_vars)
    weighted = [(keras.ops.multiply(g, tf.cast(replica.share, g.dtype)), variable) for g, variable in grads_and_vars]
    return original(optimizer, weighted)


def _update_mean(replica: Replica, original: Any, metric: Any, values: Any, sample_weight: Any = None) -> Any:
    """Has one number for the whole batch count once, not once for each replica."""
    if sample_weight is None and tf.convert_to_tensor(values).shape.rank == 0:
        sample_weight = tf.cast(replica.share, metric.dtype)
    return original(metric, values, sample_weight)


def _moments(replica: Replica, original: Any, layer: Any, inputs: Any, mask: Any) -> Any:
    if layer.synchronized and mask is None:
        inputs = inputs[: tf.where(replica.has_rows, tf.shape(inputs)[0], 0)]
    return original(layer, inputs, mask)


def _next_seed(replica: Replica, original: Any, *args: Any, **kwargs: Any) -> Any:
    """Gives each replica its own dropout masks. The generator's state is mirrored."""
    seed = original(*args, **kwargs)
    return seed + tf.constant([replica.index * _SEEDS_APART, 0], seed.dtype)

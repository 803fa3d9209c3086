"""Facts about strategies and their datasets that TensorFlow keeps private."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.distribute import distribute_lib, distribute_utils, input_lib, values
from tensorflow.python.distribute.collective_all_reduce_strategy import CollectiveAllReduceStrategy
from tensorflow.python.distribute.coordinator.values import PerWorkerDatasetFromDatasetFunction

from .._patches.catalogue import NEW_STRATEGIES, UPDATES_BESIDE_WEIGHTS


def is_all_reduce(strategy: Any) -> bool:
    """Whether it is a MultiWorkerMirroredStrategy with more than one worker."""
    return isinstance(strategy, CollectiveAllReduceStrategy) and strategy.extended._in_multi_worker_mode()


def has_parameter_servers(strategy: Any) -> bool:
    return isinstance(strategy, tf.distribute.ParameterServerStrategy)


def on_each_multi_worker_strategy(callback: Callable[[Any], None]) -> None:
    """Calls back when one of those two kinds has been made, and again when its scope is entered."""

    def report(original: Any, strategy: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(strategy, *args, **kwargs)
        if is_all_reduce(strategy) or has_parameter_servers(strategy):
            callback(strategy)
        return result

    NEW_STRATEGIES.wrap(CollectiveAllReduceStrategy, "__init__", report)
    NEW_STRATEGIES.wrap(distribute_lib.StrategyBase, "scope", report)


def update_beside_weights(is_wanted: Callable[[Any], bool]) -> None:
    """With no strategy, has optimizers make slots and run updates on the device of each weight that `is_wanted`."""

    @contextlib.contextmanager
    def making_slot(weight: Any) -> Iterator[None]:
        with tf.init_scope(), tf.device(weight.device):
            yield

    def colocate(original: Any, extended: Any, weight: Any) -> Any:
        return making_slot(weight) if is_wanted(weight) else original(extended, weight)

    def update(original: Any, extended: Any, weight: Any, *args: Any, **kwargs: Any) -> Any:
        with tf.device(weight.device) if is_wanted(weight) else contextlib.nullcontext():
            return original(extended, weight, *args, **kwargs)

    UPDATES_BESIDE_WEIGHTS.wrap(distribute_lib._DefaultDistributionExtended, "colocate_vars_with", colocate)
    UPDATES_BESIDE_WEIGHTS.wrap(distribute_lib._DefaultDistributionExtended, "_update", update)


def worker_count(strategy: Any) -> int:
    return strategy.extended._num_workers


def worker_index(strategy: Any) -> int:
    """This process's place among all-reduce's workers. The chief's is 0."""
    return strategy.extended._id_in_cluster


def is_chief(strategy: Any) -> bool:
    """Whether this process is all-reduce's first worker, or the coordinator of parameter servers."""
    return not is_all_reduce(strategy) or worker_index(strategy) == 0


def local_replica_index() -> int:
    """The calling replica's place among those of this process."""
    return tf.distribute.get_replica_context()._replica_id


def run_on_replicas(strategy: Any, function: Callable[[], Any]) -> list[Any]:
    """``strategy.run``'s results on this process's replicas. A single one may update variables in a ``tf.cond``."""
    extended = strategy.extended
    if len(extended.worker_devices) > 1:
        return list(strategy.experimental_local_results(strategy.run(function)))
    place = extended._get_replica_id_in_sync_group(0)
    with strategy.scope(), _OnlyReplica(strategy, place), tf.device(extended.worker_devices[0]):
        return [function()]


class _OnlyReplica(distribute_lib.ReplicaContext):
    """A replica that merges in its own thread. TensorFlow's hands that to another, which can't be in the same graph."""

    def _merge_call(self, merge_fn: Any, args: Any, kwargs: Any) -> Any:
        return distribute_utils.select_replica(0, super()._merge_call(merge_fn, args, kwargs))


def is_mirrored(variable: Any) -> bool:
    return isinstance(variable, values.DistributedVariable)


@contextlib.contextmanager
def unpartitioned(strategy: Any) -> Iterator[None]:
    """Has a ParameterServerStrategy make whole variables."""
    extended = strategy.extended
    partitioner, extended._variable_partitioner = extended._variable_partitioner, None
    try:
        yield
    finally:
        extended._variable_partitioner = partitioner


def is_per_worker_dataset(data: Any) -> bool:
    return isinstance(data, PerWorkerDatasetFromDatasetFunction)


def dataset_behind(data: Any) -> Any:
    """The dataset that ``experimental_distribute_dataset`` was given; anything else as it is."""
    return data._original_dataset if isinstance(data, input_lib.DistributedDataset) else data


def result_of_dataset_function(data: Any) -> Any | None:
    """This process's dataset, if `data` comes from ``distribute_datasets_from_function``."""
    if not isinstance(data, input_lib.DistributedDatasetsFromFunction):
        return None
    return data._datasets[0] if data._built else data._dataset_fn(data._input_contexts[0])

"""What a dataset reads, found without iterating over it, and the hook on a strategy's sharding."""

import contextlib
import contextvars
import enum
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.data.ops.from_tensor_slices_op import _TensorSliceDataset
from tensorflow.python.data.ops.from_tensors_op import _TensorDataset
from tensorflow.python.data.ops.interleave_op import _ParallelInterleaveDataset
from tensorflow.python.data.ops.random_op import _RandomDataset
from tensorflow.python.data.ops.range_op import _RangeDataset
from tensorflow.python.data.ops.shard_op import _ShardDataset
from tensorflow.python.data.ops.shuffle_op import _ShuffleDataset
from tensorflow.python.data.util import nest, structure
from tensorflow.python.distribute import input_ops
from tensorflow.python.distribute.collective_all_reduce_strategy import CollectiveAllReduceExtended
from tensorflow.python.distribute.coordinator.values import deserialize_dataset_from_graph
from tensorflow.python.eager import context

from .._patches.catalogue import SHARDED_INPUT

DATASETS = (tf.data.Dataset, tf.compat.v1.data.Dataset)

_SHARD_NAME = "tfnb_shard"

_graphs_with_shards: weakref.WeakSet[Any] = weakref.WeakSet()
_distributing_shard = contextvars.ContextVar("distributing_shard", default=False)
_distributed_shards: weakref.WeakSet[Any] = weakref.WeakSet()


class Kind(enum.StrEnum):
    """What a source is."""

    SHARD = "shard"  # a dataset that task.shard returned, or a traced function that calls it
    ARRAY = "array"  # a tensor of rows, or of file names
    RANGE = "range"
    FUNCTION = "function"  # as given to map or from_generator
    UNKNOWN = "unknown"


class Source(NamedTuple):
    """Something that a dataset may take its rows from."""

    kind: Kind
    value: Any
    is_sharded_by_user: bool  # whether it passes through a Dataset.shard other than task.shard's


def shard(dataset: Any, count: int, position: int) -> Any:
    """A shard that `sources` recognises."""
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return dataset.shard(count, position, name=_SHARD_NAME).with_options(options)


def mark_traced_function() -> None:
    """Has `sources` take the function that is being traced, if there is one, for a shard."""
    if tf.inside_function():
        _graphs_with_shards.add(tf.compat.v1.get_default_graph())


def auto_shard_policy(dataset: Any) -> str:
    return dataset.options().experimental_distribute.auto_shard_policy.name


def sources(dataset: Any, is_sharded_by_user: bool = False) -> Iterator[Source]:
    dataset = _unwrapped(dataset)
    if isinstance(dataset, _ShardDataset):
        if dataset._name == _SHARD_NAME:
            yield Source(Kind.SHARD, dataset, is_sharded_by_user)
            return
        is_sharded_by_user |= tf.get_static_value(dataset._num_shards) != 1
    for function in dataset._functions():
        if function.function.graph in _graphs_with_shards:
            yield Source(Kind.SHARD, None, is_sharded_by_user)
        else:
            yield Source(Kind.FUNCTION, function._func, is_sharded_by_user)
    for inner in dataset._inputs():
        yield from sources(inner, is_sharded_by_user)
    if not dataset._inputs():
        yield from (Source(kind, value, is_sharded_by_user) for kind, value in _contents(dataset))


def _contents(dataset: Any) -> Iterator[tuple[Kind, Any]]:
    """What a dataset with no inputs holds."""
    if isinstance(dataset, _RandomDataset):
        return
    if not tf.executing_eagerly():
        yield Kind.UNKNOWN, None
    elif isinstance(dataset, _RangeDataset):
        yield Kind.RANGE, [int(dataset._start), int(dataset._stop), int(dataset._step)]
    elif isinstance(dataset, _TensorSliceDataset | _TensorDataset):
        spec = dataset.element_spec
        if isinstance(dataset, _TensorSliceDataset):
            spec = nest.map_structure(lambda row: row._batch(None), spec)
        for value in nest.flatten(structure.from_compatible_tensor_list(spec, dataset._tensors)):
            if not isinstance(value, tf.Tensor | tf.RaggedTensor | tf.SparseTensor):
                yield Kind.UNKNOWN, None
            elif value.shape.rank:
                yield Kind.ARRAY, value
            elif value.dtype == tf.string:
                yield Kind.ARRAY, tf.reshape(value, [1])
    elif tf.is_tensor(names := getattr(dataset, "_filenames", None)):
        yield Kind.ARRAY, tf.reshape(names, [-1])
    else:
        yield Kind.UNKNOWN, None


def _unwrapped(dataset: Any) -> Any:
    """The dataset inside one of TensorFlow 1 or a reader of files, which hide it from ``_inputs``."""
    inner = vars(dataset).get("_dataset", vars(dataset).get("_impl"))
    return _unwrapped(inner) if isinstance(inner, DATASETS) else dataset


def _stages(dataset: Any) -> Iterator[Any]:
    dataset = _unwrapped(dataset)
    yield dataset
    for inner in dataset._inputs():
        yield from _stages(inner)


def seeds(dataset: Any) -> list[list[int]]:
    """The seeds that decide the dataset's order, where they are known. A pair of zeros stands for no seed."""
    random = (stage for stage in _stages(dataset) if isinstance(stage, _ShuffleDataset | _RandomDataset))
    pairs = ([tf.get_static_value(seed) for seed in (stage._seed, stage._seed2)] for stage in random)
    return [[int(seed) for seed in pair] for pair in pairs if all(seed is not None for seed in pair)]


def with_seed(dataset: Any, seed: int) -> Any:
    """A copy of the dataset whose ``shuffle`` stages take their order from the seed."""
    serialized = dataset._as_serialized_graph(external_state_policy=tf.data.experimental.ExternalStatePolicy.IGNORE)
    graph = tf.compat.v1.GraphDef.FromString(serialized.numpy())
    for place, node in enumerate([node for node in graph.node if node.op in ("ShuffleDataset", "ShuffleDatasetV3")]):
        constant = graph.node.add(name=f"{node.name}/tfnb_seed", op="Const")
        constant.attr["dtype"].type = tf.int64.as_datatype_enum
        constant.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(seed + place, tf.int64))
        node.input[2] = node.input[3] = constant.name
        if node.op == "ShuffleDatasetV3":  # else it would find the original's generator
            node.input[4] = graph.node.add(name=f"{node.name}/tfnb_generator", op="DummySeedGenerator").name
    copy = deserialize_dataset_from_graph(graph.SerializeToString(), dataset.element_spec)
    copy._tfnb_original = dataset  # which keeps its functions and tables alive
    return copy


def shuffles_in_a_function(dataset: Any) -> bool:
    return "RandomShuffle" in _op_types(dataset)


@contextlib.contextmanager
def tracing_with_seed(seed: int) -> Iterator[None]:
    """Seeds the functions that the block traces. ``tf.random.set_seed`` would also restart every random op."""
    current = context.context()
    before, current._seed = current._seed, seed
    try:
        yield
    finally:
        current._seed = before


def files_of_worker(dataset: Any, workers: int, index: int) -> Any:
    """The dataset under the policy FILE."""
    return input_ops.auto_shard_dataset(dataset, workers, index)


def is_nondeterministic(dataset: Any) -> bool:
    """Whether a parallel stage may hand on its elements in any order."""
    settings = set(map(_determinism, _stages(dataset)))
    return "false" in settings or ("default" in settings and dataset.options().deterministic is False)


def _determinism(stage: Any) -> str | None:
    if isinstance(stage, _ParallelInterleaveDataset) and tf.executing_eagerly():  # only its op keeps the setting
        with contextlib.suppress(tf.errors.OpError):  # not every dataset can be serialised
            graph = stage._as_serialized_graph(external_state_policy=tf.data.experimental.ExternalStatePolicy.IGNORE)
            nodes = tf.compat.v1.GraphDef.FromString(graph.numpy()).node
            return [node.attr["deterministic"].s.decode() for node in nodes if "ParallelInterleave" in node.op][-1]
    return vars(stage).get("_deterministic")


def calls_python(dataset: Any) -> bool:
    """Whether the dataset runs a generator, a ``py_function`` or a ``numpy_function``."""
    return any(name == "GeneratorDataset" or "PyFunc" in name for name in _op_types(dataset))


def _op_types(dataset: Any) -> set[str]:
    graphs = [function.function.graph for stage in _stages(dataset) for function in stage._functions()]
    return {op.type for graph in graphs for op in graph.get_operations()}


def intercept_distribution(is_shard: Callable[[Any], bool], check: Callable[[Any], None]) -> None:
    """Keeps a strategy from sharding a dataset if ``is_shard(dataset)``. `check` sees what a dataset function made."""

    def distribute(original: Any, self: Any, dataset: Any, options: Any) -> Any:
        if not (self._num_workers > 1 and isinstance(dataset, DATASETS) and is_shard(dataset)):
            return original(self, dataset, options)
        # Not by the dataset's options: TensorFlow would warn that they overrule the policy that Keras sets.
        token = _distributing_shard.set(True)
        try:
            distributed = original(self, dataset, options)
        finally:
            _distributing_shard.reset(token)
        _distributed_shards.add(distributed)
        return distributed

    def distribute_from_function(original: Any, self: Any, dataset_fn: Any, options: Any) -> Any:
        def make_dataset(input_context: Any) -> Any:
            dataset = dataset_fn(input_context)
            if self._num_workers > 1 and isinstance(dataset, DATASETS):
                check(dataset)
            return dataset

        return original(self, make_dataset, options)

    def auto_shard(original: Any, dataset: Any, *arguments: Any, **keywords: Any) -> Any:
        return dataset if _distributing_shard.get() else original(dataset, *arguments, **keywords)

    SHARDED_INPUT.wrap(input_ops, "auto_shard_dataset", auto_shard)
    SHARDED_INPUT.wrap(CollectiveAllReduceExtended, "_experimental_distribute_dataset", distribute)
    SHARDED_INPUT.wrap(CollectiveAllReduceExtended, "_distribute_datasets_from_function", distribute_from_function)


def shard_behind(distributed: Any) -> Any | None:
    """The dataset that a strategy was given, if that was a shard."""
    return distributed._original_dataset if distributed in _distributed_shards else None

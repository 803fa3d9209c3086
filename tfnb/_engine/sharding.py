"""A task's part in keeping a strategy from sharding a shard. The notebook's part is _cluster/sharding.py.

An array does not show that it came from task.shard, so the workers compare what their datasets read.
"""

import sys
import traceback
import zlib
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from .._keras import shards as keras_shards
from .._keras.workers import Workers
from .._spec.sharding import Array, Report, Verdict, different_wholes, judge, judge_alone, judge_without_all
from .._spec.waits import Wait
from .._stacks.collect import waits
from .._tf import datasets, keras_epochs
from .._tf.datasets import DATASETS, Kind, Source
from .._util.frames import is_users
from . import control, references
from .fingerprints import fingerprint, sample, shape_of
from .shards import Shards


class _Peers:
    """The other workers, as a task reaches them: through the notebook."""

    def note_whole(self, key: str, digest: int) -> None:
        control.post("whole", key=key, value=digest)

    def compare(self, key: str, mine: Report | None) -> list[Report | None] | None:
        """All workers' reports; None if not all can be had. A worker with no shard needs no answer."""
        if mine is None:
            control.post("dataset", key=key, value=None)
        return control.ask("dataset", key=key, value=mine) if mine and control.is_serving() else None


class _PeersInProgram(_Peers):
    """The other workers, as a program reaches them: through the strategy's collectives."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._wholes: dict[str, int] = {}  # kept for the next comparison, since task.shard can't wait for others

    def note_whole(self, key: str, digest: int) -> None:
        self._wholes[key] = digest

    def compare(self, key: str, mine: Report | None) -> list[Report | None] | None:
        with tf.init_scope():
            reports, wholes = zip(*self._workers.exchange((mine, self._wholes)), strict=True)
        if any(theirs.get(key, digest) != digest for theirs in wholes for key, digest in self._wholes.items()):
            control.notify(different_wholes("the workers"))
        self._wholes = {}
        return list(reports)


_peers = _Peers()
_shards = Shards(1, 0)
_python_was_sharded = False  # whether the strategy shards the latest dataset that runs Python code


def install(name: str, trainers: list[str]) -> None:
    if name in trainers:
        _install(Shards(len(trainers), trainers.index(name)))


def install_in_program(workers: Workers) -> None:
    global _peers
    if not isinstance(_peers, _PeersInProgram):
        _peers = _PeersInProgram(workers)
        _install(Shards(workers.count, workers.index))


def _install(shards: Shards) -> None:
    global _shards
    _shards = shards
    datasets.intercept_distribution(_is_shard, _check_own_sharding)
    keras_epochs.install(control.notify, _lengths_of_shards)
    keras_shards.learn(_is_shard, _lengths_of_shards)


@tf.autograph.experimental.do_not_convert
def shard(data: Any) -> Any:
    """This task's part. The notebook compares the workers' wholes, and nobody waits for that."""
    part, whole = _shards.take(data)
    if _shards.count == 1:
        return part
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    if not any(frame.f_code.co_filename.endswith("/ops/script_ops.py") for frame in frames):
        caller = next((frame for frame in frames if is_users(frame.f_code.co_filename)), frames[0])
        _peers.note_whole(f"{caller.f_code.co_name}:{caller.f_lineno}", _digest(whole))
    elif _python_was_sharded:
        control.notify(
            "task.shard was called inside a dataset that the strategy shards too, so rows are left out. "
            "Call task.shard first, and make the dataset from its result."
        )
    return part


def _is_shard(dataset: Any) -> bool:
    global _python_was_sharded
    verdict = _compare(dataset, "distribute")
    if verdict.notice:
        control.notify(verdict.notice)
    if verdict.is_shard:
        _notify_if_sharded_by_user(dataset)
    if datasets.calls_python(dataset):
        _python_was_sharded = not verdict.is_shard and datasets.auto_shard_policy(dataset) != "OFF"
    return verdict.is_shard


def _check_own_sharding(dataset: Any) -> None:
    """Checks the result of a dataset function, which the strategy does not shard but the function usually does."""
    if any(source.is_sharded_by_user for source in datasets.sources(dataset)) and _compare(dataset, "make").is_shard:
        _notify_if_sharded_by_user(dataset)


def _notify_if_sharded_by_user(dataset: Any) -> None:
    if any(source.is_sharded_by_user for source in _sources(dataset) if source.kind is not Kind.FUNCTION):
        control.notify(
            "Dataset.shard is applied to what is already a shard, so rows are left out. Use it or task.shard."
        )


@waits(Wait.SHARDS)
def _compare(dataset: Any, use: str) -> Verdict:
    # Not the shapes, which can differ between shards.
    key = f"{use} {[getattr(spec, 'dtype', None) for spec in tf.nest.flatten(dataset.element_spec)]}"
    mine = _report(dataset) if _shards.in_use else None
    reports = _peers.compare(key, mine)
    if mine is None:
        return Verdict(False)
    if reports is None:
        return judge_alone(mine)
    return judge_without_all(mine) if None in reports else judge(list(filter(None, reports)))


def _sources(dataset: Any) -> list[Source]:
    """The dataset's sources. If they may be mere indices, also the shards that its functions refer to."""
    sources = list(datasets.sources(dataset))
    if any(source.kind is Kind.ARRAY and not _fits(source.value) for source in sources):
        return sources
    functions = [source for source in sources if source.kind is Kind.FUNCTION]
    is_sharded = any(source.is_sharded_by_user for source in functions)
    for value in references.data_of(source.value for source in functions):
        if isinstance(value, DATASETS):
            sources += [source for source in datasets.sources(value, is_sharded) if _is_like_shard(source)]
        elif _fits(value):
            sources.append(Source(Kind.ARRAY, value, is_sharded))
    return sources


def _is_like_shard(source: Source) -> bool:
    return source.kind is Kind.SHARD or (source.kind is Kind.ARRAY and _fits(source.value))


def _fits(data: Any) -> bool:
    return shape_of(data)[0] in _shards.lengths


def _report(dataset: Any) -> Report:
    sources = _sources(dataset)
    kinds = {source.kind for source in datasets.sources(dataset)}
    return Report(
        has_shard=any(source.kind is Kind.SHARD for source in sources),
        arrays=[_describe(source.value) for source in sources if source.kind is Kind.ARRAY],
        ranges=[source.value for source in sources if source.kind is Kind.RANGE],
        is_opaque=Kind.UNKNOWN in kinds or (Kind.ARRAY not in kinds and datasets.calls_python(dataset)),
        policy=datasets.auto_shard_policy(dataset),
    )


def _describe(data: Any) -> Array:
    shape = shape_of(data)
    length = shape[0] or 0
    # A tensor is in memory, whereas an array may be a file's.
    rows, order, is_constant = fingerprint(data if tf.is_tensor(data) else sample(data))
    equal = [other[0] or 0 for other in _shards.equal_shapes]
    return Array(
        rows=rows,
        order=order,
        is_constant=is_constant,
        fits=_fits(data),
        is_long=length > max(_shards.lengths, default=0),
        like_equal_shard=shape in _shards.equal_shapes or (is_constant and length in equal),
        like_part_of_equal_shard=length <= max(equal, default=0),
    )


def _lengths_of_shards(dataset: Any) -> set[int]:
    def lengths() -> Iterator[int]:
        for source in _sources(dataset):
            if source.kind is Kind.ARRAY:
                yield shape_of(source.value)[0] or 0
            elif source.kind is Kind.SHARD and source.value is not None:
                yield int(source.value.cardinality())

    return set(lengths())


def _digest(value: object) -> int:
    return zlib.crc32(repr(value).encode())

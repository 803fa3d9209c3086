"""Whether a dataset is one worker's shard. A task knows more of that than a plain process, through ``task.shard``."""

from collections.abc import Callable
from typing import Any

from .._tf import datasets

_is_tasks_shard: Callable[[Any], bool] | None = None
_lengths: Callable[[Any], set[int]] | None = None


def learn(is_shard: Callable[[Any], bool], lengths: Callable[[Any], set[int]]) -> None:
    global _is_tasks_shard, _lengths
    _is_tasks_shard, _lengths = is_shard, lengths


def is_shard(dataset: Any) -> bool:
    if _is_tasks_shard and _is_tasks_shard(dataset):
        return True
    return any(source.is_sharded_by_user for source in datasets.sources(dataset))


def lengths(dataset: Any) -> set[int]:
    """The lengths of the shards that the dataset reads."""
    return _lengths(dataset) if _lengths else set()

"""How all-reduce's workers tell each other things between steps. Every worker must make the same calls."""

import pickle
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from .._tf import strategies

Value = TypeVar("Value")

_WORD = 8  # bytes


class Workers:
    """The workers of one MultiWorkerMirroredStrategy, as one of them sees them."""

    def __init__(self, strategy: Any) -> None:
        self.strategy = strategy
        self.count, self.index = strategies.worker_count(strategy), strategies.worker_index(strategy)
        self.is_chief = self.index == 0
        self.replicas: int = strategy.num_replicas_in_sync
        self.local_replicas = self.replicas // self.count
        self.first_replica = self.index * self.local_replicas
        function = tf.function(self._sum_on_replicas, autograph=False)
        self._sum = function.get_concrete_function(tf.TensorSpec([None], tf.int64))

    @staticmethod
    def of(strategy: Any) -> "Workers":
        # Kept on the strategy, which it refers to, so that the two are collected together.
        if "_tfnb_workers" not in vars(strategy):
            strategy._tfnb_workers = Workers(strategy)
        return strategy._tfnb_workers

    def _sum_on_replicas(self, numbers: Any) -> Any:
        def add() -> Any:
            mine = (tf.zeros_like if strategies.local_replica_index() else tf.identity)(numbers)
            return tf.distribute.get_replica_context().all_reduce("sum", mine)

        return self.strategy.experimental_local_results(self.strategy.run(add))[0]

    def gather(self, numbers: Sequence[int]) -> list[int]:
        """Every worker's numbers, one worker after another. Each gives equally many."""
        table = np.zeros((self.count, len(numbers)), np.int64)
        table[self.index] = numbers
        return self._sum(tf.constant(table.ravel())).numpy().tolist()

    def any(self, condition: object) -> bool:
        return any(self.gather([bool(condition)]))

    def exchange(self, value: Value) -> list[Value]:
        """Every worker's value. A sum carries them, because TensorFlow's gather takes no strings or ragged shapes."""
        mine = pickle.dumps(value)
        mine += bytes(-len(mine) % _WORD)
        starts = np.cumsum([0, *self.gather([len(mine) // _WORD])])
        words = np.zeros(starts[-1], np.int64)
        words[starts[self.index] : starts[self.index + 1]] = np.frombuffer(mine, np.int64)
        return [pickle.loads(part.data) for part in np.split(self._sum(tf.constant(words)).numpy(), starts[1:-1])]

    def from_chief(self, value: Value) -> Value:
        return self.exchange(value if self.is_chief else None)[0]  # type: ignore[return-value]

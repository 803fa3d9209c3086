"""A model's step functions under MultiWorkerMirroredStrategy."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tensorflow as tf

from .._tf import strategies
from . import batches, feeds, portions, replica_steps, reports, variables
from .metric_totals import MetricTotals, all_reduce_packed
from .portions import Portion
from .replica_steps import Replica
from .workers import Workers


class _OnReplicas:
    """Calls ``call(step, data, replica)`` on each of this worker's replicas. Returns their results."""

    def __init__(self, model: Any, call: Callable[..., Any], step: Callable[[Any], Any]) -> None:
        self._model, self._function = model, functools.partial(call, step)
        self._name = getattr(step, "__name__", "step")  # for placement reports and profiles
        self._first = Workers.of(model.distribute_strategy).first_replica
        self._strategy = model.distribute_strategy
        self._traced = batches.TracedBySpec(self._trace)

    def __call__(self, portion: Portion) -> list[Any]:
        data = [rows.batch.data for rows in portion.rows]
        numbers = tf.constant([[rows.start, rows.stop, portion.total] for rows in portion.rows])
        if self._model.run_eagerly:
            return self._run(data, numbers)
        return self._traced.get([rows.batch.spec for rows in portion.rows])(numbers, *batches.components(data))

    def _trace(self, specs: list[Any]) -> Any:
        def step(numbers: Any, *parts: Any) -> list[Any]:
            return self._run(batches.from_components(specs, list(parts)), numbers)

        step.__name__ = self._name
        signature = [tf.TensorSpec([len(specs), 3], tf.int32), *batches.components(specs)]
        return tf.function(step, autograph=False).get_concrete_function(*signature)

    def _run(self, data: list[Any], numbers: Any) -> list[Any]:
        def on_replica() -> Any:
            index = strategies.local_replica_index()
            start, stop, total = tf.unstack(numbers[index])
            replica = Replica(self._first + index, (stop - start) / total, MetricTotals(self._model))
            return self._function(portions.on_this_replica(data[index], start, stop), replica)

        with replica_steps.adapted(self._model):
            return strategies.run_on_replicas(self._strategy, on_replica)


class Steps:
    """A ``train_function`` or a ``test_function``."""

    def __init__(self, model: Any, step: Callable[[Any], Any]) -> None:
        self._model = model
        self._workers = Workers.of(model.distribute_strategy)
        self._on_replicas = _OnReplicas(model, replica_steps.logs_of, step)
        self._statistics = _Statistics(model) if step == model.train_step else None
        if any("num_replicas_in_sync" in _names_in(function) for function in (step, model.compute_loss)):
            reports.warn(
                "The model's step refers to num_replicas_in_sync. In fit, tfnb averages the replicas' losses, so "
                "don't divide by their number: compute the loss as in one process."
            )

    def __call__(self, iterator: Any) -> Any:
        feed = getattr(iterator, "feed", None)
        source = iterator if feed else portions.of_whole(feeds.read(iterator), self._workers, length_is_known=True)
        results = [
            self._on_replicas(portion)[0] for portion in itertools.islice(source, self._model.steps_per_execution)
        ]
        if feed:
            feed.pending = self._statistics
        if self._statistics and not (feed and results):
            self._statistics.finish()
        if not results:
            raise StopIteration
        return results[-1]


def _names_in(function: Any) -> tuple[str, ...]:
    return getattr(getattr(function, "__code__", None), "co_names", ())


class _Statistics:
    """BatchNormalization's moving averages. They are linear, so one mean over the replicas ends an epoch."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._strategy = model.distribute_strategy
        self._average = tf.function(lambda: self._strategy.run(self._average_on_replica), autograph=False)

    def finish(self) -> None:
        if replica_steps.batch_statistics(self._model):
            self._average()

    def cancel(self) -> None:
        """Does nothing: after an error, the other workers may not join a collective."""

    def _average_on_replica(self) -> None:
        statistics = variables.unique(replica_steps.batch_statistics(self._model))
        totals = all_reduce_packed([tf.convert_to_tensor(variable._value) for variable in statistics])
        for variable, total in zip(statistics, totals, strict=True):
            variable.assign(total / self._strategy.num_replicas_in_sync)


class Predictor:
    """Gives every worker the predictions for all rows, in order."""

    def __init__(self, model: Any) -> None:
        self._workers = Workers.of(model.distribute_strategy)
        self._on_replicas = _OnReplicas(model, replica_steps.call, model.predict_step)

    def of_arrays(self, source: Iterable[Any]) -> Iterator[Any]:
        return self.of_feed(portions.of_whole(feeds.read(source), self._workers, length_is_known=True))

    def of_feed(self, source: Iterator[Portion]) -> Iterator[Any]:
        for portion in source:
            outputs = self._on_replicas(portion)
            mine = [
                [part.numpy() for part in batches.components(output)]
                for output, rows in zip(outputs, portion.rows, strict=True)
                if rows.stop > rows.start
            ]
            dtypes = [part.dtype for part in batches.components(outputs[0])]
            like = batches.spec_of(outputs[0])
            found = itertools.chain.from_iterable(self._workers.exchange(mine))
            yield batches.concatenate(
                [batches.from_components(like, list(map(tf.constant, parts, dtypes))) for parts in found]
            )

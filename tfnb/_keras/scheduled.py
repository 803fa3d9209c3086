"""A model's step functions under ParameterServerStrategy.

The coordinator reads the data, and sends each batch to a worker that is free. A step counts its metrics in variables
of its own, and returns what it added. So every row counts once, also if its step has to run again.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from .._errors import Error
from .._tf import scheduling, strategies
from . import batches, counters, feeds, variables
from .batches import Batch
from .metric_totals import pack, unpack


class _Traced(NamedTuple):
    """A function from serialized totals and batches, to serialized additions and the last batch's outputs."""

    function: Any
    outputs: Any  # their specs
    dtypes: list[Any]  # of their components


class _OnWorkers:
    """Prepares calls of ``step(data)`` for the workers."""

    def __init__(self, model: Any, step: Callable[[Any], Any], counted: list[Any], loops: bool) -> None:
        self.strategy = model.distribute_strategy
        self.counted = counted
        self._step, self._loops = step, loops
        self._traced = batches.TracedBySpec(self._trace)
        if model.run_eagerly:
            raise Error(
                "With run_eagerly=True, a step can't run on the workers of a ParameterServerStrategy.",
                "Compile the model without it. To debug eagerly, use a copy: tfnb.local_copy(model)",
            )
        if self.strategy.num_replicas_in_sync > 1:
            raise Error(
                "Under ParameterServerStrategy, Keras 3 can't use more than one GPU on a worker.",
                "Start a worker for each GPU.",
            )

    def prepare(self, group: list[Batch], totals: Any) -> Callable[[], Callable[[], tuple[Any, Any]]]:
        """The call for a worker. It returns the function that gives the additions and the outputs."""
        traced = self._traced.get(group[0].spec)
        argument = batches.serialize([tf.constant(totals), *batches.components([batch.data for batch in group])])

        def read(texts: Any) -> tuple[Any, Any]:
            additions, *parts = map(scheduling.array_of, texts)
            return additions, batches.from_components(traced.outputs, list(map(tf.constant, parts, traced.dtypes)))

        def call() -> Callable[[], tuple[Any, Any]]:
            nonlocal argument
            try:
                texts = traced.function(argument).numpy()
            except tf.errors.OpError:
                # The coordinator may try again, and a tensor whose copy to a worker has failed stays unusable there.
                with tf.device(argument.device):
                    argument = tf.constant(argument.numpy())
                raise
            return lambda: read(texts)

        return call

    def _trace(self, spec: Any) -> _Traced:
        specs, outputs = batches.components(spec), []

        def step(serialized: Any) -> Any:
            data = batches.from_components(spec, batches.parse(serialized, specs))
            result = batches.of_tensors(strategies.run_on_replicas(self.strategy, lambda: self._step(data))[0])
            outputs.append(batches.spec_of(result))
            return batches.serialize(batches.components(result))

        def steps(serialized: Any) -> Any:
            group = tf.reshape(serialized, [-1, len(specs)])
            start, shapes = (0, tf.constant([], tf.string)), (tf.TensorShape([]), tf.TensorShape([None]))
            count = tf.shape(group)[0]
            loop = tf.while_loop(lambda at, _: at < count, lambda at, _: (at + 1, step(group[at])), start, shapes, 1)
            return loop[1]

        def run(serialized: Any) -> Any:
            before = unpack(tf.io.parse_tensor(serialized[0], tf.float64), self.counted)
            own = list(map(scheduling.local_variable, before))
            with variables.holding(zip(self.counted, own, strict=True)), counters.checking_sums(self.counted):
                result = (steps if self._loops else step)(serialized[1:])
            return tf.concat([batches.serialize([pack(own) - pack(before)]), result], 0)

        run.__name__ = getattr(self._step, "__name__", "step")  # for placement reports and profiles
        with scheduling.tracing_for_workers(self.strategy):
            function = tf.function(run, autograph=False).get_concrete_function(tf.TensorSpec([None], tf.string))
        return _Traced(function, outputs[-1], [spec.dtype for spec in batches.components(outputs[-1])])


class _Epoch:
    """The steps of an epoch that are under way, and the metrics' totals so far."""

    def __init__(self, on_workers: _OnWorkers) -> None:
        self._on_workers = on_workers
        self._calls: scheduling.Calls[Any] = scheduling.Calls(on_workers.strategy)
        self._totals = pack([tf.constant(variable.numpy()) for variable in on_workers.counted]).numpy()
        self._held: list[Batch] | None = None
        self._logs: Any = None
        self._returned: Any = None

    def add(self, group: list[Batch]) -> Any:
        """Returns the logs of the latest step that has ended."""
        # The last step runs alone, so that its logs cover all the others. Which that is shows only afterwards.
        if self._held:
            self._start(self._held)
        self._held = group
        self._wait(self._calls.capacity - 1)
        if self._logs is None:
            self._run_held()
        self._returned = dict(self._logs) if isinstance(self._logs, dict) else self._logs
        return self._returned

    def finish(self) -> None:
        self._wait(0)
        self._run_held()
        for variable, total in zip(
            self._on_workers.counted, unpack(self._totals, self._on_workers.counted), strict=True
        ):
            variable.assign(total)
        if isinstance(self._returned, dict):
            self._returned.update(self._logs)  # Keras takes it for the epoch's, unless it has the metrics' names

    def cancel(self) -> None:
        self._calls.cancel()

    def _run_held(self) -> None:
        if self._held:
            self._start(self._held)
            self._held = None
            self._wait(0)

    def _start(self, group: list[Batch]) -> None:
        self._calls.start(self._on_workers.prepare(group, self._totals))

    def _wait(self, most_pending: int) -> None:
        while self._calls.pending > most_pending or self._calls.has_result():
            additions, self._logs = self._calls.take()()
            self._totals += additions


class Steps:
    """A ``train_function`` or a ``test_function``."""

    def __init__(self, model: Any, step: Callable[[Any], Any]) -> None:
        self._count = model.steps_per_execution
        counted = [variable for variable in variables.of_metrics(model) if variable.aggregation == "sum"]
        self._on_workers = _OnWorkers(model, step, counted, loops=self._count > 1)

    def __call__(self, iterator: Any) -> Any:
        is_single = not hasattr(iterator, "feed")  # as in train_on_batch
        feed = feeds.Feed(None, lambda read: read(iterator)) if is_single else iterator.feed
        taken = list(itertools.islice(feed if is_single else iterator, self._count))
        for _, group in itertools.groupby(taken, lambda batch: batch.spec):
            if not isinstance(feed.pending, _Epoch):
                feed.pending = _Epoch(self._on_workers)
            logs = feed.pending.add(list(group))
        if is_single or not taken:
            feed.end_epoch()
        if not taken:
            raise StopIteration
        return logs


class Predictor:
    """Has all workers predict at once, and gives the predictions in order."""

    def __init__(self, model: Any) -> None:
        self._on_workers = _OnWorkers(model, model.predict_step, [], loops=False)

    def of_arrays(self, source: Iterable[Any]) -> Iterator[Any]:
        return self.of_feed(feeds.read(source))

    def of_feed(self, source: Iterator[Batch]) -> Iterator[Any]:
        calls: scheduling.Calls[tuple[int, Any]] = scheduling.Calls(self._on_workers.strategy)
        numbered, early, no_totals = enumerate(source), {}, pack([]).numpy()
        try:
            for wanted in itertools.count():
                while wanted not in early:
                    for number, batch in itertools.islice(numbered, calls.capacity - calls.pending):
                        call = self._on_workers.prepare([batch], no_totals)
                        calls.start(functools.partial(_numbered, number, call))
                    if not calls.pending:
                        return
                    number, read = calls.take()
                    early[number] = read()[1]
                yield early.pop(wanted)
        finally:
            calls.cancel()


def _numbered(number: int, call: Callable[[], Any]) -> tuple[int, Any]:
    return number, call()

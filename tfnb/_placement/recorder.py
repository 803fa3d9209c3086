"""Listens to TensorFlow while a block runs, and fills the placement report afterwards."""

import contextlib
from collections.abc import Iterator
from types import FrameType
from typing import Any

from .._client.variables import named_variables
from .._engine.this_task import this_task
from .._errors import Error
from .._spec.names import NOTEBOOK
from .._tf import devices, eager, sessions, tensors
from .._util.namespace import user_namespace
from . import inventory, new_variables
from .eager_ops import EagerTracer
from .failures import FailureExplainer
from .findings import placement_findings
from .functions import FunctionTracer
from .locations import SourceLocator
from .report import PlacementReport
from .sessions import SessionTracer
from .tracelog import TraceLog


class PlacementRecorder:
    """The listener of one trace: it hands TensorFlow's events to the tracers, which share one trace log."""

    def __init__(self, entry: FrameType) -> None:
        self._entry = entry
        self._trace = trace = TraceLog(_home())
        self._locator = locator = SourceLocator(entry)
        ops = EagerTracer(trace, locator)
        self._functions = FunctionTracer(trace, locator, ops)
        self._sessions = SessionTracer(trace, locator)
        self._failures = FailureExplainer(trace, locator)
        self.ran, self.converted, self.copied, self.fetched = ops.ran, ops.converted, ops.copied, ops.fetched
        self.called = self._functions.called

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        with (
            eager.watch(self),
            sessions.watch_runs(self._session_ran, self._failures.graph_failed),
            new_variables.watch_layers(),
        ):
            yield

    def call_failed(self, error: Exception, function: Any) -> None:
        self._failures.graph_failed(error, function.graph, devices.requested())

    def called_elsewhere(self) -> None:
        self._trace.unseen["Functions that other threads called meanwhile are not shown."] = None

    def scheduled(self) -> None:
        self._trace.unseen[
            "Functions that a ClusterCoordinator schedules are not shown: it picks their worker later. To see one, "
            "call it yourself under `tf.device` of a worker."
        ] = None

    def callback_failed(self, error: Exception) -> None:
        self._trace.unseen[f"Something is missing, because tfnb failed to follow it: {error!r}"] = None

    def _session_ran(self, run: sessions.SessionRun) -> None:
        try:
            self._sessions.ran(run)
        except Exception as error:  # watching must not change how the user's code ends
            self.callback_failed(error)

    def fill(self, report: PlacementReport, error: BaseException | None) -> None:
        trace = self._trace
        self._functions.finish()
        self._name_variables()
        report.home = trace.home
        report.ops = sorted((op for op in trace.ops.values() if op.count), key=lambda op: op.line or 0)
        report.transfers = [route.transfer for route in trace.routes.values()]
        report.findings = [*filter(None, [self._failures.finding(error)]), *placement_findings(trace)]
        report.variables = [inventory.describe(v.name, v.task, v.shape, v.dtype) for v in trace.variables.values()]
        if any(transfer.nbytes is None for transfer in report.transfers):
            trace.unseen["Sizes that depend on the data, such as those of strings, are unknown."] = None
        if inventory.cluster_tasks() and self._locator.mentions(r"\b(np|numpy)\.(as)?array\((?![\[(])"):
            trace.unseen["What NumPy fetches by itself, as in `np.asarray(tensor)`, is not counted."] = None
        report.unseen = list(trace.unseen)
        report.source = self._locator.source(thing.line for thing in (*report.ops, *report.transfers))
        ends = {end for transfer in report.transfers for end in (transfer.source, transfer.destination)}
        tasks = {trace.home, *inventory.cluster_tasks(), *ends, *(op.task for op in report.ops)}
        report.tasks = sorted(tasks | {variable.task for variable in report.variables}, key=inventory.task_order)

    def _name_variables(self) -> None:
        """Gives variables the user's names. That waits for the end, as a cell names a variable after making it."""
        if not self._trace.variables:
            return
        is_a_magic = self._entry.f_globals.get("__name__", "").startswith("tfnb.")
        named = named_variables(user_namespace() | ({} if is_a_magic else dict(self._entry.f_locals)))
        for variable in self._trace.variables.values():
            handle = variable.handle() if variable.handle else None
            if handle is not None:
                variable.name = named[id(handle)][0] if id(handle) in named else tensors.name_of(handle)
            variable.name = variable.name or "Variable"
        for route in self._trace.routes.values():
            if route.variable:
                route.transfer.what = route.variable.name


def _home() -> str:
    try:
        return this_task().name
    except Error:
        return NOTEBOOK

"""Listens to TensorFlow while a block runs, and fills the placement report afterwards."""

import contextlib
import os
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from .._client.variables import named_variables
from .._cluster import observers
from .._cluster.results import AsyncResult
from .._engine.protocol import Request
from .._engine.this_task import this_task
from .._errors import Error
from .._spec.names import NOTEBOOK, abbreviate
from .._tf import devices, eager, sessions, tensors
from .._util import plural
from .._util.namespace import user_namespace
from .._util.text import recording_omissions
from . import inventory, new_variables, task_reports
from .eager_ops import EagerTracer
from .entries import Severity, SourceLocation
from .failures import FailureExplainer
from .findings import placement_findings
from .functions import FunctionTracer
from .locations import SourceLocator, StackEntry
from .reconciliation import TrafficMeter, reconcile
from .report import PlacementReport
from .sessions import SessionTracer
from .task_reports import TaskReport
from .tracelog import TracedVariable, TraceLog


class _Scheduled:
    """A function that waits in a coordinator's queue, with the stack that put it there."""

    def __init__(self, stack: list[StackEntry]) -> None:
        self.stack = stack


class PlacementRecorder:
    """The listener of one trace: it hands TensorFlow's events to the tracers, which share one trace log."""

    def __init__(self, entry: FrameType) -> None:
        self._entry = entry
        self._trace = trace = TraceLog(_home())
        self._locator = locator = SourceLocator(entry)
        self._meter = TrafficMeter(trace.home, trace.overhead)
        self._had_peers = _has_peers()
        self._older_functions = eager.function_names()
        ops = EagerTracer(trace, locator)
        self._functions = FunctionTracer(trace, locator, ops, self._meter)
        self._sessions = SessionTracer(trace, locator)
        self._failures = FailureExplainer(trace, locator)
        self._waiting: weakref.WeakSet[_Scheduled] = weakref.WeakSet()
        self._requests: list[tuple[AsyncResult, SourceLocation, bool]] = []
        self.ran, self.converted, self.copied, self.fetched = ops.ran, ops.converted, ops.copied, ops.fetched
        self.calling, self.called = self._functions.calling, self._functions.called

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        with (
            eager.watch(self),
            sessions.watch_runs(self._session_ran, self._failures.graph_failed),
            new_variables.watch_layers(),
            observers.observing(observers.Observing(_trace_request, self._submitted, self._trace.unseen.setdefault)),
        ):
            yield
            if left := len(self._waiting) + len(self._functions.under_way):
                late = plural(left, "scheduled function")
                self._trace.unseen[f"The block ended before {late} did. End it with `coordinator.join()`."] = None

    def call_failed(self, error: BaseException, function: Any) -> None:
        self._functions.call_ended(function)
        self._failures.graph_failed(error, function.graph, devices.requested())

    def called_elsewhere(self) -> None:
        self._trace.unseen["Functions that other threads called meanwhile are not shown."] = None

    def scheduled(self) -> _Scheduled:
        self._waiting.add(scheduled := _Scheduled(self._locator.stack()))
        return scheduled

    @contextlib.contextmanager
    def running(self, scheduled: object) -> Iterator[None]:
        stack = []
        if isinstance(scheduled, _Scheduled):  # else it is from before the block
            self._waiting.discard(scheduled)
            stack = scheduled.stack
        with self._locator.continuing(stack), self._trace.steps.counting_for(""):
            yield

    def callback_failed(self, error: Exception) -> None:
        self._trace.unseen[f"Something is missing, because tfnb failed to follow it: {error!r}"] = None

    def _session_ran(self, run: sessions.SessionRun) -> None:
        try:
            self._sessions.ran(run)
        except Exception as error:  # watching must not change how the user's code ends
            self.callback_failed(error)

    def _submitted(self, result: AsyncResult, request: Request) -> None:
        self._requests.append((result, self._locator.locate(self._locator.stack()), request.first_line is not None))

    def fill(self, report: PlacementReport, error: BaseException | None) -> None:
        trace = self._trace
        for task, nbytes in self._functions.sampler.fetched.items():
            trace.overhead.own[task, NOTEBOOK] += nbytes
        measured = self._meter.traffic()
        self._fill_from_log(report, error)
        self._add_task_reports(report)
        if measured is not None:
            # A session may have a cluster of its own, whose tasks have the same names.
            reconcile(report, measured, trace.overhead, is_all_measured=not trace.devices)
        elif self._had_peers or _has_peers():
            report.unseen.append("This cluster's traffic is not measured, so nothing confirms the report.")
        report.source = self._locator.source(thing.line for thing in (*report.ops, *report.transfers))
        ends = {end for transfer in report.transfers for end in (transfer.source, transfer.destination)}
        tasks = {trace.home, *inventory.cluster_tasks(), *ends, *(op.task for op in report.ops)}
        report.tasks = sorted(tasks | {variable.task for variable in report.variables}, key=inventory.task_order)

    def task_report(self, error: BaseException | None) -> TaskReport:
        report = PlacementReport()
        self._fill_from_log(report, error)
        legs = [route.transfer for route in self._trace.routes.values() if route.collective]
        return TaskReport(report, self._trace.overhead, legs)

    def _fill_from_log(self, report: PlacementReport, error: BaseException | None) -> None:
        trace = self._trace
        functions = eager.function_names()
        trace.overhead.add_graph(eager.definition_bytes(functions - self._older_functions))
        trace.overhead.add_request(times=len(self._older_functions - functions))  # to remove them
        omitted: dict[str, str] = {}
        with recording_omissions(omitted):
            report.findings = list(filter(None, [self._failures.finding(error)]))
        try:
            with eager.unwatched():
                self._functions.finish(is_interrupted=isinstance(error, KeyboardInterrupt))
            self._name_variables()
            self._count_steps(report)
            with recording_omissions(omitted):
                report.findings += placement_findings(trace)
        except Exception as failure:  # watching must not change how the user's code ends
            self.callback_failed(failure)
        finally:
            self._functions.sampler.close()
        for finding in report.findings:
            finding._omitted = tuple(omitted.items())
        report.home = trace.home
        report.ops = sorted((op for op in trace.ops.values() if op.count), key=lambda op: op.line or 0)
        report.transfers = [route.transfer for route in trace.routes.values()]
        report.variables = [inventory.describe(v.name, v.task, v.shape, v.dtype) for v in trace.variables.values()]
        if any(transfer.nbytes is None for transfer in report.transfers):
            trace.unseen["Sizes that depend on the data, such as those of strings, are unknown."] = None
        if inventory.cluster_tasks() and self._locator.mentions(r"\b(np|numpy)\.(as)?array\((?![\[(])"):
            trace.unseen["What NumPy fetches by itself, as in `np.asarray(tensor)`, has no name or line."] = None
        report.unseen = list(trace.unseen)

    def _count_steps(self, report: PlacementReport) -> None:
        routes = self._trace.routes.values()
        if step := self._trace.steps.steps(sum((route.by_function for route in routes), Counter[str]())):
            self._trace.step, report.steps = step, step.times
            for route in routes:
                route.transfer.in_steps = route.by_function[step.function]

    def _add_task_reports(self, report: PlacementReport) -> None:
        for result, location, is_cell in self._requests:
            found = observers.observations(result)
            parts = [part for part in found.values() if isinstance(part, TaskReport)]
            task_reports.merge(report, parts, location, is_cell)
            for part in parts:
                self._trace.overhead.add(part.overhead)
            if missing := abbreviate(task for task, part in found.items() if part is None):
                why = "gave no report" if result.done else "was still running. To see it, wait for it in the block"
                report.unseen.append(f"The code on {missing} {why}.")
        report.ops.sort(key=lambda op: op.line or 0)
        report.findings.sort(key=lambda finding: list(Severity).index(finding.severity))

    def _name_variables(self) -> None:
        """Gives variables the user's names. That waits for the end, as a cell names a variable after making it."""
        trace = self._trace
        if not trace.variables:
            return
        for variable in list(trace.variables.values()):
            trace.weight_of(variable)  # which adds it
        is_a_magic = self._entry.f_globals.get("__name__", "").startswith("tfnb.")
        named = named_variables(user_namespace() | ({} if is_a_magic else dict(self._entry.f_locals)))
        for variable in trace.variables.values():
            handle = variable.handle() if variable.handle else None
            if handle is not None:
                variable.name, variable.value = named.get(id(handle), (tensors.name_of(handle), None))
            variable.name = variable.name or "Variable"
        for route in trace.routes.values():
            if route.owner:
                transfer, role = route.transfer, f"{route.collective} of" if route.collective else route.role
                transfer.variable = route.owner.name
                transfer.what = f"{role} {transfer.variable}".strip()
                transfer.layer = _layer_name(trace.weight_of(route.owner))


def _layer_name(weight: TracedVariable) -> str | None:
    layer = weight.maker.layer
    return None if layer is None else weight.name.rpartition("/")[0] or layer.name


@contextlib.contextmanager
def _trace_request(deliver: Callable[[TaskReport], None]) -> Iterator[None]:
    """Traces a request on its task."""
    recorder, failure = PlacementRecorder(sys._getframe(2)), None
    try:
        with recorder.listening():
            yield
    except BaseException as error:
        failure = error
        raise
    finally:
        deliver(recorder.task_report(failure))


def _has_peers() -> bool:
    return bool(inventory.cluster_tasks() or os.environ.get("TF_CONFIG"))


def _home() -> str:
    try:
        return this_task().name
    except Error:
        return NOTEBOOK

"""Listens to TensorFlow while a block runs, and fills a report from what it heard."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from types import FrameType
from typing import Any

from .._client.variable_names import named_variables
from .._engine.this_task import this_task
from .._errors import Error
from .._spec.names import NOTEBOOK
from .._tf import devices, eager, session_runs, tensors
from .._util.namespace import user_namespace
from . import inventory, layers, spreading
from .eager_ops import EagerOps
from .failures import Failures
from .findings import findings_of
from .functions import Functions
from .locations import Locator
from .report import PlacementReport
from .sessions import Sessions
from .tracelog import TraceLog


class Recorder:
    def __init__(self, entry: FrameType) -> None:
        self._entry = entry
        self._ledger = ledger = TraceLog(_home())
        self._locator = locator = Locator(entry)
        ops = EagerOps(ledger, locator)
        self._functions = Functions(ledger, locator, ops)
        self._sessions = Sessions(ledger, locator)
        self._failures = Failures(ledger, locator)
        self.ran, self.converted, self.copied, self.fetched = ops.ran, ops.converted, ops.copied, ops.fetched
        self.called = self._functions.called

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        with (
            eager.watch(self),
            session_runs.watch(self._session_ran, self._failures.graph_failed),
            layers.watch(spreading.targets),
        ):
            yield

    def call_failed(self, error: Exception, function: Any) -> None:
        self._failures.graph_failed(error, function.graph, devices.requested())

    def called_elsewhere(self) -> None:
        self._ledger.unseen["Functions that other threads called meanwhile are not shown."] = None

    def scheduled(self) -> None:
        self._ledger.unseen[
            "Functions that a ClusterCoordinator schedules are not shown: it picks their worker later. To see one, "
            "call it yourself under `tf.device` of a worker."
        ] = None

    def confused(self, error: Exception) -> None:
        self._ledger.unseen[f"Something is missing, because tfnb failed to follow it: {error!r}"] = None

    def _session_ran(self, run: session_runs.Run) -> None:
        try:
            self._sessions.ran(run)
        except Exception as error:  # watching must not change how the user's code ends
            self.confused(error)

    def fill(self, report: PlacementReport, error: BaseException | None) -> None:
        ledger = self._ledger
        self._functions.finish()
        self._name_variables()
        report.home = ledger.home
        report.ops = sorted((op for op in ledger.ops.values() if op.count), key=lambda op: op.line or 0)
        report.transfers = [route.transfer for route in ledger.routes.values()]
        report.findings = [*filter(None, [self._failures.finding(error)]), *findings_of(ledger)]
        report.variables = [inventory.describe(v.name, v.task, v.shape, v.dtype) for v in ledger.variables.values()]
        if any(transfer.nbytes is None for transfer in report.transfers):
            ledger.unseen["Sizes that depend on the data, such as those of strings, are unknown."] = None
        if inventory.cluster_tasks() and self._locator.mentions(r"\b(np|numpy)\.(as)?array\((?![\[(])"):
            ledger.unseen["What NumPy fetches by itself, as in `np.asarray(tensor)`, is not counted."] = None
        report.unseen = list(ledger.unseen)
        report.source = self._locator.source(thing.line for thing in (*report.ops, *report.transfers))
        ends = {end for transfer in report.transfers for end in (transfer.source, transfer.destination)}
        tasks = {ledger.home, *inventory.cluster_tasks(), *ends, *(op.task for op in report.ops)}
        report.tasks = sorted(tasks | {variable.task for variable in report.variables}, key=inventory.task_order)

    def _name_variables(self) -> None:
        """Only now, because a cell names a variable after it has made it."""
        if not self._ledger.variables:
            return
        is_a_magic = self._entry.f_globals.get("__name__", "").startswith("tfnb.")
        named = named_variables(user_namespace() | ({} if is_a_magic else dict(self._entry.f_locals)))
        for variable in self._ledger.variables.values():
            handle = variable.handle() if variable.handle else None
            if handle is not None:
                variable.name = named[id(handle)][0] if id(handle) in named else tensors.name_of(handle)
            variable.name = variable.name or "Variable"
        for route in self._ledger.routes.values():
            if route.variable:
                route.transfer.what = route.variable.name


def _home() -> str:
    try:
        return this_task().name
    except Error:
        return NOTEBOOK

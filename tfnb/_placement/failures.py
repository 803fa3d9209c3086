"""Turns a failed placement into a finding: the ops and lines involved, and the devices that exist."""

import re
import traceback
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from .._spec.names import NOTEBOOK
from .._tf import devices
from .._tf.origins import Origins
from .._util import listing
from .._util.hints import Scope, missing_target_hint
from .entries import Op, PlacementFinding, Reason, Severity, SourceLocation
from .locations import SourceLocator, StackEntry
from .text import device_text, devices_text, location_text
from .tracelog import TraceLog

_FAILED = re.compile(
    r"Cannot assign a device|Could not satisfy (explicit )?device specification|unknown device|Cannot colocate"
    r"|Trying to access resource .* located in device|Cannot place the graph|Failed to place the graph"
    r"|Could not find device for node|Invalid variable reference|does not support EagerFunctionParams"
)
_DEVICE = re.compile(r"(?:/(?:job|replica|task|device):[\w:*]*[\w*])+")
_NODE = re.compile(r"\{\{(?:colocation_)?node ([^}]+)\}\}|(?:operation |[Nn]odes? |and |name=)'?([\w./-]+)")
_AVAILABLE = re.compile(r"available devices (?:are )?\[([^\]]*)\]")
_MOST_NAMED = 4


class FailureExplainer:
    """The maker of the finding for an error that TensorFlow raised because it could not place an op."""

    def __init__(self, trace: TraceLog, locator: SourceLocator) -> None:
        self._trace, self._locator = trace, locator
        self._latest: tuple[BaseException, Any, list[StackEntry], str] | None = None
        self._existing: list[str] = []
        self._may_miss_some = False  # a task's eager runtime knows only its own devices

    def graph_failed(self, error: BaseException, graph: Any, scope: str = "") -> None:
        self._latest = error, graph, self._locator.stack(), scope

    def finding(self, error: BaseException | None) -> PlacementFinding | None:
        if not isinstance(error, tf.errors.OpError | RuntimeError | ValueError) or not _FAILED.search(str(error)):
            return None
        text = str(error)
        # A session may know other devices than eager code does.
        listed = _AVAILABLE.search(text)
        self._existing = _DEVICE.findall(listed[1]) if listed else self._trace.existing_devices()
        self._may_miss_some = not listed and self._trace.home != NOTEBOOK
        stack = [self._locator.describe(frame, line) for frame, line in traceback.walk_tb(error.__traceback__)]
        ops = list(self._graph_ops(text)) if self._latest and self._latest[0] is error else []
        ops = ops or [self._eager_op(text, stack)]
        missing = [op for op in ops if op.reason is Reason.NO_SUCH_DEVICE]
        ops = missing or ops
        existing = devices_text(self._existing)
        involved = listing([self._describe(op) for op in ops], most=_MOST_NAMED)
        if hint := missing_target_hint(error, Scope.NOTEBOOK if self._trace.home == NOTEBOOK else Scope.TASK):
            message, fix = f"Placement failed, because the session can't see the device: {involved}.", hint
        elif missing:
            message = f"Placement failed, because no such device exists: {involved}."
            fix = f"Ask for one of the devices that exist: {existing}."
        elif "EagerFunctionParams" in text:
            message = f"Placement failed: TensorFlow can't call a compiled function eagerly on a task: {involved}."
            fix = f"Call it under `tf.device` from inside a plain `tf.function`. The devices are: {existing}."
        elif re.search("Trying to access resource|Invalid variable reference", text):
            message = f"Placement failed: {involved} needs a variable that is on another device."
            fix = (
                "`jit_compile=True` puts a whole function on one device, as does an op that updates two variables. "
                f"Read the variable outside and pass its value, or make it there. The devices are: {existing}."
            )
        else:
            message = f"Placement failed, because these requests can't all be met: {involved}."
            fix = (
                "An op that updates a variable, or is colocated with another op, must share its device, and the "
                f"device must have a kernel for it. Change or remove one request. The devices are: {existing}."
            )
        blamed = ops[0 if missing else -1]
        return PlacementFinding("placement-failed", Severity.ERROR, message, fix, blamed.site, ops)

    def _graph_ops(self, text: str) -> Iterator[Op]:
        assert self._latest
        _, graph, stack, scope = self._latest
        origins = Origins(graph)
        names = [name for match in _NODE.finditer(text) for name in match.groups() if name]
        named = list(dict.fromkeys(filter(None, (origins.exactly(name.rstrip(".:")) for name in names))))
        unmet = [origin for origin in origins.inside() if self._is_missing(devices.merged(scope, origin.requested))]
        partners = [partner for origin in named for partner in origins.colocated_with(origin)]
        suspects = [origin for origin in unmet if origin.op.type != "Const"] or unmet or partners + named
        for origin in sorted(set(suspects), key=lambda origin: origin.position):
            location = self._locator.locate([*stack, *origins.frames(origin)])
            yield self._op(origin.op.type, origin.name, devices.merged(scope, origin.requested), location)

    def _eager_op(self, text: str, stack: list[StackEntry]) -> Op:
        kind = re.search(r"\[Op:(\w+)\]", text)
        requested = next((device for device in _DEVICE.findall(text) if self._is_missing(device)), "")
        name = kind[1] if kind and not kind[1].startswith("__") else "an op"
        return self._op(name, name, requested, self._locator.locate(stack))

    def _op(self, kind: str, name: str, requested: str, location: SourceLocation) -> Op:
        reason = Reason.NO_SUCH_DEVICE if self._is_missing(requested) else None
        return Op(kind, name, requested, "", "", location, reason)

    def _is_missing(self, requested: str) -> bool:
        return not self._may_miss_some and not any(devices.satisfies(device, requested) for device in self._existing)

    def _describe(self, op: Op) -> str:
        asked = f" asked for {device_text(op.requested, self._trace.home)}" if op.requested else ""
        return f"{op.type} ({location_text(op.site)}){asked}"

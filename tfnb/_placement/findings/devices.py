"""The rules for ops and variables that are not on the device that the code names."""

from collections.abc import Iterator

from ..._tf import devices
from ..._util import group_by, listing, size_text
from ..entries import Op, PlacementFinding, Reason, Severity
from ..new_variables import devices_meant_for
from ..text import device_text, devices_text, names_text
from ..tracelog import TraceLog
from .wording import Weighed, about_variables, task_text

_TOP_WEIGHT = float("inf")  # code that runs elsewhere than it says matters more than any number of bytes
_ONLY_CLARITY = "No traffic by itself. The code then says where it runs."


def _soft_placement(trace: TraceLog) -> Iterator[Weighed]:
    moved = (op for op in trace.ops.values() if op.reason in (Reason.NO_SUCH_DEVICE, Reason.MOVED))
    for ops in group_by(moved, lambda op: (op.requested, op.reason)).values():
        asked, got = _asked_and_got(trace, ops)
        if ops[0].reason is Reason.NO_SUCH_DEVICE:
            why = "There is no such device, and soft placement chose another without a word."
            existing = trace.existing_devices()
            nearby = [device for device in existing if devices.satisfies(device, ops[0].requested.split("/device")[0])]
            fix = (
                f"Ask for a device that exists: {devices_text(nearby or existing)}. "
                "`--strict` on `%%tfdevice` makes this an error."
            )
        else:
            why = "That device has no kernel for it, or it is colocated with an op elsewhere."
            fix = f"Ask for {got}, or change the dtype or the `colocate_with` that rules out {asked}."
        message = f"{_ops_text(ops)} asked for {asked} but ran on {got}. {why}"
        yield _TOP_WEIGHT, _about_ops("soft-placement", Severity.WARNING, message, fix, ops)


def _jit_ignored_device(trace: TraceLog) -> Iterator[Weighed]:
    compiled = (op for op in trace.ops.values() if op.reason is Reason.COMPILED)
    for ops in group_by(compiled, lambda op: op.requested).values():
        asked, got = _asked_and_got(trace, ops)
        message = f"{_ops_text(ops)} asked for {asked} but ran on {got}: `jit_compile=True` ignores devices inside it."
        fix = (
            "Compile each device's part on its own, and call it under `tf.device` from inside a plain `tf.function`. "
            "Or leave out `jit_compile=True`."
        )
        yield _TOP_WEIGHT, _about_ops("jit-ignored-device", Severity.WARNING, message, fix, ops)


def _colocated_with_variable(trace: TraceLog) -> Iterator[Weighed]:
    for ops in group_by(trace.colocated_updates, lambda op: op.requested).values():
        asked, got = _asked_and_got(trace, ops)
        names = names_text([trace.colocated_updates[op].name for op in ops])
        message = (
            f"{_ops_text(ops)} asked for {asked} but ran on {got}: an update runs where its variable is ({names})."
        )
        fix = (
            "That is often what you want. To say so, put the update under `with tf.device(variable.device):`. "
            f"To have it run on {asked}, make the variable there."
        )
        yield 0, _about_ops("colocated-with-variable", Severity.NOTE, message, fix, ops)


def _built_elsewhere(trace: TraceLog) -> Iterator[Weighed]:
    misplaced = []
    for variable in trace.variables.values():
        meant = devices_meant_for(variable.maker.layer)
        if meant and variable.task not in map(trace.task_of, meant):
            misplaced.append((meant, variable))
    for group in group_by(misplaced, lambda pair: (pair[0], pair[1].task)).values():
        meant, variables = group[0][0], [variable for _, variable in group]
        wanted = listing([task_text(trace.task_of(device)) for device in meant])
        message = (
            f"A layer was constructed under {wanted}, but its weights are on {task_text(variables[0].task)}: "
            f"{names_text([variable.name for variable in variables])}. Keras makes them at the first call."
        )
        fix = "Build it in the scope that constructs it: call `layer.build(input_shape)`, or start with `keras.Input`."
        nbytes = sum(variable.nbytes or 0 for variable in variables)
        saving = nbytes, f"{size_text(nbytes)} of memory on {task_text(variables[0].task)}, and no traffic."
        yield about_variables("built-elsewhere", message, fix, saving, variables)


def _about_ops(kind: str, severity: Severity, message: str, fix: str, ops: list[Op]) -> PlacementFinding:
    return PlacementFinding(kind, severity, message, fix, ops[0].site, ops, saving=_ONLY_CLARITY)


def _ops_text(ops: list[Op]) -> str:
    return listing(list(dict.fromkeys(op.type for op in ops)), most=3)


def _asked_and_got(trace: TraceLog, ops: list[Op]) -> tuple[str, str]:
    asked = device_text(ops[0].requested, trace.home)
    names_a_unit = "PU:" in asked
    got = dict.fromkeys(device_text(op.device, trace.home, whole=names_a_unit) for op in ops)
    return asked, listing(list(got))


RULES = (_soft_placement, _jit_ignored_device, _built_elsewhere, _colocated_with_variable)

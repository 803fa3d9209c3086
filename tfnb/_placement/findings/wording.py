"""What the rules share: how they weigh a finding, and how they name tasks, variables and sizes."""

import contextlib
from collections.abc import Iterable

import tensorflow as tf

from ..._spec.names import NOTEBOOK, NOTEBOOK_JOB, split_name
from ..._tf import keras, resources
from ..._util import size_text
from ..._util.namespace import user_namespace
from ..entries import PlacementFinding, Severity
from ..tracelog import Route, TracedVariable, TraceLog

Weighed = tuple[float, PlacementFinding]  # a finding, after the bytes at stake
Saving = tuple[int, str]  # a figure, and the sentence that has it

UNNAMED = "variable"


def about_routes(kind: str, message: str, fix: str, saving: Saving, routes: list[Route]) -> Weighed:
    transfers = [route.transfer for route in routes]
    ops = list(dict.fromkeys(op for route in routes for op in route.users))
    site = transfers[0].site
    return route_bytes(routes), PlacementFinding(
        kind, Severity.WARNING, message, fix, site, ops, transfers, *saving[::-1]
    )


def about_variables(kind: str, message: str, fix: str, saving: Saving, variables: list[TracedVariable]) -> Weighed:
    site = variables[0].location
    return saving[0], PlacementFinding(kind, Severity.WARNING, message, fix, site, [], [], *saving[::-1])


def traffic_saved(trace: TraceLog, nbytes: float, routes: list[Route], of: str = "traffic") -> Saving:
    """With the figure for a step, if those routes are the step's."""
    each = ""
    if trace.step and trace.step.times > 1 and any(route.by_function[trace.step.function] for route in routes):
        share = sum(route.by_function[trace.step.function] for route in routes) / route_bytes(routes)
        each = f", or {size_text(nbytes * share / trace.step.times)} a step"
    return round(nbytes), f"{size_text(nbytes)} of {of}{each}."


def route_bytes(routes: Iterable[Route]) -> int:
    return sum(route.transfer.nbytes or 0 for route in routes)


def route_size_text(routes: list[Route]) -> str:
    return size_text(route_bytes(routes))


def task_text(task: str) -> str:
    return "the notebook" if task == NOTEBOOK else task


def device_string(task: str) -> str:
    job, index = (NOTEBOOK_JOB, 0) if task == NOTEBOOK else split_name(task)
    return f"/job:{job}/task:{index}"


def with_line(task: str) -> str:
    return f'with tf.device("{device_string(task)}"):'


def expression_for(variable: TracedVariable) -> str:
    """Python code for the variable as TensorFlow's ops must get it. They convert a Keras 3 variable by reading it."""
    handle = variable.handle() if variable.handle else None
    root, _, path = variable.name.partition("/")
    holder = None
    with contextlib.suppress(Exception):  # the name is TensorFlow's, or one of a function's own
        holder = eval(root, {"__builtins__": {}}, user_namespace())
    weights = getattr(holder, "weights", ()) if path and keras.is_keras(holder) else ()
    for code, value in [(root, holder), *((f"{root}.weights[{at}]", weight) for at, weight in enumerate(weights))]:
        if handle is not None and any(handle is own for own in resources.handles_in(value)):
            return f"{code}.value" if keras.is_keras(value) and not isinstance(value, tf.Variable) else code
    return UNNAMED

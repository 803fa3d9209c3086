"""TF1 between graphs: ``--tf1`` cells, and what the notebook needs to catch the two classic mistakes."""

import contextlib
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from .._spec.names import NOTEBOOK, task_of
from .._spec.waits import Wait
from .._stacks.collect import waits
from .._tf import sessions
from .._util import listing
from . import control

_POLL = 0.1
_SILENT_WAIT = 5

# By session: the sets of ops whose variables the notebook has been told of.
_checked: weakref.WeakKeyDictionary[Any, set[frozenset[str]]] = weakref.WeakKeyDictionary()


def install() -> None:
    sessions.before_session_runs(_check_run)
    sessions.before_waiting_for_the_chief(_wait_for_the_chief)


@contextlib.contextmanager
def tf1_cell(namespace: dict[str, Any]) -> Iterator[None]:
    """A fresh graph, with ``tf`` standing for ``tf.compat.v1``, whose own ``compat.v1`` works as well."""
    before = namespace.get("tf", tf)
    namespace["tf"] = tf.compat.v1
    try:
        with sessions.v2_behavior_restored(), tf.Graph().as_default():
            yield
    finally:
        namespace["tf"] = before


def _shared_variables(graph: Any) -> list[Any]:
    """The variables that are pinned to one task. Tasks share those by name."""
    variables = graph.get_collection(tf.compat.v1.GraphKeys.GLOBAL_VARIABLES)
    return [variable for variable in variables if task_of(variable.device) != NOTEBOOK]


def _describe(variable: Any) -> dict[str, str]:
    signature = f"{variable.dtype.base_dtype.name} {variable.shape}"
    return {"home": task_of(variable.device), "name": variable.op.name, "signature": signature}


def _check_run(session: Any, wanted: list[Any]) -> None:
    names = frozenset(op.name for op in wanted)
    if not session.sess_str or not control.is_serving() or names in _checked.setdefault(session, set()):
        return
    needed = sessions.needed_by(wanted)
    restores = any(op.type == "RestoreV2" for op in needed)
    uses = [
        _describe(variable) | {"writes": restores or variable.initializer in needed}
        for variable in _shared_variables(session.graph)
        if variable.op in needed
    ]
    if uses:
        control.ask("variables", uses=uses)
    _checked[session].add(names)


@waits(Wait.CHIEF)
def _wait_for_the_chief(graph: Any, uninitialized: Callable[[], list[str]], seconds: float) -> None:
    variables = list(map(_describe, _shared_variables(graph)))
    began, told = time.monotonic(), False
    while control.is_serving() and time.monotonic() - began < seconds:
        # The notebook judges by what it knew before this look, or the chief could finish in between.
        clock = control.ask("clock")
        missing = uninitialized()
        awaited = control.ask("chief", variables=variables, missing=missing, clock=clock)
        if not awaited:
            return
        if not told and time.monotonic() - began > _SILENT_WAIT:
            told = True
            print(f"tfnb: waiting for the chief to initialise {listing(awaited)}")
        time.sleep(_POLL)

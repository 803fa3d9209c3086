"""What the notebook can ask of a task. Each request is an ipyparallel ``apply`` of `serve`."""

from __future__ import annotations

import os
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from types import FrameType
from typing import Any

from IPython import get_ipython

from .._util import cells
from . import control, debugger, metrics, serialize
from .failures import Failure

STARTED = "tfnb_started"  # an iopub message: from here on, SIGINT interrupts the request


@dataclass(frozen=True)
class Request:
    action: str
    text: str = ""  # a cell's body, or the name to pull
    first_line: str | None = None
    label: str = ""
    cwd: str | None = None
    search_path: tuple[str, ...] = ()
    tf1: bool = False
    in_background: bool = False
    collective_round: int | None = None  # set when the workers must first start their collectives afresh

    @property
    def runs_code(self) -> bool:
        return self.action in ("show", "evaluate", "call")

    @property
    def filename(self) -> str:
        return f"<{self.label}>"


@dataclass(frozen=True)
class Reply:
    failure: Failure | None = None
    value_text: str | None = None


Answer = tuple[Reply, serialize.Serialized]

begin_ring_round: Callable[[int], None] | None = None  # set when the task boots
_followed = Request("greet")
# What the notebook put in the namespace. A name that holds anything else is the task's own.
_sent: dict[str, Any] = {}
_last_error: BaseException | None = None


def serve(request: Request, *serialized: Any) -> list[Any]:
    global _last_error
    signal.signal(signal.SIGINT, interrupt_request)  # the last cell may have set another
    debugger.in_background = request.in_background
    try:
        reply, result = _interruptible(request, serialized)
    except BaseException as error:
        reply, result = Reply(failure=Failure.of(error)), ()
        _last_error = error if request.runs_code else _last_error
    debugger.stop_stepping()
    metrics.end_request()
    control.serving(None)
    return [reply, *result]


def interrupt_request(_: int, frame: FrameType | None) -> None:
    """Interrupts only the user's code: a KeyboardInterrupt in the engine itself would lose the reply."""
    if any(caller.f_code is _interruptible.__code__ for caller, _ in traceback.walk_stack(frame)):
        raise KeyboardInterrupt


def _interruptible(request: Request, serialized: serialize.Serialized) -> Answer:
    if request.action == "greet":
        return Reply(), ()
    shell = get_ipython()
    control.serving(shell.kernel.get_parent("shell"))
    control.tell(STARTED, {})
    _follow_notebook(request)
    if request.collective_round and begin_ring_round:
        begin_ring_round(request.collective_round)
    shell.events.trigger("pre_execute")
    try:
        with _mode_of(request, shell.user_ns):
            return _ACTIONS[request.action](shell, request, serialized)
    finally:
        shell.events.trigger("post_execute")  # matplotlib shows its figures here


def _mode_of(request: Request, namespace: dict[str, Any]) -> AbstractContextManager[None]:
    if not request.tf1:
        return nullcontext()
    from .tf1 import tf1_cell  # the notebook imports this module too, and must not wait for TensorFlow

    return tf1_cell(namespace)


def _follow_notebook(request: Request) -> None:
    """Takes over what changed in the notebook, and otherwise leaves a task's own chdir or path alone."""
    global _followed
    if request.cwd and request.cwd != _followed.cwd:
        with suppress(OSError):  # another host may have no such folder
            os.chdir(request.cwd)
    if request.search_path != _followed.search_path:
        known = {*request.search_path, *_followed.search_path}
        sys.path[:] = [*request.search_path, *(entry for entry in sys.path if entry not in known)]
    _followed = request


def _execute(shell: Any, request: Request) -> Any:
    def register(source: str) -> str:
        serialize.remember_source(request.filename, source.splitlines(keepends=True))
        return request.filename

    return cells.execute(shell, request.text, request.first_line, register)


def _show(shell: Any, request: Request, _: serialize.Serialized) -> Answer:
    value = _execute(shell, request)
    if value is None:
        return Reply(), ()
    data, metadata = shell.display_formatter.format(value)
    if data.keys() <= {"text/plain"}:
        return Reply(value_text=data.get("text/plain")), ()
    shell.display_pub.publish(data, metadata)
    return Reply(), ()


def _evaluate(shell: Any, request: Request, _: serialize.Serialized) -> Answer:
    return _answer_with(_execute(shell, request))


def _call(shell: Any, _: Request, serialized: serialize.Serialized) -> Answer:
    return _answer_with(_receive(shell.user_ns, serialized)())


def _push(shell: Any, _: Request, serialized: serialize.Serialized) -> Answer:
    values = _receive(shell.user_ns, serialized)
    shell.user_ns.update(values)
    _sent.update(values)
    return Reply(), ()


def _pull(shell: Any, request: Request, _: serialize.Serialized) -> Answer:
    if request.text not in shell.user_ns:
        return Reply(failure=Failure("NameError", f"name {request.text!r} is not defined")), ()
    return _answer_with(shell.user_ns[request.text])


def _debug(*_: Any) -> Answer:
    assert _last_error  # the notebook knows which tasks have raised
    debugger.post_mortem(_last_error)
    return Reply(), ()


def _answer_with(value: Any) -> Answer:
    try:
        return Reply(), serialize.pack(value)
    except Exception as error:
        failure = Failure(
            "PicklingError",
            f"a {type(value).__name__} can't be copied to the notebook: {error}",
            hint="Send plain data instead, such as numbers, arrays, lists or dicts.",
        )
        return Reply(failure=failure), ()


def _receive(namespace: dict[str, Any], serialized: serialize.Serialized) -> Any:
    """Unpickling a function also sets the globals that it uses. The task's own names win over those."""
    for name in [name for name, value in _sent.items() if namespace.get(name) is not value]:
        del _sent[name]
    own = {name: value for name, value in namespace.items() if name not in _sent}
    try:
        return serialize.unpack(serialized, namespace)
    finally:
        namespace.update(own)
        _sent.update({name: value for name, value in namespace.items() if name not in own})


_ACTIONS: dict[str, Callable[[Any, Request, serialize.Serialized], Answer]] = {
    "show": _show,
    "evaluate": _evaluate,
    "call": _call,
    "push": _push,
    "pull": _pull,
    "debug": _debug,
}

"""What the notebook can ask of a task. Each request is an ipyparallel ``apply`` of `serve`."""

import builtins
import inspect
import keyword
import os
import signal
import sys
import traceback
from contextlib import AbstractContextManager, nullcontext, suppress
from types import FrameType, ModuleType
from typing import Any

from IPython import get_ipython

from .._util import cells
from . import control, debugger, received, serialize, this_task
from .protocol import STARTED, Failure, Reply, Request

Answer = tuple[Reply, serialize.Serialized]

_MOST_NAMES = 500

_followed = Request("greet")
_last_error: BaseException | None = None


def serve(request: Request, *serialized: Any) -> list[Any]:
    global _last_error
    signal.signal(signal.SIGINT, interrupt_request)  # the last cell may have set another
    try:
        reply, result = _interruptible(request, serialized)
    except BaseException as error:
        reply, result = Reply(failure=Failure.of(error)), ()
        _last_error = error if request.runs_code else _last_error
    debugger.stop_stepping()
    this_task.flush_points()
    control.end_request()
    return [reply, *result]


def interrupt_request(_: int, frame: FrameType | None) -> None:
    """The handler of SIGINT. It interrupts only the user's code: in the engine itself, that would lose the reply."""
    if any(caller.f_code is _interruptible.__code__ for caller, _ in traceback.walk_stack(frame)):
        raise KeyboardInterrupt


def _interruptible(request: Request, serialized: serialize.Serialized) -> Answer:
    if request.action == "greet":
        return Reply(), ()
    shell = get_ipython()
    control.begin_request(shell.kernel.get_parent("shell"), request.in_background)
    control.tell(STARTED, {})
    _follow_notebook(request)
    if request.collective_round:
        from .collectives import begin_round  # the notebook imports this module too, and must not wait for TensorFlow

        begin_round(request.collective_round)
    mode: AbstractContextManager[None] = nullcontext()
    if request.tf1:
        from .tf1 import tf1_cell  # likewise

        mode = tf1_cell(shell.user_ns)
    shell.events.trigger("pre_execute")
    try:
        with mode:
            return _perform(shell, request, serialized)
    finally:
        shell.events.trigger("post_execute")  # matplotlib shows its figures here


def _perform(shell: Any, request: Request, serialized: serialize.Serialized) -> Answer:
    namespace = shell.user_ns
    match request.action:
        case "show":
            return _show(shell, _execute(shell, request)), ()
        case "evaluate":
            return _answer_with(_execute(shell, request))
        case "call":
            return _answer_with(received.receive(namespace, serialized)())
        case "pull":
            if request.text not in namespace:
                return Reply(failure=Failure("NameError", f"name {request.text!r} is not defined")), ()
            return _answer_with(namespace[request.text])
        case "push":
            received.receive_push(namespace, serialized)
        case "debug":
            assert _last_error  # the notebook knows which tasks have raised
            debugger.post_mortem(_last_error)
    return Reply(), ()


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


def _show(shell: Any, value: Any) -> Reply:
    """Publishes a cell's last value as rich output, or returns it in the reply if it is only text."""
    if value is None:
        return Reply()
    data, metadata = shell.display_formatter.format(value)
    if data.keys() <= {"text/plain"}:
        return Reply(value_text=data.get("text/plain"))
    shell.display_pub.publish(data, metadata)
    return Reply()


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


def complete_names(owner: str, start: str) -> list[str]:
    """For Tab: the task's names, or the attributes of the dotted name `owner`. Runs no property of the user's."""
    shell = get_ipython()
    if owner:
        first, *attributes = owner.split(".")
        value = shell.user_ns[first]
        for attribute in attributes:
            # TensorFlow's modules load their parts on first use.
            value = (getattr if isinstance(value, ModuleType) else inspect.getattr_static)(value, attribute)
            if isinstance(value, property):
                return []
        found = dir(value)
    else:
        own = sorted(name for name in list(shell.user_ns) if name not in shell.user_ns_hidden or name in ("tf", "task"))
        found = [*own, *([*dir(builtins), *keyword.kwlist] if start else [])]
    return [name for name in found if name.startswith(start) and (start or not name.startswith("_"))][:_MOST_NAMES]

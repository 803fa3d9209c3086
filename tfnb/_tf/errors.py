"""The places where TensorFlow turns a failed eager call into a Python exception."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import core, execute

ErrorCallback = Callable[[Any, list[Any]], None]

# From the conversion up through raise_from_not_ok_status to the generated wrapper of the op.
_FRAMES_TO_THE_OP = 2


def on_op_error(callback: ErrorCallback) -> None:
    """Calls back with each OpError before it is raised, and with the values that the failed call held.

    It also lets a pending KeyboardInterrupt through when a blocked call ends in an error.
    """
    _watch_statuses(callback)
    uses_quick_execute = execute.execute is execute.quick_execute
    execute.quick_execute = _watched(execute.quick_execute, callback)
    execute.execute_with_cancellation = _watched(execute.execute_with_cancellation, callback)
    if uses_quick_execute:
        execute.execute = execute.quick_execute


def append_to_message(error: Any, text: str) -> None:
    error._message = f"{error.message.rstrip()}\n\n{text}"


def is_swallowed_interrupt(error: BaseException) -> bool:
    """Native code builds an error by running its ``__init__``. A pending interrupt fires in there, and
    pybind11 raises this in place of both."""
    return isinstance(error, RuntimeError) and "MISMATCH" in str(error) and "KeyboardInterrupt" in str(error)


def _watched(run: Callable[..., Any], callback: ErrorCallback) -> Callable[..., Any]:
    """Functions, and ops off the fast path, run through here."""

    @functools.wraps(run)
    def watched(op_name: Any, num_outputs: int, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return run(op_name, num_outputs, inputs, *args, **kwargs)
        except tf.errors.OpError as error:
            callback(error, list(inputs))
            raise
        except RuntimeError as error:
            if is_swallowed_interrupt(error):
                raise KeyboardInterrupt from None
            raise

    return watched


def _watch_statuses(callback: ErrorCallback) -> None:
    """The fast path and ``numpy()`` raise a bare status, which Python code then converts."""
    original = core._status_to_exception

    def status_to_exception(status: Any) -> Any:
        error = original(status)
        caller = sys._getframe(1)
        if caller.f_code.co_name != "__str__":
            callback(error, list(_operands(caller)))
        return error

    class NotOkStatus(core._NotOkStatusException):
        __init__ = Exception.__init__  # no Python runs, so no interrupt is swallowed
        message, code, payloads = _Argument(0), _Argument(1), _Argument(2)

    core._status_to_exception = status_to_exception
    pywrap_tfe.TFE_Py_RegisterExceptionClass(NotOkStatus)


def _operands(frame: FrameType | None) -> Iterator[Any]:
    for _ in range(_FRAMES_TO_THE_OP):
        if frame is None or not frame.f_globals.get("__name__", "").startswith("tensorflow."):
            return
        for value in list(frame.f_locals.values()):
            yield from value if type(value) in (list, tuple) else [value]
        frame = frame.f_back


class _Argument:
    """An attribute that reads one of an exception's args, until it is assigned."""

    def __init__(self, index: int) -> None:
        self._index = index

    def __get__(self, error: Any, owner: type | None = None) -> Any:
        return error.args[self._index]

"""Intercepts the calls by which TensorFlow turns a failed eager call into a Python exception."""

import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import core, execute

from .._patches.catalogue import OP_ERRORS

ErrorCallback = Callable[[Any, list[Any]], None]

# From the conversion up through raise_from_not_ok_status to the generated wrapper of the op.
_FRAMES_TO_THE_OP = 2


def on_op_error(callback: ErrorCallback) -> None:
    """Calls back with each OpError before it is raised, and with the values that the failed call held.

    It also lets a pending KeyboardInterrupt through when a blocked call ends in an error.
    """

    # Functions, and ops off the fast path, run through here.
    def run(original: Any, op_name: Any, num_outputs: int, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(op_name, num_outputs, inputs, *args, **kwargs)
        except tf.errors.OpError as error:
            callback(error, list(inputs))
            raise
        except RuntimeError as error:
            if is_swallowed_interrupt(error):
                raise KeyboardInterrupt from None
            raise

    # The fast path and numpy() raise a bare status, which Python code then converts.
    def status_to_exception(original: Any, status: Any) -> Any:
        error = original(status)
        caller = sys._getframe(2)  # past the registry's frame
        if caller.f_code.co_name != "__str__":
            callback(error, list(_operands(caller)))
        return error

    OP_ERRORS.wrap(core, "_status_to_exception", status_to_exception)
    OP_ERRORS.apply(
        "pywrap_tfe.TFE_Py_RegisterExceptionClass()",
        lambda: pywrap_tfe.TFE_Py_RegisterExceptionClass(_NotOkStatus),
        lambda: pywrap_tfe.TFE_Py_RegisterExceptionClass(core._NotOkStatusException),
    )
    uses_quick_execute = execute.execute is execute.quick_execute
    OP_ERRORS.wrap(execute, "quick_execute", run)
    OP_ERRORS.wrap(execute, "execute_with_cancellation", run)
    if uses_quick_execute:
        OP_ERRORS.replace(execute, "execute", execute.quick_execute)


def append_to_message(error: Any, text: str) -> None:
    error._message = f"{error.message.rstrip()}\n\n{text}"


def is_swallowed_interrupt(error: BaseException) -> bool:
    """Whether `error` is the RuntimeError that pybind11 raises in place of a KeyboardInterrupt.

    Native code builds an error by running its ``__init__``. A pending interrupt fires in there, and both are lost.
    """
    return isinstance(error, RuntimeError) and "MISMATCH" in str(error) and "KeyboardInterrupt" in str(error)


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


class _NotOkStatus(core._NotOkStatusException):
    """TensorFlow's exception for a bare status, but built with no Python code, so that no interrupt is swallowed."""

    __init__ = Exception.__init__
    message, code, payloads = _Argument(0), _Argument(1), _Argument(2)

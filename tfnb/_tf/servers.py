"""The calls by which a process's TensorFlow opens a port."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import tensorflow as tf
from tensorflow.python import _pywrap_tfe, pywrap_tfe
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.framework import errors_impl
from tensorflow.python.profiler.internal import _pywrap_profiler

from .._net import sockets


def watch_ports(opened: Callable[[int], None], opening: Callable[[int], AbstractContextManager[None]]) -> None:
    """Calls ``opened(port)`` after a call that opens one and returns at once.

    A strategy's call opens its port and then waits for the other tasks. That one runs under ``opening(port)``,
    and lets other threads run meanwhile.
    """

    def report(owner: Any, name: str, port_of: Callable[..., int]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def call(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            if port := port_of(result, *args):
                opened(port)
            return result

        setattr(owner, name, call)

    def surround(name: str, position: int, function: Callable[..., None]) -> None:
        def call(*args: Any) -> None:
            with opening(_own_port(args[position])):
                function(*args)

        setattr(pywrap_tfe, name, call)

    # tf.distribute.Server serves no request until its start(), which comes after this call.
    report(pywrap_tf_session, "TF_NewServer", lambda server, _: _port_of(pywrap_tf_session.TF_ServerTarget(server)))
    report(_pywrap_profiler, "start_server", lambda _, port: port)
    for kind in (tf.data.experimental.service.DispatchServer, tf.data.experimental.service.WorkerServer):
        for method in ("__init__", "start"):
            report(kind, method, lambda _, server, *__: server._server.bound_port())
    with_retries = "TFE_ContextSetServerDefWithTimeoutAndRetries"
    surround(with_retries, 2, getattr(pywrap_tfe, with_retries))
    surround("TFE_ContextSetServerDef", 2, _without_gil("TFE_ContextSetServerDef"))
    surround("TFE_EnableCollectiveOps", 1, _without_gil("TFE_EnableCollectiveOps"))


def refuse_all_reduce_beside_ps() -> None:
    """With a ps in its TF_CONFIG, MultiWorkerMirroredStrategy's constructor waits for ever, in silence."""
    original = pywrap_tfe.TFE_EnableCollectiveOps

    def enable(context: Any, serialized_server_def: bytes) -> None:
        server = tf.train.ServerDef.FromString(serialized_server_def)
        coordinated = server.default_session_config.experimental.coordination_config.coordinated_job_list
        if coordinated and "ps" in {job.name for job in server.cluster.job} - {job.name for job in coordinated}:
            raise ValueError("MultiWorkerMirroredStrategy would hang, because TF_CONFIG lists a ps.")
        original(context, serialized_server_def)

    pywrap_tfe.TFE_EnableCollectiveOps = enable


def _port_of(address: str) -> int:
    return sockets.split_address(address)[1]


def _own_port(serialized_server_def: bytes) -> int:
    """0 if the definition gives none, for TensorFlow to complain of."""
    server = tf.train.ServerDef.FromString(serialized_server_def)
    addresses = [job.tasks.get(server.task_index, "") for job in server.cluster.job if job.name == server.job_name]
    port = "".join(addresses[:1]).rpartition(":")[2]
    return server.port or (int(port) if port.isdecimal() else 0)


def _without_gil(name: str) -> Callable[..., None]:
    """The C function under TensorFlow's own binding, which holds the GIL for as long as it waits.

    On a build that hides the symbol this is the binding, and the port is confined only once that returns.
    """
    library = ctypes.CDLL(_pywrap_tfe.__file__)  # its symbols include those of the libraries that it links
    if not all(hasattr(library, symbol) for symbol in (name, "TF_NewStatus")):
        return getattr(pywrap_tfe, name)
    library.TF_NewStatus.restype = ctypes.c_void_p
    library.TF_Message.restype = ctypes.c_char_p

    def call(context: Any, *args: Any) -> None:
        *numbers, server_def = args
        status = ctypes.c_void_p(library.TF_NewStatus())
        try:
            library[name](_pointer_in(context), *numbers, server_def, ctypes.c_size_t(len(server_def)), status)
            if code := library.TF_GetCode(status):
                message = library.TF_Message(status).decode(errors="replace")
                raise errors_impl.exception_type_from_error_code(code)(None, None, message)
        finally:
            library.TF_DeleteStatus(status)

    return call


def _pointer_in(capsule: Any) -> ctypes.c_void_p:
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    opener = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return ctypes.c_void_p(opener(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name_of(capsule)))

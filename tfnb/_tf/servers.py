"""The calls by which a process's TensorFlow opens a port, and serves on it."""

import ctypes
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import tensorflow as tf
from tensorflow.python import _pywrap_tfe, pywrap_tfe
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.framework import errors_impl
from tensorflow.python.profiler.internal import _pywrap_profiler

from .._net import sockets
from .._patches.catalogue import ALL_REDUCE_BESIDE_PS, PORTS, SERVER_BINDING, SERVER_JOIN


def watch_ports(opened: Callable[[int], None], opening: Callable[[int], AbstractContextManager[None]]) -> None:
    """Calls ``opened(port)`` after a call that opens one and returns at once.

    A strategy's call opens its port and then waits for the other tasks. That one runs under ``opening(port)``,
    and lets other threads run meanwhile.
    """

    def report(owner: Any, name: str, port_of: Callable[..., int]) -> None:
        def call(original: Any, *args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            if port := port_of(result, *args):
                opened(port)
            return result

        PORTS.wrap(owner, name, call)

    def surround(name: str, position: int, substitute: Callable[..., None] | None = None) -> None:
        def call(original: Any, *args: Any) -> None:
            with opening(_own_port(args[position])):
                (substitute or original)(*args)

        PORTS.wrap(pywrap_tfe, name, call)

    # tf.distribute.Server serves no request until its start(), which comes after this call.
    target_of = pywrap_tf_session.TF_ServerTarget
    report(pywrap_tf_session, "TF_NewServer", lambda server, _: sockets.split_address(target_of(server))[1])
    report(_pywrap_profiler, "start_server", lambda _, port: port)
    for kind in (tf.data.experimental.service.DispatchServer, tf.data.experimental.service.WorkerServer):
        for method in ("__init__", "start"):
            report(kind, method, lambda _, server, *__: server._server.bound_port())
    surround("TFE_ContextSetServerDefWithTimeoutAndRetries", 2)
    surround("TFE_ContextSetServerDef", 2, _without_gil("TFE_ContextSetServerDef"))
    surround("TFE_EnableCollectiveOps", 1, _without_gil("TFE_EnableCollectiveOps"))


def refuse_all_reduce_beside_ps() -> None:
    """Makes MultiWorkerMirroredStrategy() raise if TF_CONFIG lists a ps. It would wait for ever, in silence."""

    def enable(original: Any, context: Any, serialized_server_def: bytes) -> None:
        server = tf.train.ServerDef.FromString(serialized_server_def)
        coordinated = server.default_session_config.experimental.coordination_config.coordinated_job_list
        if coordinated and "ps" in {job.name for job in server.cluster.job} - {job.name for job in coordinated}:
            raise ValueError("MultiWorkerMirroredStrategy would hang, because TF_CONFIG lists a ps.")
        original(context, serialized_server_def)

    ALL_REDUCE_BESIDE_PS.wrap(pywrap_tfe, "TFE_EnableCollectiveOps", enable)


def before_binding(callback: Callable[[], None]) -> None:
    """Calls back when the process's server, or a strategy's, is about to claim its port.

    Call it after `watch_ports`, which replaces two of these calls, and so would skip an earlier wrapper.
    """

    def bind(original: Any, *args: Any) -> Any:
        callback()
        return original(*args)

    SERVER_BINDING.wrap(pywrap_tf_session, "TF_NewServer", bind)
    for name in ("TFE_ContextSetServerDef", "TFE_ContextSetServerDefWithTimeoutAndRetries", "TFE_EnableCollectiveOps"):
        SERVER_BINDING.wrap(pywrap_tfe, name, bind)


def before_join(callback: Callable[[], None]) -> None:
    """Calls back when ``Server.join``, which never returns, is about to run."""

    def join(original: Any, self: Any) -> None:
        callback()
        original(self)

    SERVER_JOIN.wrap(tf.distribute.Server, "join", join)


def _own_port(serialized_server_def: bytes) -> int:
    """The port of the server that is defined; 0 if there is none, which TensorFlow then reports."""
    server = tf.train.ServerDef.FromString(serialized_server_def)
    addresses = [job.tasks.get(server.task_index, "") for job in server.cluster.job if job.name == server.job_name]
    port = "".join(addresses[:1]).rpartition(":")[2]
    return server.port or (int(port) if port.isdecimal() else 0)


def _without_gil(name: str) -> Callable[..., None] | None:
    """The C function under TensorFlow's own binding, which holds the GIL for as long as it waits.

    None on a build that hides the symbol. Then the port is confined only once the binding returns.
    """
    library = ctypes.CDLL(_pywrap_tfe.__file__)  # its symbols include those of the libraries that it links
    if not all(hasattr(library, symbol) for symbol in (name, "TF_NewStatus")):
        return None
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

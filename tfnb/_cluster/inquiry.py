"""What tfnb asks of servers that it did not start, before it attaches to them. No question changes anything."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from concurrent import futures
from functools import partial
from typing import TypeVar

from .._errors import Error
from .._net import sockets
from .._spec import names
from .._util import threads

T = TypeVar("T")

TIMEOUT = 3.0
_MOST_LINES = 8


def require_fit(wanted: Mapping[str, str], listed: Mapping[str, str]) -> None:
    """`listed` also has the tasks that are left out."""
    _require_answers(wanted)
    for name, greeting in _ask_all(wanted, _own_name).items():
        own = greeting.result() if greeting.done() else ""
        if own is None:
            raise Error(f"The server at {wanted[name]}, given for {name}, is not TensorFlow's.", "Check the port.")
        if own and own != name:
            raise Error(
                f"The server at {wanted[name]} is {own}, not {name}.",
                "Connect with the TF_CONFIG that the servers were started with.",
            )
    for name, leads in _ask_all(listed, _coordinates).items():
        if leads.done() and leads.result():
            raise Error(
                f"{name} runs TensorFlow's coordination service, as under MultiWorkerMirroredStrategy. Such a job "
                "takes no client: connecting would crash its workers.",
                "tfnb can connect to tasks that run a tf.distribute.Server, as those of ParameterServerStrategy do.",
            )


def _ask_all(servers: Mapping[str, str], ask: Callable[[str], T]) -> dict[str, futures.Future[T]]:
    answers = {name: threads.in_background("inquiry", partial(ask, address)) for name, address in servers.items()}
    threads.wait_until(lambda: all(answer.done() for answer in answers.values()), TIMEOUT + 1)
    return answers


def _require_answers(servers: Mapping[str, str]) -> None:
    greetings = _ask_all(servers, partial(sockets.greet_grpc, timeout=TIMEOUT))
    silent = {name: trouble for name, greeting in greetings.items() if (trouble := _trouble(greeting))}
    if not silent:
        return
    lines = [f"{name} does not answer at {servers[name]}: {trouble}." for name, trouble in silent.items()]
    if more := len(lines[_MOST_LINES:]):
        lines[_MOST_LINES:] = [f"And {more} more."]
    fix = "Check that each is running, and that this host can reach it."
    if answering := [name for name in servers if name not in silent]:
        fix += f" To connect to the others, add: --only {names.abbreviate(answering)}"
    raise Error("\n".join(lines), fix)


def _trouble(greeting: futures.Future[str]) -> str | None:
    error = greeting.exception() if greeting.done() else TimeoutError()
    if isinstance(error, TimeoutError):
        return f"nothing came back in {TIMEOUT:g} s"
    return str(getattr(error, "strerror", None) or error) if error else None


def _own_name(address: str) -> str | None:
    """Empty if the server did not say; None if it is another program's."""
    status, reply = _call(address, "WorkerService/GetStatus")
    device = re.search(rf"/job:{names.JOB_PATTERN}/replica:0/task:\d+", reply.decode("latin-1"))
    return None if status == "UNIMPLEMENTED" else names.task_of(device[0]) if device else ""


def _coordinates(address: str) -> bool:
    """Any other server says that the service is not enabled."""
    return _call(address, "CoordinationService/TryGetKeyValue")[0] == "NOT_FOUND"


def _call(address: str, method: str) -> tuple[str, bytes]:
    import grpc

    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            return "OK", channel.unary_unary(f"/tensorflow.{method}")(b"", timeout=TIMEOUT)
        except grpc.RpcError as error:
            return error.code().name, b""

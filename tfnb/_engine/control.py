"""The side channel: talk with the notebook while the task's main thread is busy.

It rides on the engine's control and iopub sockets, so it has ipyparallel's authentication and opens no port.
"""

from __future__ import annotations

import contextlib
import queue
import secrets
from collections.abc import Callable
from typing import Any

from .._errors import Error

COMMAND = "tfnb_command"  # from the notebook, on the control socket
QUESTION = "tfnb_question"  # to the notebook, on iopub; the answer is a command

# These run on the engine's control thread, so they must not block.
commands: dict[str, Callable[..., Any]] = {"greet": lambda: None}

_kernel: Any = None
_request: dict[str, Any] | None = None  # the notebook's request that is being served
_answers: dict[str, queue.SimpleQueue[dict[str, Any]]] = {}


def open_on(kernel: Any) -> None:
    global _kernel
    _kernel = kernel
    kernel.control_handlers[COMMAND] = _obey
    commands["answer"] = _take_answer


def serving(request: dict[str, Any] | None) -> None:
    global _request
    _request = request


def tell(kind: str, content: dict[str, Any], buffers: list[bytes] | None = None) -> None:
    """Sends a message that belongs to the running request."""
    _kernel.session.send(_kernel.iopub_socket, kind, content, parent=_request, buffers=buffers)


def ask(topic: str, **details: Any) -> Any:
    """Waits for the notebook's answer. If that is a refusal, raises it as an Error."""
    token, request = secrets.token_hex(8), _request
    answers = _answers[token] = queue.SimpleQueue()
    try:
        if request:
            tell(QUESTION, {"topic": topic, "token": token, "details": details})
        while request and request is _request:
            with contextlib.suppress(queue.Empty):
                answer = answers.get(timeout=0.1)
                if answer["refusal"]:
                    raise Error(answer["refusal"])
                return answer["value"]
    finally:
        del _answers[token]
    raise Error("This needs the notebook's help, but its task cell has ended.", "Do it in the cell, not in a thread.")


def is_serving() -> bool:
    return _request is not None


def _take_answer(token: str, **answer: Any) -> None:
    if waiting := _answers.get(token):
        waiting.put(answer)


def _obey(stream: Any, identities: Any, message: dict[str, Any]) -> None:
    content, buffers = message["content"], []
    try:
        reply = {"value": commands[content["command"]](**content["arguments"])}
    except Exception as error:
        reply = {"error": f"{type(error).__name__}: {error}"}
    if isinstance(reply.get("value"), bytes):
        buffers, reply = [reply["value"]], {}
    _kernel.session.send(stream, f"{COMMAND}_reply", reply, parent=message, ident=identities, buffers=buffers)

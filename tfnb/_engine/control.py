"""The control channel: messages to and from the notebook while the task's main thread is busy.

It uses the engine's control and iopub sockets, so it has ipyparallel's authentication and opens no port.
"""

import contextlib
import functools
import queue
import secrets
import sys
from collections.abc import Callable, Mapping
from typing import Any

from .._errors import Error
from .._util import log
from .protocol import COMMAND, QUESTION

_kernel: Any = None
_request: dict[str, Any] | None = None  # the message of the request that is being served
_in_background = False
_answers: dict[str, queue.SimpleQueue[dict[str, Any]]] = {}


def open_on(kernel: Any, commands: Mapping[str, Callable[..., Any]]) -> None:
    """Serves `commands`. They run on the engine's control thread, so they must not block."""
    global _kernel
    _kernel = kernel
    kernel.control_handlers[COMMAND] = functools.partial(_run, {"greet": lambda: None, "answer": _answer, **commands})


def begin_request(message: dict[str, Any], in_background: bool) -> None:
    global _request, _in_background
    _request, _in_background = message, in_background


def end_request() -> None:
    global _request
    _request = None


def is_serving() -> bool:
    return _request is not None


def is_in_background() -> bool:
    return _in_background


def tell(kind: str, content: dict[str, Any], buffers: list[bytes] | None = None) -> None:
    """Sends a message that belongs to the running request."""
    _kernel.session.send(_kernel.iopub_socket, kind, content, parent=_request, buffers=buffers)


def post(topic: str, **details: Any) -> None:
    """Sends a question that has no token and gets no answer. Outside a request, does nothing."""
    if _request:
        tell(QUESTION, {"topic": topic, "token": "", "details": details})


def notify(text: str, once: bool = False) -> None:
    """Has the notebook show a notice, once however many tasks send it. Outside a request, prints it."""
    if _request:
        post("notice", text=text, once=once)
    else:
        print(f"tfnb: {text}", file=sys.stderr)


def ask(topic: str, **details: Any) -> Any:
    """Waits for the notebook's answer. If that is an error, raises it."""
    token, request = secrets.token_hex(8), _request
    answers = _answers[token] = queue.SimpleQueue()
    try:
        if request:
            tell(QUESTION, {"topic": topic, "token": token, "details": details})
        while request and request is _request:
            with contextlib.suppress(queue.Empty):
                answer = answers.get(timeout=0.1)
                if answer["error"]:
                    raise Error(*answer["error"])
                return answer["value"]
    finally:
        del _answers[token]
    raise Error("This needs the notebook's help, but its task cell has ended.", "Do it in the cell, not in a thread.")


def _answer(token: str, **answer: Any) -> None:
    if waiting := _answers.get(token):
        waiting.put(answer)


def _run(commands: Mapping[str, Callable[..., Any]], stream: Any, identities: Any, message: dict[str, Any]) -> None:
    content = message["content"]
    try:
        reply = {"value": commands[content["command"]](**content["arguments"])}
    except Exception as error:
        log.debug("The command %r raised", content["command"], exc_info=True)
        reply = {"error": f"{type(error).__name__}: {error}"}
    _kernel.session.send(stream, f"{COMMAND}_reply", reply, parent=message, ident=identities)

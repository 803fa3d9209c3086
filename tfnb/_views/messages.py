"""Answers a page's messages at once, even while a cell runs.

A widget's messages queue behind the running cell, which is just when Interrupt, Restart and Stack are needed, and
when a page is reloaded. ipykernel 7 receives them on a thread of its own, so they are read there.
"""

import functools
import hmac
from collections.abc import Callable
from typing import Any

import comm
import ipywidgets
from IPython import get_ipython

from .._patches.catalogue import BUTTONS
from .._util import call_logged

Handler = Callable[[dict[str, Any]], None]

_MARK = "tfnb"  # the key of the content, in a message from one of tfnb's widgets

_handlers: dict[str, Handler] = {}  # by the widget's model id


def connect(widget: Any, handler: Handler) -> None:
    """Sends the widget's messages to `handler`, which must not block."""
    if _read_ahead():
        _handlers[widget.model_id] = handler
    else:
        widget.on_msg(lambda _, content, __: handler(content[_MARK]))


def disconnect(widget: Any) -> None:
    _handlers.pop(widget.model_id, None)


@functools.cache
def _read_ahead() -> bool:
    kernel = get_ipython().kernel
    if not getattr(kernel, "shell_channel_thread", None) or not hasattr(kernel, "shell_channel_thread_main"):
        return False

    async def receive(frames: list[Any]) -> None:
        if not call_logged(_answer, kernel.session, frames):
            await kernel.shell_channel_thread_main(frames)

    stream = kernel.shell_stream
    BUTTONS.apply(
        "Kernel.shell_stream.on_recv()", lambda: stream.io_loop.add_callback(stream.on_recv, receive, copy=False)
    )
    return True


def _answer(session: Any, frames: list[Any]) -> bool:
    """Returns whether the message was tfnb's own. ipykernel must get every other."""
    signature, *signed = session.feed_identities(frames, copy=False)[1][:5]
    if session.unpack(signed[0].bytes)["msg_type"] != "comm_msg":
        return False
    parts = [frame.bytes for frame in signed]
    # Not session.deserialize: it would take the kernel's own reading of the message for a replay.
    if not hmac.compare_digest(signature.bytes, session.sign(parts)):
        return False
    content = session.unpack(parts[3])
    match content:
        case {"comm_id": model_id, "data": {"method": "custom", "content": {"tfnb": dict(message)}}}:
            if handler := _handlers.get(model_id):
                call_logged(handler, message)
            return True
        case {"comm_id": comm_id, "data": {"method": "request_states"}}:
            _send_all_states(comm_id, content)
    return False


def _send_all_states(comm_id: str, content: dict[str, Any]) -> None:
    """Lets ipywidgets answer the request with which a page, once loaded or reconnected, restores every widget."""
    control = comm.create_comm(target_name="jupyter.widget.control", comm_id=comm_id, primary=False)
    version = ipywidgets._version.__control_protocol_version__
    ipywidgets.Widget.handle_control_comm_opened(control, {"metadata": {"version": version}})
    try:
        ipywidgets.Widget._handle_control_comm_msg({"content": content})
    finally:
        control._closed = True  # the page closes it; a comm that is collected while open would too

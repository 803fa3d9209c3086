"""Delivers a widget's button presses at once, even while a cell runs.

A widget's messages queue behind the running cell, which is just when Interrupt, Restart and Stack are needed.
ipykernel 7 receives them on a thread of its own, so they are read there, and then passed on untouched.
"""

import functools
import hmac
from collections.abc import Callable
from typing import Any

from IPython import get_ipython

from .._patches.catalogue import BUTTONS
from .._util import call_logged

Handler = Callable[[dict[str, Any]], None]

_handlers: dict[str, Handler] = {}  # by the widget's model id


def connect(widget: Any, handler: Handler) -> None:
    """Sends the widget's button presses to `handler`, which must not block."""
    if _read_ahead():
        _handlers[widget.model_id] = handler
    else:
        widget.on_msg(lambda _, content, __: handler(content))


def disconnect(widget: Any) -> None:
    _handlers.pop(widget.model_id, None)


@functools.cache
def _read_ahead() -> bool:
    kernel = get_ipython().kernel
    if not getattr(kernel, "shell_channel_thread", None) or not hasattr(kernel, "shell_channel_thread_main"):
        return False

    async def receive(frames: list[Any]) -> None:
        call_logged(_deliver, kernel.session, frames)  # no message may be kept from ipykernel
        await kernel.shell_channel_thread_main(frames)

    stream = kernel.shell_stream
    BUTTONS.apply(
        "Kernel.shell_stream.on_recv()", lambda: stream.io_loop.add_callback(stream.on_recv, receive, copy=False)
    )
    return True


def _deliver(session: Any, frames: list[Any]) -> None:
    signature, *signed = session.feed_identities(frames, copy=False)[1][:5]
    if session.unpack(signed[0].bytes)["msg_type"] != "comm_msg":
        return
    parts = [frame.bytes for frame in signed]
    # Not session.deserialize: it would take the kernel's own reading of the message for a replay.
    if hmac.compare_digest(signature.bytes, session.sign(parts)):
        content = session.unpack(parts[3])
        if (handler := _handlers.get(content["comm_id"])) and content["data"]["method"] == "custom":
            handler(content["data"]["content"])

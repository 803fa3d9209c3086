"""The base of tfnb's widgets."""

import uuid
from typing import Any

import anywidget
import traitlets

from . import messages
from .markup import static_text


def widget_script(name: str) -> str:
    """A widget's script, after the part that all share."""
    return static_text("model.js") + static_text(name)


class Widget(anywidget.AnyWidget):
    """A widget that hears its page at once, and stays connected however slowly the page starts it."""

    own_id = traitlets.Unicode().tag(sync=True)  # anywidget hides it from the script

    def __init__(self, **state: Any) -> None:
        identifier = messages.ID_PREFIX + uuid.uuid4().hex
        super().__init__(model_id=identifier, own_id=identifier, **state)
        messages.connect(self, self._receive)

    def _receive(self, message: dict[str, Any]) -> None:
        if message.get("action") == "catch-up":
            self.catch_up()
        else:
            self.handle(message)

    def handle(self, message: dict[str, Any]) -> None:
        """Acts on a message from a page. It must not block."""

    def catch_up(self) -> None:
        """Sends again what a page may have missed."""

    def discard(self) -> None:
        messages.disconnect(self)
        close(self)


def close(widget: Any) -> None:
    widget.layout.close()
    widget.close()

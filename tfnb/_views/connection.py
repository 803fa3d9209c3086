"""The widget, one a kernel and never displayed, through which a page gets the outputs and the data that it lacks."""

import uuid
import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

from .._util import events, threads
from . import cell_outputs
from .cell_outputs import CellOutputs, Output
from .widget import Widget, widget_script

_MOST_OFFERED = 8

_offered: OrderedDict[str, Callable[[], bytes]] = OrderedDict()
_connection: "_Connection | None" = None
live_widgets: weakref.WeakSet[Widget] = weakref.WeakSet()


class _Connection(Widget):
    """A widget that sends a page the outputs that it has missed, and the data that a saved view asks for."""

    _esm = widget_script("connection.js")

    def __init__(self) -> None:
        self._followed: weakref.WeakSet[CellOutputs] = weakref.WeakSet()
        super().__init__()
        self.unsubscribe = events.subscribe(self._forward)

    def catch_up(self) -> None:
        self.send({"ask_again": True})

    def handle(self, message: dict[str, Any]) -> None:
        if message["action"] == "fetch":
            threads.spawn("view-data", self._send_data, message["key"])
            return
        cells = [cell for cell in list(cell_outputs.kept) if cell.id in message["cells"]]
        for cell in cells:
            if cell.session != message["session"]:
                self._followed.add(cell)
            revisions = {int(position): revision for position, revision in message["cells"][cell.id].items()}
            self._send_outputs(cell, cell.newer_than(revisions))
        for widget in list(live_widgets):
            if widget.comm:
                widget.catch_up()

    def _forward(self, event: events.Event) -> None:
        if isinstance(event, cell_outputs.OutputsChanged) and event.cell in self._followed:
            self._send_outputs(event.cell, event.outputs)

    def _send_outputs(self, cell: CellOutputs, changed: Sequence[Output]) -> None:
        stored = [{"output_type": "display_data", "data": it.data, "metadata": it.marked_metadata} for it in changed]
        self.send({"cell": cell.id, "outputs": stored, "execution_count": cell.execution_count, "error": cell.error})

    def _send_data(self, key: str) -> None:
        make = _offered.get(key)
        self.send({"key": key}, [make()] if make else [])


def connect() -> None:
    """Makes the widget, unless it is there. ipywidgets' ``close_all`` may have closed it."""
    global _connection
    if not (_connection and _connection.comm):
        if _connection:
            _connection.unsubscribe()
        _connection = _Connection()


def offer(make: Callable[[], bytes]) -> str:
    """Lets a saved view fetch data that is too big for the notebook, until later views displace it. Returns its key."""
    connect()
    _offered[key := uuid.uuid4().hex] = make
    while len(_offered) > _MOST_OFFERED:
        _offered.popitem(last=False)
    return key

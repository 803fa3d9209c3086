"""Tasks' figures, widgets and other rich output."""

from collections.abc import Mapping, Sequence
from typing import Any

import ipywidgets
from IPython import get_ipython
from IPython.display import DisplayHandle

from .._cluster.request import Display, Displayed
from .live import replace, show, show_widget
from .markup import Bundle, standalone, task_label

_MOST_LIVE = 20  # a task


def show_displays(task: str, displays: Sequence[Display]) -> None:
    """Shows each item as an output of the cell, which the front end draws as any other."""
    if displays:
        show(_label(task))
    for item in displays:
        _publish(task, item, is_update=False)


def show_displayed(event: Displayed) -> None:
    if event.is_update:
        _publish(event.task, event.display, is_update=True)
    else:
        show_displays(event.task, [event.display])


def _publish(task: str, item: Display, is_update: bool) -> None:
    if item.display_id:
        transient = {"display_id": f"{task} {item.display_id}"}  # tasks may choose the same id
        get_ipython().display_pub.publish(item.data, item.metadata, transient=transient, update=is_update)
    else:
        show(item.data, item.metadata)


def _label(task: str) -> Bundle:
    return {"text/html": standalone(task_label(task)), "text/plain": f"[{task}]"}


class LiveDisplays:
    """The latest rich output of running tasks. It is inside a widget, so that it leaves nothing behind."""

    def __init__(self) -> None:
        self._box: Any = None
        self._handle: DisplayHandle | None = None
        self._areas: dict[tuple[str, int], Any] = {}  # by task and position; the label's is -1
        self._shown: dict[tuple[str, int], Display | None] = {}

    def set(self, displays: Mapping[str, Sequence[Display]]) -> int:
        """Shows these, by task. Returns about how many bytes that sent."""
        wanted: dict[tuple[str, int], Display | None] = {}
        for task, items in displays.items():
            wanted |= {(task, -1): None} if items else {}
            wanted |= {(task, at): items[at] for at in range(len(items))[-_MOST_LIVE:]}
        if wanted == self._shown:
            return 0
        sent = 0
        for key, item in wanted.items():
            if key not in self._shown or self._shown[key] is not item:
                data, metadata = (item.data, item.metadata) if item else (_label(key[0]), {})
                area = self._areas[key] = self._areas.get(key) or ipywidgets.Output()
                area.outputs = ({"output_type": "display_data", "data": data, "metadata": metadata},)
                sent += sum(len(part) for part in data.values() if isinstance(part, str))
        if not self._box:
            self._box = ipywidgets.VBox()
            self._handle = show_widget(self._box, {})
        self._box.children = [self._areas[key] for key in wanted]
        for key in self._shown.keys() - wanted.keys():
            _close(self._areas.pop(key))
        self._shown = wanted
        return sent

    def remove(self) -> None:
        if self._handle:
            replace(self._handle, {})
            for widget in (self._box, *self._areas.values()):
                _close(widget)


def _close(widget: Any) -> None:
    widget.layout.close()
    widget.close()

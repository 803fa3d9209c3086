"""Tasks' figures, widgets and other rich output."""

from collections.abc import Mapping, Sequence
from typing import Any

import ipywidgets

from .._cluster.request import Display, Displayed
from .cell_outputs import Output, show
from .live import WidgetOutputs
from .markup import task_label
from .saved import saved_view
from .widget import close

_MOST_LIVE = 20  # a task


def show_displays(task: str, displays: Sequence[Display]) -> None:
    """Shows each item as an output of the cell, which the front end draws as any other."""
    if displays:
        show(*_label(task), *(_output(task, item) for item in displays))


def show_displayed(event: Displayed) -> None:
    if not event.is_update:
        show_displays(event.task, [event.display])
    elif event.display.display_id:
        _output(event.task, event.display).publish(is_update=True)


def _output(task: str, item: Display) -> Output:
    display_id = item.display_id and f"{task} {item.display_id}"  # tasks may choose the same id
    return Output(item.data, item.metadata or {}, display_id)


def _label(task: str) -> list[Output]:
    return saved_view(task_label(task), f"[{task}]")


class LiveDisplays:
    """The latest rich output of running tasks. It is inside a widget, so that it leaves nothing behind."""

    def __init__(self) -> None:
        self._box: Any = None
        self._place: WidgetOutputs | None = None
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
                data, metadata = (item.data, item.metadata) if item else (_label(key[0])[0].data, {})
                area = self._areas[key] = self._areas.get(key) or ipywidgets.Output()
                area.outputs = ({"output_type": "display_data", "data": data, "metadata": metadata},)
                sent += sum(len(part) for part in data.values() if isinstance(part, str))
        if not self._box:
            self._box = ipywidgets.VBox()
            self._place = WidgetOutputs(self._box, note="")
        self._box.children = [self._areas[key] for key in wanted]
        for key in self._shown.keys() - wanted.keys():
            close(self._areas.pop(key))
        self._shown = wanted
        return sent

    def remove(self) -> None:
        if self._place:
            self._place.replace()
            for widget in (self._box, *self._areas.values()):
                close(widget)

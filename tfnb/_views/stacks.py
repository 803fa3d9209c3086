"""Where tasks are: ``%tfcluster stack``, the Stack buttons, and the hints in silent panes."""

import datetime
from collections.abc import Callable, Collection, Sequence
from html import escape
from typing import Any

from .._inspection import Stacks
from .._launch.tasks import TaskSlot
from .._spec.names import abbreviate
from .._stacks.analyze import HangDetector, StackGroup, StackTarget, group_stacks, position
from .._util import threads
from .cell_outputs import show
from .markup import colour_of, preformatted, task_label
from .saved import saved_view

_POLL = 1.0


def show_stacks(stacks: Stacks) -> None:
    for title, groups in stacks._sections.items():
        html = (f"<b>{escape(title)}</b>" if title else "") + _html(groups)
        show(*saved_view(html, str(Stacks({title: groups})), "panes", "stacks"))


def _html(groups: Sequence[StackGroup], heading: str = "") -> str:
    return f'<div class="tfnb-stacks">{heading}{"".join(map(_group_html, groups))}</div>'


def _group_html(group: StackGroup) -> str:
    rows = []
    for thread, frames in group.threads.items():
        rows += [] if thread == "MainThread" else [f'<div class="tfnb-thread">Thread {escape(thread)}</div>']
        rows += [
            f'<div class="tfnb-note">{escape(position(frame))}</div>'
            + (preformatted(escape(frame["text"])) if frame["is_users"] else "")
            for frame in frames
        ]
    first = group.tasks[0]
    return (
        f'<div class="tfnb-pane" style="--tfnb-task:{colour_of(first)}"><div class="tfnb-head">'
        f"{task_label(first, abbreviate(group.tasks))} <span>{escape(group.state)}</span></div>{''.join(rows)}</div>"
    )


class StackPanel:
    """A live view's Stack button, and what it shows. `repaint` is called when that, or a hint, has changed."""

    def __init__(
        self, targets: Callable[[], Sequence[StackTarget]], repaint: Callable[[], None], slots: Collection[TaskSlot]
    ) -> None:
        self._targets = targets
        self._repaint = repaint
        self._slots = slots
        self._shown: tuple[str, list[object]] = ("", [])  # the HTML, and the processes that it is of
        self.hints: dict[str, str] = {}  # by task
        self._stopping = threads.Flag()

    def watch_for_hangs(self) -> None:
        threads.spawn("hang-detector", self._watch)

    def stop(self) -> None:
        self._stopping.set()

    def _watch(self) -> None:
        detector = HangDetector()
        while not self._stopping.wait(_POLL):
            if (hints := detector.hints(self._targets())) != self.hints:
                self.hints = hints
                self._repaint()

    def _processes(self) -> list[object]:
        """A value that changes when a task restarts or stops."""
        return [(slot.instance, slot.stopped, slot.instance.process.exit) for slot in self._slots]

    def stacks_html(self) -> str:
        html, processes = self._shown
        return html if html and processes == self._processes() else ""

    def button_html(self) -> str:
        button = '<button type="button" data-action="stack" title="Where each task is right now">Stack</button>'
        return f'<span class="tfnb-buttons">{button}</span>'

    def footer_html(self) -> str:
        return f'<div class="tfnb-toolbar">{self.button_html()}</div>{self.stacks_html()}'

    def button_pressed(self, message: dict[str, Any]) -> None:
        if message.get("action") == "stack":
            threads.spawn("button", self._show)
        elif message.get("action") == "hide":
            self._shown = ("", [])
            self._repaint()

    def _show(self) -> None:
        now, processes = datetime.datetime.now().astimezone(), self._processes()
        heading = (
            f'<div>Where the tasks were at <time datetime="{now.isoformat(timespec="seconds")}">{now:%X}</time> '
            '<button type="button" data-action="hide" aria-label="Hide the stacks">Hide</button></div>'
        )
        self._shown = (_html(group_stacks(self._targets()), heading), processes)
        self._repaint()


def hint_html(hint: str | None) -> str:
    return f'<div class="tfnb-note tfnb-hint">{escape(hint)}</div>' if hint else ""

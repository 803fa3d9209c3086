"""Where tasks are: ``%tfcluster stack``, the Stack buttons, and the hints in silent panes."""

from collections.abc import Callable, Sequence
from html import escape
from typing import Any

from .._inspection import Stacks
from .._spec.names import abbreviate
from .._stacks.analyze import HangDetector, StackGroup, StackTarget, group_stacks, position
from .._util import threads
from .live import show
from .markup import colour_of, standalone, task_label

_POLL = 1.0


def show_stacks(stacks: Stacks) -> None:
    for title, groups in stacks._sections.items():
        html = standalone((f"<b>{escape(title)}</b>" if title else "") + _html(groups), "panes", "stacks")
        show({"text/html": html, "text/plain": str(Stacks({title: groups}))})


def _html(groups: Sequence[StackGroup]) -> str:
    return f'<div class="tfnb-stacks">{"".join(map(_group_html, groups))}</div>'


def _group_html(group: StackGroup) -> str:
    rows = []
    for thread, frames in group.threads.items():
        rows += [] if thread == "MainThread" else [f'<div class="tfnb-thread">Thread {escape(thread)}</div>']
        rows += [
            f'<div class="tfnb-note">{escape(position(frame))}</div>'
            + (f"<pre>{escape(frame['text'])}</pre>" if frame["is_users"] else "")
            for frame in frames
        ]
    first = group.tasks[0]
    return (
        f'<div class="tfnb-pane" style="--tfnb-task:{colour_of(first)}"><div class="tfnb-head">'
        f"{task_label(first, abbreviate(group.tasks))} <span>{escape(group.state)}</span></div>{''.join(rows)}</div>"
    )


class StackPanel:
    """A live view's Stack button, and what it shows. `repaint` is called when that, or a hint, has changed."""

    def __init__(self, targets: Callable[[], Sequence[StackTarget]], repaint: Callable[[], None]) -> None:
        self._targets = targets
        self._repaint = repaint
        self.stacks_html = ""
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

    def buttons_html(self) -> str:
        buttons = '<button type="button" data-action="stack" title="Where each task is right now">Stack</button>'
        if self.stacks_html:
            buttons = f'<button type="button" data-action="hide" aria-label="Hide the stacks">Hide</button>{buttons}'
        return f'<span class="tfnb-buttons">{buttons}</span>'

    def footer_html(self) -> str:
        return f'<div class="tfnb-toolbar">{self.buttons_html()}</div>{self.stacks_html}'

    def button_pressed(self, message: dict[str, Any]) -> None:
        if message.get("action") == "stack":
            threads.spawn("button", self._show)
        elif message.get("action") == "hide":
            self.stacks_html = ""
            self._repaint()

    def _show(self) -> None:
        self.stacks_html = _html(group_stacks(self._targets()))
        self._repaint()


def hint_html(hint: str | None) -> str:
    return f'<div class="tfnb-note tfnb-hint">{escape(hint)}</div>' if hint else ""

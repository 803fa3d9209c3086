"""Where tasks are: ``%tfcluster stack``, the Stack buttons, and the hints in silent panes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from html import escape
from typing import Any

from .._spec.names import abbreviate
from .._stacks.analyze import HangDetector, StackGroup, StackTarget, describe, places_of, position
from .._util import threads
from .markup import Bundle, colour_of, standalone, task_label

_LOOK_INTERVAL = 1.0


def stacks_bundle(places: Sequence[StackGroup], title: str) -> Bundle:
    html = standalone((f"<b>{escape(title)}</b>" if title else "") + _html(places), "panes", "stacks")
    return {"text/html": html, "text/plain": f"{title}\n{describe(places)}".lstrip()}


def _html(places: Sequence[StackGroup]) -> str:
    return f'<div class="tfnb-stacks">{"".join(map(_place_html, places))}</div>'


def _place_html(place: StackGroup) -> str:
    rows = []
    for thread, frames in place.threads.items():
        rows += [] if thread == "MainThread" else [f'<div class="tfnb-thread">Thread {escape(thread)}</div>']
        rows += [
            f'<div class="tfnb-note">{escape(position(frame))}</div>'
            + (f"<pre>{escape(frame['text'])}</pre>" if frame["is_users"] else "")
            for frame in frames
        ]
    first = place.tasks[0]
    return (
        f'<div class="tfnb-pane" style="--tfnb-task:{colour_of(first)}"><div class="tfnb-head">'
        f"{task_label(first, abbreviate(place.tasks))} <span>{escape(place.state)}</span></div>{''.join(rows)}</div>"
    )


class StackPanel:
    """A live view's Stack button, and what it shows. `repaint` is called when that, or a hint, has changed."""

    def __init__(self, targets: Callable[[], Sequence[StackTarget]], repaint: Callable[[], None]) -> None:
        self._targets = targets
        self._repaint = repaint
        self._stacks = ""
        self._hints: dict[str, str] = {}
        self._stopping = threads.Flag()

    def watch_for_waits(self) -> None:
        threads.spawn("lookout", self._watch)

    def stop(self) -> None:
        self._stopping.set()

    def _watch(self) -> None:
        waits = HangDetector()
        while not self._stopping.wait(_LOOK_INTERVAL):
            if (hints := waits.hints(self._targets())) != self._hints:
                self._hints = hints
                self._repaint()

    def hint_html(self, task: str) -> str:
        return hint_html(self._hints.get(task))

    def buttons_html(self) -> str:
        buttons = '<button type="button" data-action="stack" title="Where each task is right now">Stack</button>'
        if self._stacks:
            buttons = f'<button type="button" data-action="hide" aria-label="Hide the stacks">Hide</button>{buttons}'
        return f'<span class="tfnb-buttons">{buttons}</span>'

    def stacks_html(self) -> str:
        return self._stacks

    def footer_html(self) -> str:
        return f'<div class="tfnb-toolbar">{self.buttons_html()}</div>{self._stacks}'

    def button_pressed(self, message: dict[str, Any]) -> None:
        if message.get("action") == "stack":
            threads.spawn("button", self._show)
        elif message.get("action") == "hide":
            self._stacks = ""
            self._repaint()

    def _show(self) -> None:
        self._stacks = _html(places_of(self._targets()))
        self._repaint()


def hint_html(hint: str | None) -> str:
    return f'<div class="tfnb-note tfnb-hint">{escape(hint)}</div>' if hint else ""

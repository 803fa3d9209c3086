"""What a start is doing, while it does it."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator
from html import escape

from .._util import events
from .live import LiveHtml, has_widgets


@contextlib.contextmanager
def start_progress() -> Iterator[None]:
    """Shows nothing unless a start really begins, and leaves nothing behind."""
    live: list[LiveHtml] = []
    cell = contextvars.copy_context()

    def report(step: str) -> None:
        html = f'<div class="tfnb-progress" role="status"><progress></progress> {escape(step)}…</div>'
        if not has_widgets():
            print(f"{step}…", flush=True)
        elif live:
            live[0].set(html)
        else:
            live.append(LiveHtml(html))
            live[0].show()

    def listen(event: events.Event) -> None:
        if isinstance(event, events.StartProgressed):
            cell.run(report, event.step)

    unsubscribe = events.subscribe(listen)
    try:
        yield
    finally:
        unsubscribe()
        for widget in live:
            widget.close()

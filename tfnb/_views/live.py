"""A widget that redraws HTML when events say so, as fast as is cheap and no faster."""

from __future__ import annotations

import contextvars
import threading
import time
from collections.abc import Callable
from typing import Any

import anywidget
import traitlets
from IPython import get_ipython
from IPython.display import DisplayHandle, display

from .._util import events, threads
from . import buttons
from .markup import Bundle, minified, static_text, style_sheets

_WIDGET_MIME = "application/vnd.jupyter.widget-view+json"
_SHORTEST_PAUSE = 0.04
_BYTES_A_SECOND = 500_000
_LONGEST_PAUSE = 2.0


def has_widgets() -> bool:
    """False in terminal IPython."""
    return hasattr(get_ipython(), "kernel")


def show(bundle: Bundle, metadata: dict[str, Any] | None = None) -> None:
    display(bundle, raw=True, metadata=metadata)


def show_widget(widget: anywidget.AnyWidget, fallback: Bundle) -> DisplayHandle:
    """`fallback` is what a reader with no widgets sees."""
    view = {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}
    return display({_WIDGET_MIME: view, **fallback}, raw=True, display_id=True)


def show_static_fallback(html: str) -> DisplayHandle:
    """Follows a widget that stays in the notebook, and takes its place if that is opened after the kernel has gone."""
    # Hidden twice over, since each viewer's sanitiser lets other attributes through.
    hidden = f'<div class="tfnb-understudy" hidden="hidden" style="display:none">{html}</div>'
    bundle = {"text/html": f"<style>{minified('understudy')}</style>{hidden}", "text/plain": ""}
    return display(bundle, raw=True, display_id=True)


def replace(handle: DisplayHandle, bundle: Bundle) -> None:
    # Not DisplayHandle.update: it skips an empty bundle.
    get_ipython().display_pub.publish(bundle, {}, transient={"display_id": handle.display_id}, update=True)


class _HtmlWidget(anywidget.AnyWidget):
    _esm = static_text("widget.js")
    _css = "".join(static_text(f"{sheet}.css") for sheet in style_sheets())
    html = traitlets.Unicode().tag(sync=True)
    picture = traitlets.Unicode().tag(sync=True)  # HTML too, but bulky, so sent only when it changes


class Repainter:
    """Calls `paint` on a thread of its own after events. `paint` returns how many bytes it sent."""

    def __init__(self, paint: Callable[[], int], concerns: Callable[[events.Event], bool]) -> None:
        self._paint = paint
        self._stale = threads.Flag()
        self._stopping = threads.Flag()
        self._concerns = concerns
        self._unsubscribe: Callable[[], None] = lambda: None
        # The context tells ipykernel which cell the thread's output belongs to.
        cell = contextvars.copy_context()
        self._thread = threading.Thread(target=cell.run, args=(self._run,), name="tfnb-painter", daemon=True)

    def start(self) -> None:
        self._unsubscribe = events.subscribe(lambda event: self.request() if self._concerns(event) else None)
        self.request()
        self._thread.start()

    def _run(self) -> None:
        while self._stale.wait() and not self._stopping.is_set():
            self._stale.clear()
            began = time.thread_time()
            sent = self._paint()
            pause = max(_SHORTEST_PAUSE, sent / _BYTES_A_SECOND, 4 * (time.thread_time() - began))
            if self._stopping.wait(min(pause, _LONGEST_PAUSE)):
                return

    def request(self) -> None:
        self._stale.set()

    def stop(self) -> None:
        self._unsubscribe()
        self._stopping.set()
        self._stale.set()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()


class LiveHtml:
    def __init__(self, html: str, on_message: Callable[[dict[str, Any]], None] | None = None) -> None:
        self._widget = _HtmlWidget(html=html)
        self._handle: DisplayHandle | None = None
        if on_message:
            buttons.connect(self._widget, on_message)

    def show(self, fallback: Bundle | None = None) -> None:
        """nbval compares `fallback`, so it must not vary."""
        self._handle = show_widget(self._widget, fallback or {})

    def set(self, html: str) -> int:
        if html == self._widget.html:
            return 0
        self._widget.html = html
        return len(html)

    def ignore_buttons(self) -> None:
        buttons.disconnect(self._widget)

    def set_picture(self, html: str) -> None:
        self._widget.picture = html

    def close(self, replacement: Bundle | None = None) -> None:
        """Takes the widget out of the notebook, which could not show it after the kernel is gone."""
        if self._handle:
            replace(self._handle, replacement or {})
        self.ignore_buttons()
        self._widget.layout.close()
        self._widget.close()

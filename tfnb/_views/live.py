"""A widget that redraws HTML when events say so, as fast as is cheap and no faster."""

import contextlib
import contextvars
import threading
import time
from collections.abc import Callable, Iterator
from html import escape
from typing import Any

import anywidget
import traitlets
from IPython import get_ipython
from IPython.display import DisplayHandle, display

from .._util import call_logged, events, threads
from . import buttons
from .markup import Bundle, all_styles, minified, static_text

_WIDGET_MIME = "application/vnd.jupyter.widget-view+json"
_SHORTEST_PAUSE = 0.04
_BYTES_A_SECOND = 500_000
_LONGEST_PAUSE = 2.0


def has_widgets() -> bool:
    """Whether there is a kernel; terminal IPython has none."""
    return hasattr(get_ipython(), "kernel")


def show(bundle: Bundle, metadata: dict[str, Any] | None = None) -> None:
    display(bundle, raw=True, metadata=metadata)


def show_widget(widget: Any, fallback: Bundle) -> DisplayHandle:
    """Displays the widget. `fallback` is what a reader with no widgets sees."""
    view = {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}
    return display({_WIDGET_MIME: view, **fallback}, raw=True, display_id=True)


def show_static_fallback(html: str) -> DisplayHandle:
    """Displays hidden HTML after a widget, which shows in its place if the notebook is opened without its kernel."""
    # Hidden twice over, since each viewer's sanitiser lets other attributes through. The class keeps the name
    # that saved notebooks have, because nbval compares this HTML with theirs.
    hidden = f'<div class="tfnb-understudy" hidden="hidden" style="display:none">{html}</div>'
    bundle = {"text/html": f"<style>{minified('fallback')}</style>{hidden}", "text/plain": ""}
    return display(bundle, raw=True, display_id=True)


def replace(handle: DisplayHandle, bundle: Bundle) -> None:
    # Not DisplayHandle.update: it skips an empty bundle.
    get_ipython().display_pub.publish(bundle, {}, transient={"display_id": handle.display_id}, update=True)


class Repainter:
    """A thread that calls `paint` after the relevant events. `paint` returns how many bytes it sent."""

    def __init__(self, paint: Callable[[], int], is_relevant: Callable[[events.Event], bool]) -> None:
        self._paint = paint
        self._stale = threads.Flag()
        self._stopping = threads.Flag()
        self._is_relevant = is_relevant
        self._unsubscribe: Callable[[], object] = lambda: None
        # The context tells ipykernel which cell the thread's output belongs to.
        cell = contextvars.copy_context()
        self._thread = threading.Thread(target=cell.run, args=(self._run,), name="tfnb-painter", daemon=True)

    def start(self) -> None:
        self._unsubscribe = events.subscribe(lambda event: self.request() if self._is_relevant(event) else None)
        self.request()
        self._thread.start()

    def _run(self) -> None:
        while self._stale.wait() and not self._stopping.is_set():
            self._stale.clear()
            began = time.thread_time()
            sent = call_logged(self._paint) or 0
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


class LiveHtml(anywidget.AnyWidget):
    """A widget whose HTML can be changed while the kernel runs. Its button presses go to `on_button`."""

    _esm = static_text("widget.js")
    _css = all_styles()
    html = traitlets.Unicode().tag(sync=True)
    picture = traitlets.Unicode().tag(sync=True)  # HTML too, but bulky, so sent only when it changes

    def __init__(self, html: str, on_button: buttons.Handler | None = None) -> None:
        super().__init__(html=html)
        self._handle: DisplayHandle | None = None
        if on_button:
            buttons.connect(self, on_button)

    def show(self, fallback: Bundle | None = None) -> None:
        """Displays it. nbval compares `fallback`, so that must not vary."""
        self._handle = show_widget(self, fallback or {})

    def set(self, html: str) -> int:
        """Changes the HTML. Returns how many bytes that sent."""
        if html == self.html:
            return 0
        self.html = html
        return len(html)

    def remove(self, replacement: Bundle | None = None) -> None:
        """Takes the widget out of the notebook, which could not show it after the kernel is gone."""
        if self._handle:
            replace(self._handle, replacement or {})
        buttons.disconnect(self)
        self.layout.close()
        self.close()


@contextlib.contextmanager
def progress(in_terminal: bool = True) -> Iterator[None]:
    """Shows each step that the block publishes, and leaves nothing behind in a notebook."""
    live: list[LiveHtml] = []
    cell = contextvars.copy_context()

    def report(step: str) -> None:
        html = f'<div class="tfnb-progress" role="status"><progress></progress> {escape(step)}…</div>'
        if live:
            live[0].set(html)
        elif has_widgets():
            live.append(LiveHtml(html))
            live[0].show()
        elif in_terminal:
            print(f"{step}…", flush=True)

    def listen(event: events.Event) -> None:
        if isinstance(event, events.Progressed):
            cell.run(report, event.step)

    try:
        with events.subscribed(listen):
            yield
    finally:
        for widget in live:
            widget.remove()

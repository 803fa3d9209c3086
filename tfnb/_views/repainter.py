"""Redraws a view when events say so, as fast as is cheap and no faster."""

import contextvars
import threading
import time
from collections.abc import Callable

from .._util import call_logged, events, threads

_SHORTEST_PAUSE = 0.04
_BYTES_A_SECOND = 500_000
_LONGEST_PAUSE = 2.0


class Repainter:
    """A thread that calls `paint` after the relevant events. `paint` returns how many bytes it sent."""

    def __init__(self, paint: Callable[[], int], is_relevant: Callable[[events.Event], bool]) -> None:
        self._paint = paint
        self._stale = threads.Flag()
        self._stopping = threads.Flag()
        self._is_relevant = is_relevant
        self._longest_wait = threading.TIMEOUT_MAX
        self._unsubscribe: Callable[[], object] = lambda: None
        # The context tells ipykernel which cell the thread's output belongs to.
        cell = contextvars.copy_context()
        self._thread = threading.Thread(target=cell.run, args=(self._run,), name="tfnb-painter", daemon=True)

    def start(self) -> None:
        self._unsubscribe = events.subscribe(lambda event: self.request() if self._is_relevant(event) else None)
        self.request()
        self._thread.start()

    def _run(self) -> None:
        while True:
            self._stale.wait(self._longest_wait)
            if self._stopping.is_set():
                return
            self._stale.clear()
            self._longest_wait = threading.TIMEOUT_MAX
            began = time.thread_time()
            sent = call_logged(self._paint) or 0
            pause = max(_SHORTEST_PAUSE, sent / _BYTES_A_SECOND, 4 * (time.thread_time() - began))
            if self._stopping.wait(min(pause, _LONGEST_PAUSE)):
                return

    def request(self) -> None:
        self._stale.set()

    def repeat_within(self, seconds: float) -> None:
        """Has the next paint come by then, even with no event. It is for `paint` to call."""
        self._longest_wait = min(self._longest_wait, seconds)

    def stop(self) -> None:
        self._unsubscribe()
        self._stopping.set()
        self._stale.set()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()

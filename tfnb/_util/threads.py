"""Background work, and waits that Jupyter's Interrupt can break."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable
from concurrent import futures
from typing import Any, TypeVar

T = TypeVar("T")


class Flag:
    """An Event for one waiter. A KeyboardInterrupt inside threading.Event can leave its lock held for ever, and
    whoever sets it next then hangs; this holds no lock while Python code runs."""

    def __init__(self) -> None:
        self._is_set = False
        self._bell = threading.Lock()

    def is_set(self) -> bool:
        return self._is_set

    def set(self) -> None:
        self._is_set = True
        with contextlib.suppress(RuntimeError):  # it has rung already
            self._bell.release()

    def clear(self) -> None:
        self._is_set = False

    def wait(self, timeout: float = threading.TIMEOUT_MAX) -> bool:
        deadline = time.monotonic() + timeout
        while not self._is_set and (left := deadline - time.monotonic()) > 0:
            self._bell.acquire(timeout=min(left, timeout))
        return self._is_set


def spawn(name: str, target: Callable[..., object], *args: Any) -> threading.Thread:
    thread = threading.Thread(target=target, args=args, name=f"tfnb-{name}", daemon=True)
    thread.start()
    return thread


def in_background(name: str, work: Callable[[], T]) -> futures.Future[T]:
    """Runs `work` on a thread of its own, where a KeyboardInterrupt can't leave it half done."""
    future: futures.Future[T] = futures.Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    spawn(name, run)
    return future


def result_of(future: futures.Future[T]) -> T:
    # A signal that the kernel delivers to another thread wakes no lock, hence the short waits.
    while not futures.wait([future], 0.1).done:
        pass
    return future.result()


def wait_until(condition: Callable[[], object], timeout: float, interval: float = 0.005) -> bool:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(interval)
    return True

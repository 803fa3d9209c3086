"""Background work, and waits that Jupyter's Interrupt can break."""

import contextlib
import functools
import queue
import threading
import time
from collections.abc import Callable
from concurrent import futures
from typing import Any, TypeVar

from .._errors import Error
from . import interrupts
from .logger import call_logged, log

T = TypeVar("T")


class Flag:
    """An event for one waiter, which a KeyboardInterrupt can't spoil.

    An interrupt inside threading.Event can leave its lock held for ever, and whoever sets it next then hangs.
    This holds no lock while Python code runs.
    """

    def __init__(self) -> None:
        self._is_set = False
        self._wake_up = threading.Lock()

    def is_set(self) -> bool:
        return self._is_set

    def set(self) -> None:
        self._is_set = True
        with contextlib.suppress(RuntimeError):  # it is released already
            self._wake_up.release()

    def clear(self) -> None:
        self._is_set = False

    def wait(self, timeout: float = threading.TIMEOUT_MAX) -> bool:
        deadline = time.monotonic() + timeout
        while not self._is_set and (left := deadline - time.monotonic()) > 0:
            with interrupts.Allowed():
                self._wake_up.acquire(timeout=min(left, timeout))
        return self._is_set


def spawn(name: str, target: Callable[..., object], *args: Any) -> threading.Thread:
    """Starts a daemon thread, and logs any exception that ends it."""
    thread = threading.Thread(target=call_logged, args=(target, *args), name=f"tfnb-{name}", daemon=True)
    thread.start()
    return thread


def in_background(name: str, work: Callable[[], T]) -> futures.Future[T]:
    """Runs `work` on a thread of its own, where a KeyboardInterrupt can't leave it half done."""
    future: futures.Future[T] = futures.Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            log.debug("The background work %r raised", name, exc_info=True)
            future.set_exception(error)

    spawn(name, run)
    return future


def result_of(future: futures.Future[T]) -> T:
    """Waits for the result. An interrupt ends only the wait; an exception that comes later is then logged."""
    done = Flag()
    future.add_done_callback(lambda _: done.set())
    try:
        # A signal that the kernel delivers to another thread wakes no lock, hence the short waits.
        while not done.wait(0.1):
            pass
    except KeyboardInterrupt:
        future.add_done_callback(_log_unexpected)
        raise
    return future.result()


def _log_unexpected(future: futures.Future[Any]) -> None:
    if (error := future.exception()) and not isinstance(error, Error):
        log.error("tfnb failed in work that went on after an interrupt", exc_info=error)


def uninterrupted(name: str, work: Callable[..., T], *args: Any) -> T:
    """Runs `work` to its end, even if an interrupt ends the wait for it."""
    return result_of(in_background(name, lambda: work(*args)))


def wait_until(condition: Callable[[], object], timeout: float, interval: float = 0.005) -> bool:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            return False
        with interrupts.Allowed():
            time.sleep(interval)
    return True


class SerialQueue:
    """A thread that makes calls in the order given. `submit` never blocks, and an interrupt can't spoil it."""

    def __init__(self, name: str) -> None:
        self._calls: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._thread = spawn(name, self._run)

    def submit(self, function: Callable[..., object], /, *args: Any, **kwargs: Any) -> None:
        self._calls.put(functools.partial(function, *args, **kwargs))

    def __len__(self) -> int:
        return self._calls.qsize()

    def close(self) -> threading.Thread:
        """Returns the thread, which ends after the calls so far."""
        self._calls.put(None)
        return self._thread

    def _run(self) -> None:
        for call in iter(self._calls.get, None):
            call_logged(call)

"""The kernel's side of the watchdog. There is one a process; it runs while there is something to watch."""

import contextlib
import dataclasses
import os
import signal
import threading
import time
from collections.abc import Iterator

import psutil

from .._util import events, threads
from .._util.child import Child, Message
from . import main
from .main import ANSWER, WatchedProcess, WatchList, start_time

_SHORTEST_NORMAL_RUN = 1.0  # one that fails sooner is not started again
_DRAIN_TIMEOUT = 5.0


class InterruptBlocked(events.Event):
    """An interrupt that has had no effect, because the main thread waits for a task."""


@dataclasses.dataclass(frozen=True)
class KilledByWatchdog(events.Event):
    """The watchdog's report of a task that it is about to kill, as its last way to free the kernel."""

    task: str


class Watchdog:
    """The handle on the watchdog process, and the list of what that looks after."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._list = WatchList()
        self._child: Child | None = None
        self._wake_up_read, self._wake_up_write = os.pipe()
        os.set_blocking(self._wake_up_write, False)

    @contextlib.contextmanager
    def editing(self) -> Iterator[WatchList]:
        """Gives the list to change, and then sends it."""
        with self._lock:
            yield self._list
            self._send_list()

    def watch(self, process: psutil.Process, task: str | None = None, address: str | None = None) -> None:
        with contextlib.suppress(psutil.NoSuchProcess), self.editing() as listed:
            listed.processes[process.pid] = WatchedProcess(process.pid, start_time(process), task, address)

    def unwatch(self, pid: int) -> None:
        with self.editing() as listed:
            listed.agent_proxies = [other for other in listed.agent_proxies if other != pid]
            listed.processes.pop(pid, None)

    def resume_later(self, pid: int, seconds: float | None) -> None:
        """Ends the task's pause after `seconds`; None calls that off."""
        with self.editing() as listed:
            if watched := listed.processes.get(pid):
                due = None if seconds is None else time.monotonic() + seconds
                listed.processes[pid] = dataclasses.replace(watched, resume_at=due)

    def watch_interrupts(self) -> None:
        """Lets the watchdog see this process's SIGINT. Only the main thread can arrange that."""
        if threading.current_thread() is not threading.main_thread():
            return
        other = signal.set_wakeup_fd(self._wake_up_write, warn_on_full_buffer=False)
        if other not in (-1, self._wake_up_write):
            signal.set_wakeup_fd(other)  # an event loop needs it
        signal.signal(signal.SIGURG, self._answer)

    def drain(self) -> None:
        """Returns once the watchdog's messages so far are handled. It reports a kill before it kills."""
        if child := self._child:
            threads.wait_until(child.is_drained, _DRAIN_TIMEOUT)

    def _answer(self, *_: object) -> None:
        with contextlib.suppress(OSError):
            os.write(self._wake_up_write, ANSWER)

    def _send_list(self) -> None:
        if self._list != WatchList():
            (self._child or self._launch()).send(**dataclasses.asdict(self._list))
        elif child := self._child:
            self._child = None
            child.kill()

    def _launch(self) -> Child:
        child = self._child = Child(main.__name__, self._wake_up_read, cwd="/", pass_fds=[self._wake_up_read])
        started = time.monotonic()
        child.listen(_publish, lambda code: self._replace(child, code, time.monotonic() - started))
        return child

    def _replace(self, child: Child, code: int, seconds: float) -> None:
        if code > 0:
            child.log_crash()
        with self._lock:
            if self._child is not child:
                return
            self._child = None
            if code < 0 or seconds > _SHORTEST_NORMAL_RUN:
                self._send_list()
                return
        events.notify(
            f"The watchdog process could not start (exit code {code}), so Interrupt will "
            "not free a blocked op. Check that this works in a terminal: python -c 'import psutil, tfnb'"
        )


def _publish(message: Message) -> None:
    if "resumed" in message:
        notify_resumed(message["resumed"])
    else:
        events.publish(KilledByWatchdog(message["killed"]) if "killed" in message else InterruptBlocked())


def notify_resumed(task: str) -> None:
    events.notify(f"{task} was paused, and was resumed so that the interrupt could take effect.")


watchdog = Watchdog()

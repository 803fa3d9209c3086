"""The guardian's main loop. Its arguments are the kernel's process id and the wake-up pipe."""

from __future__ import annotations

import contextlib
import os
import select
import shutil
import signal
import subprocess
import sys
import time

import psutil

from .._util import processes, threads
from .interrupts import InterruptHandler
from .watchlist import WatchList


def main() -> None:
    kernel, wake_up = map(int, sys.argv[1:])
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Watchdog(kernel, wake_up).run()


class Watchdog:
    def __init__(self, kernel: int, wake_up: int) -> None:
        self._kernel = kernel
        self._orders = processes.LineReader(0)
        self._watch_list = WatchList()
        self._ended_pauses: dict[int, float] = {}
        threads.spawn("rescuer", InterruptHandler(kernel, wake_up, lambda: self._watch_list, _tell_kernel).run)

    def run(self) -> None:
        # The pipe alone would not do: a child that the user forked holds it open after the kernel is gone.
        while os.getppid() == self._kernel and not self._orders.ended:
            self._take_orders(timeout=0.1)
            self._end_pauses()
        while not self._orders.ended and self._take_orders(timeout=0):
            pass
        self._wind_up()

    def _take_orders(self, timeout: float) -> bool:
        if not select.select([self._orders], [], [], timeout)[0]:
            return False
        for watch_list in self._orders.read():
            self._watch_list = WatchList.from_json(watch_list)
        return True

    def _end_pauses(self) -> None:
        # A timer in the kernel could not do this: a call to a paused task may block holding the GIL.
        for watched in self._watch_list.tasks:
            due = watched.resume_at
            if due and due <= time.monotonic() and self._ended_pauses.get(watched.pid) != due:
                self._ended_pauses[watched.pid] = due
                if watched.process():
                    processes.signal_group(watched.pid, signal.SIGCONT)

    def _wind_up(self) -> None:
        roots: list[psutil.Process] = list(filter(None, (w.process() for w in self._watch_list.processes.values())))
        killed = processes.kill_trees(roots)
        threads.wait_until(lambda: not any(map(processes.is_alive, killed)), timeout=5)
        for directory in self._watch_list.directories:
            shutil.rmtree(directory, ignore_errors=True)
        for command in self._watch_list.farewells:
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, timeout=60)


def _tell_kernel(kind: str, task: str | None) -> None:
    with contextlib.suppress(OSError):
        os.write(1, processes.encode_line({"kind": kind, "task": task}))

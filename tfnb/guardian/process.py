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

from .. import processes, threads
from .rescue import Rescuer
from .wards import Estate


def main() -> None:
    kernel, wake_up = map(int, sys.argv[1:])
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Guardian(kernel, wake_up).run()


class Guardian:
    def __init__(self, kernel: int, wake_up: int) -> None:
        self._kernel = kernel
        self._orders = processes.LineReader(0)
        self._estate = Estate()
        self._ended_pauses: dict[int, float] = {}
        threads.spawn("rescuer", Rescuer(kernel, wake_up, lambda: self._estate, _tell_kernel).run)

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
        for estate in self._orders.read():
            self._estate = Estate.from_json(estate)
        return True

    def _end_pauses(self) -> None:
        # A timer in the kernel could not do this: a call to a paused task may block holding the GIL.
        for ward in self._estate.tasks:
            due = ward.resume_at
            if due and due <= time.monotonic() and self._ended_pauses.get(ward.pid) != due:
                self._ended_pauses[ward.pid] = due
                if ward.process():
                    processes.signal_group(ward.pid, signal.SIGCONT)

    def _wind_up(self) -> None:
        roots: list[psutil.Process] = list(filter(None, (w.process() for w in self._estate.wards.values())))
        doomed = processes.kill_trees(roots)
        threads.wait_until(lambda: not any(map(processes.is_alive, doomed)), timeout=5)
        for directory in self._estate.directories:
            shutil.rmtree(directory, ignore_errors=True)
        for command in self._estate.farewells:
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, timeout=60)


def _tell_kernel(kind: str, task: str | None) -> None:
    with contextlib.suppress(OSError):
        os.write(1, processes.encode_line({"kind": kind, "task": task}))

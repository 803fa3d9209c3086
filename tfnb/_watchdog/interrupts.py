"""Frees a kernel that was interrupted while it waits for a task in native code.

SIGINT frees no remote op, and some calls wait holding the GIL, so no thread of the kernel can be relied on.
Python's C-level handler still writes the signal's number to the wake-up pipe, which this process reads.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import psutil

from .._net import sockets
from .._util import processes
from .watchlist import ANSWER, THAW, WatchList

_FIRST_TIMEOUT = 0.15
_TIMEOUT = 0.3
_ROUNDS_OF_CUTS = 4
_PROBE_TIMEOUT = 1.5


class InterruptHandler:
    def __init__(
        self,
        kernel: int,
        wake_up: int,
        watch_list: Callable[[], WatchList],
        tell_kernel: Callable[[str, str | None], None],
    ) -> None:
        self._kernel = kernel
        self._wake_up = wake_up
        self._watch_list = watch_list
        self._tell_kernel = tell_kernel

    def run(self) -> None:
        while signals := os.read(self._wake_up, 4096):
            if signal.SIGINT in signals and (self._watch_list().tasks or self._watch_list().distant_tasks):
                with contextlib.suppress(psutil.Error, ProcessLookupError):
                    self._rescue()

    def _rescue(self) -> None:
        """Tries each remedy in order of what it costs the user, until the kernel answers."""
        if self._kernel_answers(_FIRST_TIMEOUT):
            return
        for attempt in range(_ROUNDS_OF_CUTS):
            if attempt:
                self._resume_frozen_tasks()
            self._tell_kernel("cut", None)
            if self._kernel_answers(_TIMEOUT):
                return
        if self._kill_unresponsive_tasks() and not self._kernel_answers(_TIMEOUT):
            self._tell_kernel("cut", None)

    def _kernel_answers(self, timeout: float) -> bool:
        # SIGURG is ignored by default, so it is harmless if the kernel's handler is gone.
        os.kill(self._kernel, signal.SIGURG)
        deadline = time.monotonic() + timeout
        while select.select([self._wake_up], [], [], max(0, deadline - time.monotonic()))[0]:
            received = os.read(self._wake_up, 4096)
            if not received or ANSWER in received:
                return True
        return False

    def _resume_frozen_tasks(self) -> None:
        watch_list = self._watch_list()
        for pid in watch_list.liaisons:
            if liaison := watch_list.processes[pid].process():
                liaison.send_signal(THAW)
        for watched in watch_list.tasks:
            if (process := watched.process()) and processes.is_frozen(process):
                self._tell_kernel("resumed", watched.task)
                processes.signal_group(watched.pid, signal.SIGCONT)

    def _kill_unresponsive_tasks(self) -> bool:
        """The last resort, for a task that a debugger or the cgroup freezer holds."""
        tasks = [(task, process) for task in self._watch_list().tasks if (process := task.process())]
        measured = [psutil.Process(self._kernel), *(process for _, process in tasks)]
        before = [_cpu_seconds(process) for process in measured]
        with ThreadPoolExecutor(len(measured)) as pool:
            answered = list(pool.map(_server_answers, [task.address for task, _ in tasks]))
        kernel_used, *used = [_cpu_seconds(p) - start for p, start in zip(measured, before, strict=True)]
        # A kernel that computes is not waiting for anyone, and a task that computes is only slow.
        stuck = [pair for pair, ok, cpu in zip(tasks, answered, used, strict=True) if not ok and not cpu]
        if not stuck or kernel_used > _PROBE_TIMEOUT / 5 or self._kernel_answers(0.05):
            return False
        for task, _ in stuck:
            self._tell_kernel("killed", task.task)
        processes.kill_trees(process for _, process in stuck)
        return True


def _cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


def _server_answers(address: str | None) -> bool:
    try:
        sockets.greet_grpc(address or "", _PROBE_TIMEOUT)
    except TimeoutError:
        return False
    except OSError:
        pass  # a closed port keeps nobody waiting
    return True

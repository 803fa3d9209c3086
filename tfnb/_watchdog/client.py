"""The kernel's side of the guardian. There is one a process; it runs while there is something to guard."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import wait as await_readable

import psutil

from .._util import events, processes, threads
from .watchlist import ANSWER, WatchedProcess, WatchList, age_mark

_SHORTEST_SANE_LIFE = 1.0
_MESSAGE_TIMEOUT = 5.0


class Watchdog:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._watch_list = WatchList()
        self._process: subprocess.Popen[bytes] | None = None
        self._wake_up_read, self._wake_up_write = os.pipe()
        os.set_blocking(self._wake_up_write, False)
        # By kind of message: "cut" asks the kernel to break its connections; "resumed" and "killed" say what
        # the guardian did to a task to free the kernel.
        self.handlers: dict[str, Callable[[str], None]] = {}
        self._is_handling = False

    def guard(self, process: psutil.Process, task: str | None = None, address: str | None = None) -> None:
        with self._lock, contextlib.suppress(psutil.NoSuchProcess):
            self._watch_list.processes[process.pid] = WatchedProcess(process.pid, age_mark(process), task, address)
            self._send_estate()

    def release(self, pid: int) -> None:
        with self._lock:
            if pid in self._watch_list.liaisons:
                self._watch_list.liaisons.remove(pid)
            if self._watch_list.processes.pop(pid, None):
                self._send_estate()

    def note_liaison(self, pid: int) -> None:
        """That ward is now ready for the signal to resume the tasks on its host."""
        with self._lock:
            if pid in self._watch_list.processes:
                self._watch_list.liaisons.append(pid)
                self._send_estate()

    def note_distant_tasks(self, attached: bool) -> None:
        with self._lock:
            self._watch_list.distant_tasks = attached
            self._send_estate()

    def add_farewell(self, command: list[str]) -> None:
        """Has the command run if the kernel dies."""
        with self._lock:
            self._watch_list.farewells.append(command)
            self._send_estate()

    def remove_farewell(self, command: list[str]) -> None:
        with self._lock:
            self._watch_list.farewells.remove(command)
            self._send_estate()

    def resume_later(self, pid: int, seconds: float | None) -> None:
        """Ends the task's pause after `seconds`; None calls that off."""
        with self._lock:
            if watched := self._watch_list.processes.get(pid):
                due = None if seconds is None else time.monotonic() + seconds
                self._watch_list.processes[pid] = dataclasses.replace(watched, resume_at=due)
                self._send_estate()

    def pause_is_over(self, pid: int) -> bool:
        watched = self._watch_list.processes.get(pid)
        return bool(watched and watched.resume_at and watched.resume_at <= time.monotonic())

    def guard_directory(self, path: str) -> None:
        with self._lock:
            self._watch_list.directories.append(path)
            self._send_estate()

    def release_directory(self, path: str) -> None:
        with self._lock:
            self._watch_list.directories.remove(path)
            self._send_estate()

    def watch_interrupts(self) -> None:
        """Lets the guardian see this process's SIGINT. Only the main thread can arrange that."""
        if threading.current_thread() is not threading.main_thread():
            return
        other = signal.set_wakeup_fd(self._wake_up_write, warn_on_full_buffer=False)
        if other not in (-1, self._wake_up_write):
            signal.set_wakeup_fd(other)  # an event loop needs it
        signal.signal(signal.SIGURG, self._answer)

    def await_messages(self) -> None:
        """Returns once what the guardian has said so far is handled. It tells of a kill before it kills."""
        threads.wait_until(lambda: not self._has_unread_messages() and not self._is_handling, _MESSAGE_TIMEOUT)

    def _has_unread_messages(self) -> bool:
        with self._lock:
            pipe = self._process.stdout if self._process else None
            return bool(pipe and await_readable([pipe.fileno()], 0))

    def _answer(self, *_: object) -> None:
        with contextlib.suppress(OSError):
            os.write(self._wake_up_write, ANSWER)

    def _send_estate(self) -> None:
        if self._watch_list == WatchList():
            self._dismiss()
            return
        process = self._process or self._launch()
        assert process.stdin
        with contextlib.suppress(BrokenPipeError):  # _listen starts another, and sends this again
            process.stdin.write(processes.encode_line(self._watch_list.to_json()))

    def _launch(self) -> subprocess.Popen[bytes]:
        self._process = subprocess.Popen(
            processes.helper_command("tfnb._watchdog.main", os.getpid(), self._wake_up_read),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            cwd="/",
            pass_fds=[self._wake_up_read],
            start_new_session=True,  # Jupyter signals, and kills, the kernel's whole process group
        )
        threads.spawn("guardian", self._listen, self._process)
        return self._process

    def _dismiss(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            process.wait()

    def _listen(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout
        started = time.monotonic()
        messages = processes.LineReader(process.stdout.fileno())
        while not messages.ended:
            await_readable([messages.fileno()])  # first, so that no message is ever both read and unflagged
            self._is_handling = True
            for message in messages.read():
                if handler := self.handlers.get(message["kind"]):
                    handler(message["task"])
            self._is_handling = False
        killed = process.wait() < 0
        with self._lock, process:
            if self._process is not process:
                return
            self._process = None
            if killed or time.monotonic() - started > _SHORTEST_SANE_LIFE:
                self._send_estate()
                return
        events.publish(
            events.Notice(
                f"The guardian process could not start (exit code {process.returncode}), so Interrupt will "
                "not free a blocked op. Check that this works in a terminal: python -c 'import psutil, tfnb'"
            )
        )


watchdog = Watchdog()

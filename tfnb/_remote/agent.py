"""tfnb's one process on another host. It ends everything there when the link closes or falls silent."""

from __future__ import annotations

import contextlib
import os
import queue
import select
import shutil
import signal
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

import psutil

from .._errors import Error
from .._util import processes, threads
from . import protocol
from .preflight import Surveyor
from .service import AgentService

# These are quick, and their order matters. Any other order gets a thread of its own.
_IN_ORDER = ("signal", "resume_later", "thaw", "reserve", "release")
_BACKLOG = 4


def main() -> None:
    # Whatever else is printed, here or by a child, must not get in among the messages.
    outlet = os.dup(1)
    os.dup2(2, 1)
    _Agent(outlet).run()


class _Agent:
    def __init__(self, outlet: int) -> None:
        self._outlet = outlet
        self._outbox: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._timeout = 60.0  # until the notebook has said
        self._farewell: list[str] = []
        self._ending = False
        self._surveyor = Surveyor()
        self._service = AgentService(self._outbox.put, lambda: self._outbox.qsize() < _BACKLOG)
        self._orders: dict[str, Callable[..., Any]] = {**self._surveyor.orders, **self._service.orders}
        self._in_order = ThreadPoolExecutor(1)

    def run(self) -> NoReturn:
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(self, "_ending", True))
        threads.spawn("outlet", self._send)
        threads.spawn("mirror", self._service.mirror_for_ever)
        orders, heard, beat_due = processes.LineReader(0), time.monotonic(), 0.0
        try:
            # Nothing in this loop may wait for the link.
            while not (self._ending or orders.ended):
                if select.select([orders], [], [], 0.1)[0]:
                    heard = time.monotonic()
                    for order in filter(None, orders.read()):
                        self._take(**order)
                elif time.monotonic() - heard > self._timeout:
                    break
                if time.monotonic() > beat_due:
                    beat_due = time.monotonic() + protocol.BEAT_INTERVAL
                    self._outbox.put({"usage": self._service.usage()})
        finally:
            self._wind_up()

    def _take(self, do: str, serial: int | None = None, **arguments: Any) -> None:
        if do == "terms":
            self._timeout, self._farewell = arguments["timeout"], arguments["farewell"]
            self._outbox.put({"serial": serial, "value": None})
        elif do == "leave":
            self._ending, self._farewell = True, []
        elif do in _IN_ORDER:
            self._in_order.submit(self._carry_out, do, serial, arguments)
        else:
            threads.spawn(do, self._carry_out, do, serial, arguments)

    def _carry_out(self, do: str, serial: int | None, arguments: dict[str, Any]) -> None:
        try:
            answer = {"value": self._orders[do](**arguments)}
        except Exception as error:
            answer = {"error": str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"}
        if serial is not None:
            self._outbox.put({"serial": serial, **answer})

    def _send(self) -> None:
        with contextlib.suppress(OSError), os.fdopen(self._outlet, "wb") as stream:
            stream.write(b"\n" + protocol.OPENING + b"\n")
            while True:
                message = self._outbox.get()
                if not self._ending:  # tasks that end with their host are not news of their own
                    stream.write(processes.encode_line(message))
                    stream.flush()

    def _wind_up(self) -> NoReturn:
        self._ending = True
        self._service.close()
        killed = processes.kill_trees(psutil.Process().children())
        threads.wait_until(lambda: not any(map(processes.is_alive, killed)), timeout=5)
        shutil.rmtree(self._service.root, ignore_errors=True)
        if self._farewell:
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                subprocess.run(self._farewell, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
        os._exit(0)

"""The notebook's end of a link to one host. Its arguments are the kernel's id, the timeout, and ssh's command.

It sends the heartbeat and writes the logs, so neither stops while the kernel is stuck in a call that holds the GIL.
"""

from __future__ import annotations

import base64
import contextlib
import json
import os
import queue
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import IO, Any

from .._util import processes, threads
from .._watchdog.watchlist import THAW
from . import protocol

_OPENING_TIMEOUT = 60
_LAST_WORDS = 4000


def main() -> None:
    kernel, timeout, command = sys.argv[1:]
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with tempfile.TemporaryFile() as errors:
        _Liaison(int(kernel), float(timeout), json.loads(command), errors).run()


class _Liaison:
    def __init__(self, kernel: int, timeout: float, command: list[str], errors: IO[bytes]) -> None:
        self._kernel = kernel
        self._timeout = timeout
        self._errors = errors
        self._carrier = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors)
        self._down: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._up: queue.SimpleQueue[Any] = queue.SimpleQueue()
        # Only the kernel names files of this host.
        self._files: dict[str, dict[str, str]] = {}
        self._dismissed = threading.Event()

    def run(self) -> None:
        signal.signal(THAW, lambda *_: self._down.put({"do": "thaw"}))
        threads.spawn("orders", self._take_orders)
        threads.spawn("down", self._send_down)
        reporter = threads.spawn("up", self._send_up)
        silent = self._listen()
        if silent:
            self._carrier.terminate()
        self._down.put(None)
        try:
            self._carrier.wait(3)
        except subprocess.TimeoutExpired:
            self._carrier.kill()
        size = os.fstat(self._errors.fileno()).st_size
        words = os.pread(self._errors.fileno(), _LAST_WORDS, max(0, size - _LAST_WORDS)).decode(errors="replace")
        self._up.put({"lost": {"silent": silent, "code": self._carrier.wait(), "words": words.strip()}})
        self._up.put(None)
        while reporter.is_alive() and os.getppid() == self._kernel:
            reporter.join(0.5)

    def _listen(self) -> bool:
        """Returns when the link has ended: true if it did so by falling silent."""
        assert self._carrier.stdout
        stream, partial, opened = self._carrier.stdout.fileno(), b"", False
        deadline = time.monotonic() + max(self._timeout, _OPENING_TIMEOUT)
        while os.getppid() == self._kernel and not self._dismissed.is_set():
            if not select.select([stream], [], [], 0.2)[0]:
                if time.monotonic() > deadline:
                    return True
                continue
            if not (data := os.read(stream, 1 << 20)):
                break
            *lines, partial = (partial + data).split(b"\n")
            for line in lines:
                if opened and line.startswith(b"{"):
                    with contextlib.suppress(ValueError):  # from something that a login script left running
                        self._take(json.loads(line))
                opened = opened or line.strip() == protocol.OPENING
            if opened:
                deadline = time.monotonic() + self._timeout
        return False

    def _take(self, message: dict[str, Any]) -> None:
        if "file" not in message:
            self._up.put(message)
            return
        with contextlib.suppress(KeyError, TypeError, OSError):  # its run is over
            path = Path(self._files[message["key"]][message["file"]])
            with path.open("ab" if message["file"] == "log" else "wb") as file:
                file.write(base64.b64decode(message["data"]))

    def _take_orders(self) -> None:
        orders = processes.LineReader(0)
        while not orders.ended:
            for order in orders.read():
                if files := order.pop("files", None):
                    self._files[order["key"]] = files
                self._down.put(order)
        self._dismissed.set()

    def _send_down(self) -> None:
        assert self._carrier.stdin
        with contextlib.suppress(OSError), self._carrier.stdin as stream:
            while True:
                try:
                    order = self._down.get(timeout=protocol.BEAT_INTERVAL)
                except queue.Empty:
                    order = {}
                if order is None:
                    return
                stream.write(processes.encode_line(order))
                stream.flush()

    def _send_up(self) -> None:
        with contextlib.suppress(OSError), open(1, "wb", closefd=False) as stream:
            for message in iter(self._up.get, None):
                stream.write(processes.encode_line(message))
                stream.flush()

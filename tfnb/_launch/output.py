"""A task's output: a file that its descriptors 1 and 2 point at, read from outside."""

from __future__ import annotations

import os
import threading
from pathlib import Path

from .._util import logfilter

_KEPT_AFTER_STOP = 1 << 20
_BLOCK = 1 << 20


class OutputLog:
    """Positions are byte offsets, and stay valid across restarts of the task."""

    def __init__(self, path: Path) -> None:
        self.path: Path | None = path
        self._lock = threading.Lock()
        self._descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)
        self._tail = b""
        self._tail_start = 0

    def size(self) -> int:
        with self._lock:
            return os.fstat(self._descriptor).st_size if self.path else self._tail_start + len(self._tail)

    def read(self, start: int, end: int) -> bytes:
        with self._lock:
            if self.path:
                return os.pread(self._descriptor, max(0, end - start), start)
            return self._tail[max(0, start - self._tail_start) : max(0, end - self._tail_start)]

    def text(self) -> str:
        return self.read(0, self.size()).decode(errors="replace")

    def count_lines(self, start: int, end: int) -> int:
        return sum(self.read(at, min(at + _BLOCK, end)).count(b"\n") for at in range(start, end, _BLOCK))

    def last_lines(self, start: int, end: int | None = None, lines: int = 8) -> str:
        """The last lines, indented."""
        end = self.size() if end is None else end
        text = logfilter.without_noise(self.read(max(start, end - 8192), end).decode(errors="replace"))
        written = [line.rstrip("\r").rpartition("\r")[2][:300] for line in text.split("\n") if line.strip()]
        return "".join(f"    {line}\n" for line in written[-lines:]).rstrip("\n")

    def close(self) -> None:
        """Keeps the end in memory, for the file is about to go."""
        size = self.size()
        self._tail_start = max(0, size - _KEPT_AFTER_STOP)
        self._tail = self.read(self._tail_start, size)
        with self._lock:
            self.path = None
            os.close(self._descriptor)

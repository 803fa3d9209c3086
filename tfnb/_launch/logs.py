"""A task's log file, which keeps its start and its end within a size limit.

A log that would pass its limit is replaced by a file that has its first quarter, a line of fixed width that counts
what is left out, and its last quarter. Readers go by offsets into all that was ever written, which stay valid.
"""

import contextlib
import errno
import os
import re
import shutil
import threading
from collections.abc import Callable
from pathlib import Path

from .._errors import Error
from .._util import logfilter, settings, size_text

_KEPT_AFTER_STOP = 1 << 20
_BLOCK = 1 << 20
_LAST_LINES_BYTES = 8192
_GAP_LINE = b"\n[tfnb: %15d bytes are left out here, to keep this log within " + settings.OUTPUT_LIMIT.encode() + b"]\n"
_GAP_LENGTH = len(_GAP_LINE % 0)
_GAP_COUNT = re.compile(re.escape(_GAP_LINE).replace(b"%15d", rb" *(\d+)"))


def _left_out(descriptor: int, limit: int | None) -> int:
    """How many bytes are missing from the middle of the file."""
    found = limit and _GAP_COUNT.fullmatch(os.pread(descriptor, _GAP_LENGTH, limit // 4))
    return int(found[1]) if found else 0


def _last_lines(data: bytes, lines: int) -> str:
    text = logfilter.without_noise(data.decode(errors="replace"))
    written = [line.rstrip("\r").rpartition("\r")[2][:300] for line in text.split("\n") if line.strip()]
    return "".join(f"    {line}\n" for line in written[-lines:]).rstrip("\n")


class LogWriter:
    """The writer of one log. It never raises: `notify` gets the news of output that the disk did not take."""

    def __init__(self, path: str, limit: int | None, task: str | None, notify: Callable[[str], object]) -> None:
        self._path, self._limit, self._task, self._notify = Path(path), limit, task, notify
        self._lost = self._reported = 0  # bytes, since the last write that succeeded
        self._lost_end = b""
        self._reason = ""

    def write(self, data: bytes) -> None:
        step = self._limit // 4 if self._limit else _BLOCK
        for start in range(0, len(data), step):
            piece = data[start : start + step]
            note = f"\n[tfnb: {size_text(self._lost)} of output were lost here: {self._reason}]\n" if self._lost else ""
            try:
                if self._lost and shutil.disk_usage(self._path).free < _BLOCK // 4:
                    raise OSError(errno.ENOSPC, self._reason)  # the log would fill with notes about the loss
                self._append(note.encode() + piece)
            except OSError as error:
                self._lost, self._lost_end = self._lost + len(piece), (self._lost_end + piece)[-_LAST_LINES_BYTES:]
                self._reason = error.strerror or str(error)
                if not self._reported:
                    self.report_loss()
            else:
                self.report_loss()
                self._lost, self._reported, self._lost_end = 0, 0, b""

    def report_loss(self) -> None:
        """Tells of any output that was lost since it last did."""
        if self._task and self._lost > self._reported:
            last_lines = _last_lines(self._lost_end, lines=3)
            self._reported, self._lost_end = self._lost, b""
            self._notify(
                f"Output of {self._task} is being lost ({size_text(self._lost)} so far), because its log can't be "
                f"written: {self._reason}. Free some space in {self._path.parent.parent}."
                + (last_lines and f"\nThe last of it:\n{last_lines}")
            )

    def _append(self, data: bytes) -> None:
        with self._path.open("r+b", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            if self._limit and size + len(data) > self._limit:
                self._shorten(file.fileno(), size, self._limit, data)
                return
            while data:
                data = data[file.write(data) :]

    def _shorten(self, descriptor: int, size: int, limit: int, data: bytes) -> None:
        quarter, earlier = limit // 4, _left_out(descriptor, limit)
        end = os.pread(descriptor, quarter, size - quarter)
        end = end[end.find(b"\n", 0, _LAST_LINES_BYTES) + 1 :]
        left_out = earlier + size - (_GAP_LENGTH if earlier else 0) - quarter - len(end)
        draft = self._path.with_name(f".{self._path.name}")
        try:
            with draft.open("wb") as file:
                file.writelines([os.pread(descriptor, quarter, 0), _GAP_LINE % left_out, end, data])
            draft.replace(self._path)
        finally:
            draft.unlink(missing_ok=True)


class OutputLog:
    """The reader of one log, which it makes. Positions are byte offsets, and stay valid across restarts of the task."""

    def __init__(self, path: Path, limit: int | None) -> None:
        try:
            path.write_bytes(b"")
        except OSError as error:
            raise Error(f"{path} can't be written: {error.strerror}.", "Use another folder.") from None
        self.path: Path | None = path
        self.limit = limit
        self._lock = threading.RLock()
        self._descriptor = os.open(path, os.O_RDONLY)
        self._gap = range(0)  # the positions that are left out
        self._tail = b""
        self._tail_start = 0

    def size(self) -> int:
        """How much was ever written."""
        with self._lock:
            if not self.path:
                return self._tail_start + len(self._tail)
            self._follow_replacement(self.path)
            return os.fstat(self._descriptor).st_size + self._shift

    def disk_use(self) -> int:
        return self.size() - self._shift if self.path else 0

    def is_whole(self, start: int, end: int) -> bool:
        """Whether the log still has all that was written between these positions."""
        return not (self._gap and start < self._gap.stop and end > self._gap.start)

    def read(self, start: int, end: int) -> bytes:
        """What was written between the positions, with a line in place of any that is left out."""
        with self._lock:
            if not self.path:
                return self._tail[max(0, start - self._tail_start) : max(0, end - self._tail_start)]
            gap, line = self._gap, b""
            if not self.is_whole(start, end):
                missing = min(end, gap.stop) - max(start, gap.start)
                line = re.sub(b" +", b" ", _GAP_LINE % missing)
            return (
                self._pread(start, min(end, gap.start), 0) + line + self._pread(max(start, gap.stop), end, self._shift)
            )

    def block_end(self, start: int, size: int) -> int:
        """The end of a stretch of about `size` bytes. What is left out takes no room, and is never split."""
        end = start + size
        return min(self._gap.stop if end in self._gap else end, self.size())

    def text(self) -> str:
        return self.read(0, self.size()).decode(errors="replace")

    def count_lines(self, start: int, end: int) -> int:
        """The line breaks between the positions, of those that the log still has."""
        gap = self._gap
        kept = [(start, min(end, gap.start)), (max(start, gap.stop), end)]
        blocks = ((at, min(at + _BLOCK, stop)) for first, stop in kept for at in range(first, stop, _BLOCK))
        return sum(self.read(*block).count(b"\n") for block in blocks)

    def last_lines(self, start: int, end: int | None = None, lines: int = 8) -> str:
        """The last lines, indented."""
        end = self.size() if end is None else end
        return _last_lines(self.read(max(start, end - _LAST_LINES_BYTES), end), lines)

    def close(self) -> None:
        """Closes the file, which is about to be removed, and keeps its end in memory."""
        with self._lock:
            size = self.size()
            self._tail = self.read(0 if self._gap else max(0, size - _KEPT_AFTER_STOP), size)[-_KEPT_AFTER_STOP:]
            self._tail_start, self.path = size - len(self._tail), None
            os.close(self._descriptor)

    @property
    def _shift(self) -> int:
        """How much nearer to the file's start a position after the gap is."""
        return len(self._gap) - _GAP_LENGTH if self._gap else 0

    def _pread(self, start: int, end: int, shift: int) -> bytes:
        return os.pread(self._descriptor, end - start, start - shift) if end > start else b""

    def _follow_replacement(self, path: Path) -> None:
        with contextlib.suppress(OSError):  # someone removed it
            if self.limit and not os.path.samestat(path.stat(), os.fstat(self._descriptor)):
                old, self._descriptor = self._descriptor, os.open(path, os.O_RDONLY)
                self._gap = range(self.limit // 4, self.limit // 4 + _left_out(self._descriptor, self.limit))
                os.close(old)

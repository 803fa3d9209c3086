"""The pipe that is a process's stdout and stderr, and its reader."""

import os
from collections.abc import Callable
from pathlib import Path

from .._util.channel import make_pipe
from .backend import Program
from .logs import LogWriter

_CAPACITY = 1 << 20  # no less than a pipe holds


def open_pipe(program: Program, flags: int = 0) -> int:
    """Opens the program's pipe, and makes it if need be.

    It is a pipe, because a child that opens /dev/stderr would empty a file. It has a name and every user opens both
    ends, so that the process outlives one reader, and another can take over.
    """
    return make_pipe(Path(program.scratch, f"{Path(program.log).name}.pipe"), flags)


class OutputPipe:
    """The reader of a program's pipe, which writes its log. `notify` is as for `LogWriter`."""

    def __init__(self, program: Program, notify: Callable[[str], object]) -> None:
        self._descriptor = open_pipe(program, os.O_NONBLOCK)
        self._log = LogWriter(program.log, program.log_limit, program.task, notify)

    def fileno(self) -> int:
        return self._descriptor

    def drain(self) -> int:
        """Moves all that the pipe holds to the log. Returns how many bytes that was."""
        try:
            data = os.read(self._descriptor, _CAPACITY)
        except BlockingIOError:
            return 0
        self._log.write(data)
        return len(data)

    def flush(self) -> None:
        self.drain()
        self._log.report_loss()

    def close(self) -> None:
        self.flush()
        os.close(self._descriptor)

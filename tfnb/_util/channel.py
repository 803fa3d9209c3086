"""Calls into a launched process, which a thread of its own answers.

They go through named pipes in the scratch folder, which only its owner can enter. So no port is opened, and a full
disk is no obstacle.
"""

import contextlib
import functools
import json
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from . import threads
from .child import LineReader, encode_line
from .logger import call_logged


class Channel:
    """The pair of pipes of one process."""

    def __init__(self, scratch: str, pid: int) -> None:
        self._calls, self._answers = (Path(scratch, f"{pid}.{end}") for end in ("calls", "answers"))
        self._lock = threading.Lock()

    def serve(self, commands: Mapping[str, Callable[..., Any]]) -> None:
        """Begins to answer. The process itself calls this."""
        threads.spawn("channel", _serve, commands, make_pipe(self._calls), make_pipe(self._answers))

    def call(self, command: str, timeout: float, **arguments: Any) -> Any:
        """The command's value. Raises OSError if the process does not listen, or does not answer in time."""
        token = secrets.token_hex(8)
        with self._lock, contextlib.ExitStack() as stack:
            answers = LineReader(stack.enter_context(open_end(self._answers, os.O_RDONLY)))
            calls = stack.enter_context(open_end(self._calls, os.O_WRONLY))
            os.write(calls, encode_line({"token": token, "command": command, "arguments": arguments}))
            deadline = time.monotonic() + timeout
            while not answers.ended and answers.wait(max(0, deadline - time.monotonic())):
                for line in answers.read():  # an earlier call's answer may come first
                    if line.startswith(token.encode()):
                        return json.loads(line[len(token) :])
        raise TimeoutError


def make_pipe(path: Path, flags: int = 0) -> int:
    """Makes a named pipe, and opens both its ends, so that it stays open while callers come and go."""
    with contextlib.suppress(FileExistsError):
        os.mkfifo(path, 0o600)
    return os.open(path, os.O_RDWR | flags)


@contextlib.contextmanager
def open_end(path: Path, mode: int) -> Iterator[int]:
    """Opens one end of a named pipe, without waiting for the other."""
    descriptor = os.open(path, mode | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _serve(commands: Mapping[str, Callable[..., Any]], calls: int, answers: int) -> None:
    reader = LineReader(calls)
    with contextlib.suppress(OSError):  # a script has closed every descriptor
        while not reader.ended:
            for call in map(json.loads, reader.read()):
                value = call_logged(functools.partial(commands[call["command"]], **call["arguments"]))
                os.write(answers, call["token"].encode() + json.dumps(value).encode() + b"\n")

"""Asks a process on this host where it is. Works for engines and for unchanged scripts alike.

The two sides talk through files in the scratch folder, which only its owner can enter, so no port is opened.
"""

from __future__ import annotations

import contextlib
import faulthandler
import json
import os
import re
import signal
import threading
from pathlib import Path

from .._util import threads
from . import collect
from .collect import Stack

# Its default action is to do nothing, so it can't harm a process that has yet to listen.
_DUMP_SIGNAL = signal.SIGURG
_TIMEOUT = 1.0
_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)


class StackChannel:
    def __init__(self, scratch: str, pid: int) -> None:
        self._pid = pid
        self._bell, self._answer, self._dump = (Path(scratch, f"stack-{pid}.{end}") for end in ("ask", "json", "txt"))
        self._lock = threading.Lock()

    def open(self) -> None:
        """In the process itself."""
        self._bell.unlink(missing_ok=True)
        os.mkfifo(self._bell, 0o600)
        dump = os.open(self._dump, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        # Only the thread that takes the signal, which is the main one: reading others without the GIL can crash.
        faulthandler.register(_DUMP_SIGNAL, dump, all_threads=False)
        threads.spawn("stacks", self._serve, os.open(self._bell, os.O_RDWR))

    def _serve(self, bell: int) -> None:
        with contextlib.suppress(OSError):  # the folder is gone, or a script has closed every descriptor
            while os.read(bell, 4096):
                draft = self._answer.with_suffix(".draft")
                draft.write_text(json.dumps(collect.of_this_process()))
                draft.replace(self._answer)

    def ask(self, insist: bool) -> Stack | None:
        """From outside. With `insist`, native code that holds the GIL is no obstacle."""
        with self._lock, contextlib.suppress(OSError):
            self._answer.unlink(missing_ok=True)
            with os.fdopen(os.open(self._bell, os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0) as bell:
                bell.write(b"?")
            if threads.wait_until(self._answer.exists, _TIMEOUT):
                return json.loads(self._answer.read_text())
            if insist:
                return self._force_dump()
        return None

    def _force_dump(self) -> Stack | None:
        self._dump.write_bytes(b"")
        os.kill(self._pid, _DUMP_SIGNAL)
        sizes = [0]

        def is_complete() -> bool:
            sizes.append(self._dump.stat().st_size)
            return 0 < sizes[-1] == sizes[-2]

        if not threads.wait_until(is_complete, _TIMEOUT, 0.05):
            return None
        frames = _DUMPED_FRAME.findall(self._dump.read_text(errors="replace"))
        return collect.of_dump([(file, int(line), function) for file, line, function in reversed(frames)])

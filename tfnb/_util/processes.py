"""Starting tfnb's helper programs, and ending processes by their id."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import psutil

# The helper takes this process's sys.path, so that it finds the same tfnb and the same TensorFlow.
_BOOTSTRAP = (
    "import importlib, json, sys; sys.path[:] = json.loads(sys.argv.pop()); "
    "importlib.import_module(sys.argv.pop(1)).main()"
)


def helper_command(module: str, *args: object) -> list[str]:
    """The command that runs ``main()`` of one of tfnb's modules in a fresh Python."""
    search_path = [str(entry) for entry in sys.path if entry]
    search_path.append(str(Path(__file__).parent.parent))
    # -u: a task's text reaches its log in the order written, among C++ output, and before any crash.
    return [sys.executable, "-P", "-u", "-c", _BOOTSTRAP, module, *map(str, args), json.dumps(search_path)]


def encode_line(message: Any) -> bytes:
    return json.dumps(message).encode() + b"\n"


class LineReader:
    """JSON lines from a descriptor, without the hidden buffer that would fool ``select``."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._partial = b""
        self.ended = False

    def fileno(self) -> int:
        return self._descriptor

    def read(self) -> list[Any]:
        try:
            data = os.read(self._descriptor, 1 << 16)
        except ConnectionError:
            data = b""
        self.ended = not data
        *lines, self._partial = (self._partial + data).split(b"\n")
        return [json.loads(line) for line in lines]


def is_alive(process: psutil.Process) -> bool:
    try:
        # A zombie's other threads may still be on their way out, with its ports open.
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.Error:
        return False


def is_frozen(process: psutil.Process) -> bool:
    try:
        return process.status() == psutil.STATUS_STOPPED
    except psutil.Error:
        return False


def signal_group(leader: int, number: int) -> None:
    # macOS answers EPERM for a group that holds only zombies.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


def kill_trees(roots: Iterable[psutil.Process], *, freeze_first: bool = True) -> list[psutil.Process]:
    """Kills the roots, their descendants, and the process groups that these lead. Returns them all.

    A psutil.Process knows its start time, so a reused id is never hit. The groups catch orphans.
    """
    roots = [root for root in roots if root.is_running()]
    for root in roots if freeze_first else ():
        with contextlib.suppress(psutil.Error):
            root.suspend()  # so that it starts no child between the census and the kill
    children: dict[int, list[psutil.Process]] = {}
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            children.setdefault(process.ppid(), []).append(process)
    killed = list(roots)
    for process in killed:
        killed.extend(children.pop(process.pid, []))
    for process in killed:
        with contextlib.suppress(psutil.Error):
            process.kill()
            signal_group(process.pid, signal.SIGKILL)
    return killed

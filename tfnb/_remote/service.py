"""An agent's processes, ports and files. The local launcher does the work."""

from __future__ import annotations

import base64
import contextlib
import math
import os
import secrets
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from .._launch import environment as environments
from .._launch.local import launcher
from .._launch.process import Launcher, Process, Program
from .._net import firewall, sockets
from .._stacks.collect import Stack
from .._util import threads
from .._watchdog.client import watchdog
from . import upload

CLUSTER = "cluster"  # the lease that lasts as long as the agent
_MIRROR_INTERVAL = 0.02
_CHUNK = 1 << 16


@dataclass
class _Child:
    key: str
    program: Program
    process: Process | None = None
    sent: int = 0  # of its log
    note: bytes = b""  # as last sent
    lock: threading.RLock = field(default_factory=threading.RLock)


class AgentService:
    """A lease is a cluster's, or a run's, use of the launcher and of a scratch folder."""

    def __init__(self, send: Callable[[dict[str, Any]], None], has_room: Callable[[], bool]) -> None:
        self.root = Path(tempfile.gettempdir()) / f"tfnb-{secrets.token_hex(4)}"
        self._send = send
        self._has_room = has_room
        self._leases: dict[str, Launcher] = {}
        self._children: dict[str, _Child] = {}
        self._ports: dict[int, sockets.Port] = {}
        self._news = ThreadPoolExecutor(64)
        watchdog.guard_directory(str(self.root))
        self.root.mkdir(mode=0o700)
        methods: list[Callable[..., Any]] = [self._reserve, self._release, self._prepare, self._start, self._kill]
        methods += [self._rest, self._signal, self._resume_later, self._thaw, self._flush, self._deliver, self._stack]
        self.orders = {method.__name__.lstrip("_"): method for method in methods}

    def usage(self) -> dict[str, Any]:
        usages = {key: child.process and child.process.usage() for key, child in self._children.copy().items()}
        return {key: asdict(usage) for key, usage in usages.items() if usage}

    def mirror_for_ever(self) -> None:
        while True:
            if not sum(self._mirror(child, most=_CHUNK) for child in self._children.copy().values()):
                time.sleep(_MIRROR_INTERVAL)

    def close(self) -> None:
        self._kill(list(self._children))

    def _reserve(self, own: str, number: int = 0) -> int:
        port = sockets.Port(own, number)
        self._ports[port.number] = port
        return port.number

    def _release(self, number: int) -> None:
        self._ports.pop(number).release()

    def _prepare(self, lease: str, variables: dict[str, str], fresh: bool) -> None:
        if lease not in self._leases:
            self._leases[lease] = launcher if lease == CLUSTER else launcher.beside(fresh=fresh)
            (self.root / lease / "tmp").mkdir(parents=True)
        threads.wait_until(self._leases[lease].prepare(_environment(variables)), math.inf, 0.01)

    def _rest(self, lease: str) -> None:
        if lease in self._leases:
            self._leases.pop(lease).rest()
            shutil.rmtree(self.root / lease, ignore_errors=True)

    def _deliver(self, lease: str, folder: str, sources: dict[str, str]) -> str:
        return str(upload.unpack(sources, Path(folder), self.root / lease / "script"))

    def _start(self, lease: str, key: str, program: dict[str, Any]) -> int:
        child = _Child(key, self._localized(Program(**program), self.root / lease, key))
        Path(child.program.log).touch(0o600)
        with child.lock:
            child.process = self._leases[lease].start(child.program, lambda _: self._changed(child))
            self._children[key] = child
        return child.process.pid

    def _localized(self, program: Program, scratch: Path, key: str) -> Program:
        """Paths in the notebook's scratch folder become paths in this host's."""

        def move(value: Any) -> Any:
            inside = isinstance(value, str) and value.startswith(program.scratch)
            return f"{scratch}{value.removeprefix(program.scratch)}" if inside else value

        cwd = move(program.cwd)
        return replace(
            program,
            settings={name: move(value) for name, value in program.settings.items()},
            environment=_environment({name: move(value) for name, value in program.environment.items()}),
            cwd=cwd if os.access(cwd, os.X_OK) else str(Path.cwd()),
            log=str(scratch / f"{key}.log"),
            scratch=str(scratch),
            note=move(program.note),
        )

    def _changed(self, child: _Child) -> None:
        self._news.submit(self._report, child)  # the launcher's thread must not wait for the link

    def _report(self, child: _Child) -> None:
        """The state is read under the lock, so that the notebook never hears an older one last."""
        with child.lock:
            if child.key not in self._children:
                return
            assert child.process
            if exit := child.process.exit:
                self._mirror(child)
                del self._children[child.key]
                Path(child.program.log).unlink(missing_ok=True)
            self._send({"changed": child.key, "frozen": child.process.is_frozen(), "exit": exit and asdict(exit)})

    def _mirror(self, child: _Child, most: float = math.inf) -> int:
        """Sends what the log has gained. Returns how much that was."""
        with child.lock, contextlib.suppress(FileNotFoundError):
            start, log = child.sent, Path(child.program.log)
            end = min(log.stat().st_size, start + most)
            while child.sent < end:
                with log.open("rb") as file:
                    data = os.pread(file.fileno(), _CHUNK, child.sent)
                if not data:
                    break
                threads.wait_until(self._has_room, math.inf, 0.001)
                self._send_file(child, "log", data)
                child.sent += len(data)
            self._mirror_note(child)
            return child.sent - start
        return 0

    def _mirror_note(self, child: _Child) -> None:
        with contextlib.suppress(FileNotFoundError):
            if child.program.note and (note := Path(child.program.note).read_bytes()) != child.note:
                child.note = note
                self._send_file(child, "note", note)

    def _send_file(self, child: _Child, file: str, data: bytes) -> None:
        self._send({"key": child.key, "file": file, "data": base64.b64encode(data).decode()})

    def _flush(self, key: str | None) -> None:
        for child in self._children.copy().values():
            if key in (None, child.key):
                self._mirror(child)

    def _processes(self, keys: list[str]) -> list[Process]:
        return [child.process for key in keys if (child := self._children.get(key)) and child.process]

    def _kill(self, keys: list[str]) -> None:
        launcher.kill(self._processes(keys))

    def _signal(self, key: str, number: int) -> None:
        if (child := self._children.get(key)) and child.process:
            child.process.signal(number)
            if number == signal.SIGCONT:
                self._report(child)

    def _resume_later(self, key: str, seconds: float | None) -> None:
        for process in self._processes([key]):
            watchdog.resume_later(process.pid, seconds)

    def _stack(self, key: str, insist: bool) -> Stack | None:
        return next((process.stack(insist) for process in self._processes([key])), None)

    def _thaw(self) -> None:
        for child in self._children.copy().values():
            if child.program.address and child.process and child.process.is_frozen():
                self._send({"resumed": child.program.task})
                child.process.signal(signal.SIGCONT)


def _environment(variables: dict[str, str]) -> dict[str, str]:
    merged = environments.for_tasks(variables)
    return merged | sockets.proxy_bypass(merged, merged.get(firewall.PEERS, "").split(","))

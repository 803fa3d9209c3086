"""The launcher for this host: the kernel's side of the fork server."""

from __future__ import annotations

import atexit
import contextlib
import os
import queue
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import psutil

from .._errors import Error
from .._stacks.channel import StackChannel
from .._stacks.collect import Stack
from .._util import processes, settings, threads
from .._watchdog.client import watchdog
from . import environment as environments
from .process import Exit, Launcher, Process, Program, Usage

_TIMEOUT = 30
_ORPHAN_POLL = 0.1
_MEMORY_STEP = 1 << 20


class LocalProcess:
    def __init__(self, pid: int, scratch: str, on_change: Callable[[Process], None]) -> None:
        self.pid = pid
        self._stacks = StackChannel(scratch, pid)
        self.exit: Exit | None = None
        self.handle: psutil.Process | None = None
        self._on_change = on_change
        self._resident = self._private = 0
        with contextlib.suppress(psutil.NoSuchProcess):  # it may have died at birth
            self.handle = psutil.Process(pid)

    def is_alive(self) -> bool:
        return bool(self.handle and processes.is_alive(self.handle))

    def is_frozen(self) -> bool:
        return bool(self.handle and not self.exit and processes.is_frozen(self.handle))

    def signal(self, number: int) -> None:
        if not self.exit and self.is_alive():
            processes.signal_group(self.pid, number)

    def usage(self) -> Usage | None:
        if self.exit or not self.handle:
            return None
        try:
            # Resident memory counts what tasks share. Private memory is slow to read, so only when it moved.
            resident = self.handle.memory_info().rss
            if abs(resident - self._resident) > _MEMORY_STEP:
                self._resident, self._private = resident, self.handle.memory_full_info().uss
            return Usage(self.handle.cpu_percent(), self._private)
        except psutil.Error:
            return None

    def stack(self, insist: bool) -> Stack | None:
        return self._stacks.ask(insist) if not self.exit and self.is_alive() and not self.is_frozen() else None

    def changed(self, exit: Exit | None = None) -> None:
        if exit:
            watchdog.release(self.pid)
            self.exit = exit
        self._on_change(self)


class _ForkServer:
    def __init__(self, environment: dict[str, str], fork: bool) -> None:
        self.kind = _kind_for(environment, fork)
        self.ready = False
        self.ended = False
        self.loans = 0
        self._children: dict[int, LocalProcess] = {}
        self._replies: queue.Queue[LocalProcess | str] = queue.Queue()
        self._pending: tuple[Program, Callable[[Process], None]] | None = None
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._connection, theirs = socket.socketpair()
        method = "fork" if fork else "spawn"
        with theirs:
            self._process = subprocess.Popen(
                processes.helper_command("tfnb._launch.forkserver", os.getpid(), theirs.fileno(), method),
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                env=environment,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        watchdog.guard(psutil.Process(self._process.pid))
        self._listener = threads.spawn("fork-server", self._listen)

    def output(self) -> bytes:
        return os.pread(self._output.fileno(), 1 << 16, 0)

    def check_ready(self) -> bool:
        if self.ended and not self.ready:
            last_lines = "\n".join(self.output().decode(errors="replace").splitlines()[-10:])
            raise Error(
                f"TensorFlow could not be loaded for the tasks ({Exit(self._process.returncode)}):\n{last_lines}",
                "Check any --env settings, and that this works in a terminal: python -c 'import tensorflow'",
            )
        return self.ready

    def start(self, program: Program, on_change: Callable[[Process], None]) -> LocalProcess | str:
        """The new process, or why there is none."""
        with Path(program.log).open("ab") as log:
            log.write(self.output())  # what TensorFlow said when it was imported
        self._pending = program, on_change
        try:
            self._connection.sendall(processes.encode_line(asdict(program)))
            return self._replies.get(timeout=_TIMEOUT)
        except (OSError, queue.Empty):
            self._process.kill()
            return "the fork server stopped answering"

    def close(self) -> None:
        self._process.kill()
        if not self._children:
            self._listener.join(_TIMEOUT)
        self._output.close()

    def _listen(self) -> None:
        messages = processes.LineReader(self._connection.fileno())
        while not messages.ended:
            for message in messages.read():
                self._handle(message)
        self._process.wait()
        self._connection.close()
        watchdog.release(self._process.pid)
        self.ended = True
        self._replies.put("the fork server died")
        self._watch_orphans()

    def _handle(self, message: dict[str, Any]) -> None:
        if "ready" in message:
            self.ready = True
        elif "refused" in message:
            self._replies.put(message["refused"])
        elif "started" in message:
            assert self._pending
            program, on_change = self._pending
            self._pending = None
            child = self._children[message["started"]] = LocalProcess(message["started"], program.scratch, on_change)
            if child.handle:
                watchdog.guard(child.handle, program.task if program.address else None, program.address)
            self._replies.put(child)
        elif "code" in message:
            self._children.pop(message["changed"]).changed(Exit(message["code"]))
        else:
            self._children[message["changed"]].changed()

    def _watch_orphans(self) -> None:
        """Tasks outlive their fork server, but then only polling shows what becomes of them."""
        frozen = {pid: child.is_frozen() for pid, child in self._children.items()}
        while self._children:
            for pid, child in list(self._children.items()):
                if not child.is_alive():
                    processes.signal_group(pid, signal.SIGKILL)
                    self._children.pop(pid).changed(Exit(None))
                elif child.is_frozen() != frozen[pid]:
                    frozen[pid] = not frozen[pid]
                    child.changed()
            time.sleep(_ORPHAN_POLL)


def _kind_for(environment: dict[str, str], fork: bool) -> dict[str, str] | None:
    """Two fork servers of one kind start the same tasks. One that only spawns suits any environment."""
    return environments.read_at_import(environment) if fork else None


class LocalLauncher:
    """Keeps one fork server for the cluster, and others while work beside the cluster needs another kind."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._servers: list[_ForkServer] = []  # the most recently wanted last
        self._cluster_server: _ForkServer | None = None

    def warm(self, environment: dict[str, str]) -> None:
        """Like `prepare`, but a running cluster keeps the fork server that it has."""
        with self._lock:
            if not self._cluster_server:
                self.prepare(environment)

    def prepare(self, environment: dict[str, str]) -> Callable[[], bool]:
        with self._lock:
            former, self._cluster_server = self._cluster_server, self._server_for(environment, settings.fork_tasks())
            if former and former in self._spares():
                self._close([former])
            return self._cluster_server.check_ready

    def start(self, program: Program, on_change: Callable[[Process], None]) -> Process:
        return self._start_from(self._cluster_server, program, on_change)

    def beside(self, *, fresh: bool = False) -> Launcher:
        """A launcher for work beside the cluster. With `fresh`, each process is a new Python."""
        return _Loan(self, fresh)

    def kill(self, launched: Iterable[Process]) -> None:
        targets = [process for process in launched if isinstance(process, LocalProcess)]
        # A call to a frozen task can hold the GIL, and the kill would never come. The fork server ends any stray.
        killed = processes.kill_trees((target.handle for target in targets if target.handle), freeze_first=False)
        threads.wait_until(
            lambda: all(target.exit for target in targets) and not any(map(processes.is_alive, killed)),
            _TIMEOUT,
        )

    def rest(self) -> None:
        with self._lock:
            if not settings.keep_warm():
                self._cluster_server = None
            self._close(self._spares())

    def close(self) -> None:
        with self._lock:
            self._close(list(self._servers))

    def _server_for(self, environment: dict[str, str], fork: bool) -> _ForkServer:
        self._close([server for server in self._servers if server.ended and not server.loans])
        kind = _kind_for(environment, fork)
        suitable = (server for server in self._servers if server.kind == kind and not server.ended)
        chosen = next(suitable, None) or _ForkServer(environment, fork)
        self._servers = [*(server for server in self._servers if server is not chosen), chosen]
        return chosen

    def _start_from(
        self, server: _ForkServer | None, program: Program, on_change: Callable[[Process], None]
    ) -> Process:
        with self._lock:
            started = (
                server.start(program, on_change) if server in self._servers and server else "it has no fork server"
            )
        if isinstance(started, str):
            raise Error(f"{program.task or 'The controller'} could not be started: {started}.", "Try again.")
        return started

    def _lend(self, environment: dict[str, str], fork: bool) -> _ForkServer:
        with self._lock:
            server = self._server_for(environment, fork)
            server.loans += 1
            return server

    def _take_back(self, server: _ForkServer) -> None:
        with self._lock:
            server.loans -= 1
            spares = self._spares()
            # The next run is likely to be the last one again. More would only hold memory.
            self._close(spares[:-1] if settings.keep_warm() else spares)

    def _spares(self) -> list[_ForkServer]:
        return [server for server in self._servers if server is not self._cluster_server and not server.loans]

    def _close(self, servers: list[_ForkServer]) -> None:
        for server in servers:
            self._servers.remove(server)
            if server is self._cluster_server:
                self._cluster_server = None
            server.close()


class _Loan:
    """Holds a fork server from `prepare` to `rest`, whatever becomes of the cluster meanwhile."""

    def __init__(self, lender: LocalLauncher, fresh: bool) -> None:
        self._lender = lender
        self._fresh = fresh
        self._server: _ForkServer | None = None

    def prepare(self, environment: dict[str, str]) -> Callable[[], bool]:
        self.rest()
        self._server = self._lender._lend(environment, settings.fork_tasks() and not self._fresh)
        return self._server.check_ready

    def start(self, program: Program, on_change: Callable[[Process], None]) -> Process:
        return self._lender._start_from(self._server, program, on_change)

    def kill(self, launched: Iterable[Process]) -> None:
        self._lender.kill(launched)

    def rest(self) -> None:
        server, self._server = self._server, None
        if server:
            self._lender._take_back(server)


launcher = LocalLauncher()


@atexit.register
def _close_at_exit(owner: int = os.getpid()) -> None:
    if os.getpid() == owner:  # not in a child that the user forked
        launcher.close()

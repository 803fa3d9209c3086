"""The kernel's calls to one host's agent."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import queue
import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import psutil

from .._errors import Error
from .._util import processes, threads
from .._watchdog.client import watchdog
from . import protocol

_PARTING_TIMEOUT = 10


@dataclass(frozen=True)
class Disconnect:
    """How a link ended."""

    opened: bool  # whether an agent had spoken
    silent: bool
    code: int  # of ssh or srun
    words: str  # the end of its stderr


class AgentClient:
    """`take` gets the agent's news on the thread that reads answers, and gives what to do on one that may call."""

    def __init__(
        self,
        command: list[str],
        environment: Mapping[str, str],
        timeout: float,
        take: Callable[[dict[str, Any] | Disconnect], Callable[[], object] | None],
        explain: Callable[[Disconnect], Error],
    ) -> None:
        self.loss: Disconnect | None = None
        self.has_opened = False
        self._take = take
        self._explain = explain
        self._lock = threading.Lock()
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()  # an interrupt can't leave half a line in this
        self._serials = itertools.count()
        self._pending: dict[int, Future[Any]] = {}
        self._chores: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._heard = time.monotonic()
        self._liaison = subprocess.Popen(
            processes.helper_command("tfnb._remote.agent_proxy", os.getpid(), timeout, json.dumps(command)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
            start_new_session=True,  # away from Jupyter's interrupts, and from any terminal that ssh could prompt on
        )
        self._handle = psutil.Process(self._liaison.pid)
        watchdog.guard(self._handle)
        self._listener = threads.spawn("host", self._listen)
        threads.spawn("host-orders", self._send)
        threads.spawn("host-news", self._do_chores)

    @property
    def is_responsive(self) -> bool:
        """False from the first missed heartbeats on, long before the host counts as lost."""
        return not self.loss and time.monotonic() - self._heard < 3 * protocol.BEAT_INTERVAL

    def call(self, do: str, **arguments: Any) -> Future[Any]:
        """Every call ends, at the latest with the link."""
        answer: Future[Any] = Future()
        with self._lock:
            if self.loss:
                answer.set_exception(self._explain(self.loss))
                return answer
            serial = next(self._serials)
            self._pending[serial] = answer
        self._outbox.put(processes.encode_line({"do": do, "serial": serial, **arguments}))
        return answer

    def close(self) -> None:
        """Returns when the host has cleaned up, if it can be reached. If not, it will by itself."""
        self.call("leave")
        if self.has_opened:
            threads.wait_until(lambda: not self.is_responsive, _PARTING_TIMEOUT)
        if not self.loss:
            processes.kill_trees([self._handle])
        self._listener.join(_PARTING_TIMEOUT)

    def _send(self) -> None:
        assert self._liaison.stdin
        with contextlib.suppress(OSError), self._liaison.stdin as stream:
            for line in iter(self._outbox.get, b""):
                stream.write(line)
                stream.flush()

    def _listen(self) -> None:
        assert self._liaison.stdout
        messages, loss = processes.LineReader(self._liaison.stdout.fileno()), None
        while not messages.ended:
            for message in messages.read():
                if "lost" in message:
                    loss = Disconnect(self.has_opened, **message["lost"])
                else:
                    self._hear(message)
        code = self._liaison.wait()
        watchdog.release(self._liaison.pid)
        self._liaison.stdout.close()
        self._outbox.put(b"")
        with self._lock:
            self.loss = loss or Disconnect(self.has_opened, False, code, "tfnb's liaison process was ended")
        self._pass_on(self.loss)
        self._chores.put(None)
        while self._pending:
            self._pending.popitem()[1].set_exception(self._explain(self.loss))

    def _hear(self, message: dict[str, Any]) -> None:
        self._heard = time.monotonic()
        if not self.has_opened:
            self.has_opened = True
            watchdog.note_liaison(self._liaison.pid)
        if "serial" not in message:
            self._pass_on(message)
        elif "error" in message:
            self._pending.pop(message["serial"]).set_exception(Error(message["error"]))
        else:
            self._pending.pop(message["serial"]).set_result(message["value"])

    def _pass_on(self, news: dict[str, Any] | Disconnect) -> None:
        if chore := self._take(news):
            self._chores.put(chore)

    def _do_chores(self) -> None:
        for chore in iter(self._chores.get, None):
            chore()

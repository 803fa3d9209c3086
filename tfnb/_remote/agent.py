"""tfnb's one process on another host. It ends everything there when the connection closes or falls silent."""

import contextlib
import json
import os
import signal
import time
from typing import Any, NoReturn

import psutil

from .._errors import Error
from .._util import log, processes, threads
from .._util.child import LineReader, Message, encode_line
from .._util.logger import forward_log
from .agent_proxy import HEARTBEAT_INTERVAL
from .preflight import Preflight
from .service import AgentService

# These are quick, and their order matters. Any other call gets a thread of its own.
_IN_ORDER = ("signal", "resume_later", "resume_all", "reserve")
_BACKLOG = 4


def main() -> None:
    # Whatever else is printed, here or by a child, must not get in among the messages.
    output = os.dup(1)
    os.dup2(2, 1)
    _Agent(output).run()


class _Agent:
    """The loop that reads calls. A call names a method of `AgentService` or of `Preflight`."""

    def __init__(self, output: int) -> None:
        self._output = os.fdopen(output, "wb")
        self._outbox = threads.SerialQueue("outbox")
        self._in_order = threads.SerialQueue("calls")
        self._timeout = 60.0  # until the notebook has said
        self._cleanup_command: list[str] = []
        self._ending = False
        forward_log(self._send)
        self._preflight = Preflight()
        self._service = AgentService(self._send, lambda: len(self._outbox) < _BACKLOG)

    def run(self) -> NoReturn:
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(self, "_ending", True))
        threads.spawn("mirror", self._service.mirror_for_ever)
        calls, heard, heartbeat_due = LineReader(0), time.monotonic(), 0.0
        try:
            # Nothing in this loop may wait for the connection.
            while not (self._ending or calls.ended):
                if calls.wait(0.1):
                    heard = time.monotonic()
                    for call in filter(None, map(json.loads, calls.read())):
                        self._dispatch(**call)
                elif time.monotonic() - heard > self._timeout:
                    break
                if time.monotonic() > heartbeat_due:
                    heartbeat_due = time.monotonic() + HEARTBEAT_INTERVAL
                    self._send(usage=self._service.usage())
        finally:
            self._ending = True
            self._service.close()
            processes.clean_up(psutil.Process().children(), [str(self._service.root)], [self._cleanup_command])
            os._exit(0)

    def _dispatch(self, method: str, serial: int | None = None, **arguments: Any) -> None:
        if method == "configure":
            self._timeout, self._cleanup_command = arguments["timeout"], arguments["cleanup_command"]
            self._send(serial=serial, value=None)
        elif method == "leave":
            self._ending, self._cleanup_command = True, []
        elif method in _IN_ORDER:
            self._in_order.submit(self._call, method, serial, arguments)
        else:
            threads.spawn(method, self._call, method, serial, arguments)

    def _call(self, method: str, serial: int | None, arguments: dict[str, Any]) -> None:
        answer: Message
        try:
            owner = self._service if hasattr(self._service, method) else self._preflight
            answer = {"value": getattr(owner, method)(**arguments)}
        except Exception as error:
            log.debug("The call %r raised", method, exc_info=True)
            parts = [error.cause, error.fix] if isinstance(error, Error) else [f"{type(error).__name__}: {error}"]
            answer = {"error": parts}
        if serial is not None:
            self._send(serial=serial, **answer)

    def _send(self, **message: Any) -> None:
        self._outbox.submit(self._write, message)

    def _write(self, message: Message) -> None:
        if not self._ending:  # tasks that end with their host need no report of their own
            with contextlib.suppress(OSError):
                self._output.write(encode_line(message))
                self._output.flush()

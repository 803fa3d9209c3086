"""The local process between the kernel and one agent. Its arguments are the timeout and the launcher's command.

It sends the heartbeat and writes the logs, so neither stops while the kernel is stuck in a call that holds the GIL.
"""

import base64
import contextlib
import json
import queue
import signal
import subprocess
import time
from pathlib import Path

from .._launch.logs import LogWriter
from .._util import threads
from .._util.child import LineReader, Message, Parent, encode_line
from .._version import __version__
from .._watchdog.main import RESUME_SIGNAL

_OPENING_TIMEOUT = 60
HEARTBEAT_INTERVAL = 1.0
# The agent's first line, which a JSON line with its version follows. Whatever comes before it is a login script's.
_OPENING = b"tfnb-agent-speaking"
# What starts an agent. This must run in any Python, and with any version of tfnb.
BOOTSTRAP = (
    "import sys; sys.path[:] = filter(None, sys.path); import json, tfnb; "
    f'print(); print("{_OPENING.decode()}"); print(json.dumps(dict(version=tfnb.__version__))); sys.stdout.flush(); '
    f'tfnb.__version__ == "{__version__}" or sys.exit(1); '
    "import tfnb._remote.agent; tfnb._remote.agent.main()"
)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _AgentProxy(Parent()).run()


class _AgentProxy:
    """The relay of calls to the agent, and of its answers and reports to the kernel."""

    def __init__(self, kernel: Parent) -> None:
        self._kernel = kernel
        self._timeout = float(kernel.args[0])
        # It shares this process's stderr, which the kernel reads.
        self._command = subprocess.Popen(json.loads(kernel.args[1]), stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._to_agent: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._to_kernel = threads.SerialQueue("to-kernel")
        # Only the kernel names files of this host.
        self._logs: dict[str, LogWriter] = {}
        self._statuses: dict[str, str] = {}

    def run(self) -> None:
        signal.signal(RESUME_SIGNAL, lambda *_: self._to_agent.put({"method": "resume_all"}))
        threads.spawn("from-kernel", self._read_kernel)
        threads.spawn("to-agent", self._write_agent)
        silent = self._read_agent()
        if silent:
            self._command.terminate()
        self._to_agent.put(None)
        try:
            self._command.wait(3)
        except subprocess.TimeoutExpired:
            self._command.kill()
        self._to_kernel.submit(self._kernel.send, disconnect=self._command.wait(), silent=silent)
        sender = self._to_kernel.close()
        while sender.is_alive() and self._kernel.is_alive:
            sender.join(0.5)

    def _read_agent(self) -> bool:
        """Reads until the connection ends. Returns whether it did so by falling silent."""
        assert self._command.stdout
        reader, opened, messages = LineReader(self._command.stdout.fileno()), False, 0
        deadline = time.monotonic() + max(self._timeout, _OPENING_TIMEOUT)
        while self._kernel.is_alive and not reader.ended:
            if not reader.wait(0.2):
                if time.monotonic() > deadline:
                    return True
                continue
            for line in reader.read():
                if opened and line.startswith(b"{"):
                    with contextlib.suppress(ValueError):  # from something that a login script left running
                        self._handle(json.loads(line))
                        messages += 1
                opened = opened or line.strip() == _OPENING
            if messages > 1:  # the first is the version, which comes before the agent's slow imports
                deadline = time.monotonic() + self._timeout
        return False

    def _handle(self, message: Message) -> None:
        if "file" not in message:
            for log in list(self._logs.values()) if "serial" in message else ():
                log.report_loss()  # ahead of the answer that a cell's end waits for
            self._to_kernel.submit(self._kernel.send, **message)
            return
        with contextlib.suppress(KeyError, TypeError, OSError):  # its run is over
            data = base64.b64decode(message["data"])
            if message["file"] == "log":
                self._logs[message["key"]].write(data)
            else:
                Path(self._statuses[message["key"]]).write_bytes(data)

    def _notify(self, text: str) -> None:
        self._to_kernel.submit(self._kernel.send, notice=text)

    def _read_kernel(self) -> None:
        while self._kernel.is_alive:
            for call in self._kernel.receive(1):
                if call["method"] == "start":
                    key, program = call["key"], call["program"]
                    self._logs[key] = LogWriter(program["log"], program["log_limit"], program["task"], self._notify)
                    self._statuses[key] = program["status"]
                self._to_agent.put(call)

    def _write_agent(self) -> None:
        assert self._command.stdin
        with contextlib.suppress(OSError), self._command.stdin as stream:
            while True:
                try:
                    call = self._to_agent.get(timeout=HEARTBEAT_INTERVAL)
                except queue.Empty:
                    call = {}  # the heartbeat
                if call is None:
                    return
                stream.write(encode_line(call))
                stream.flush()

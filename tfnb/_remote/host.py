"""Another host, and the processes on it, as the kernel sees them."""

from __future__ import annotations

import math
import secrets
import signal
import time
from collections.abc import Callable, Iterable
from concurrent import futures
from dataclasses import asdict, dataclass
from typing import Any

from .._errors import Error
from .._launch.process import Exit, Process, Program, Usage
from .._stacks.collect import Stack
from .._util import threads
from .._watchdog.client import watchdog
from .client import AgentClient, Disconnect
from .launchers.base import Transport

_BRIEF_TIMEOUT = 10
_POLL = 0.001  # futures.wait would do, but an interrupt can leave its lock held


class RemoteProcess:
    def __init__(self, host: Host, on_change: Callable[[Process], None]) -> None:
        self.host = host
        self.key = secrets.token_hex(8)
        self.pid = 0
        self.exit: Exit | None = None
        self.frozen = False
        self.latest_usage: Usage | None = None
        self.resume_at: float | None = None
        self.on_change = on_change

    def is_frozen(self) -> bool:
        return self.frozen and not self.exit

    def signal(self, number: int) -> None:
        if not self.exit:
            sent = self.host.call("signal", key=self.key, number=int(number))
            if number == signal.SIGCONT:  # which takes effect at once on this host, and callers count on that
                wait_briefly([(self.host, sent)])

    def usage(self) -> Usage | None:
        return None if self.exit else self.latest_usage

    def stack(self, insist: bool) -> Stack | None:
        answer = self.host.call("stack", key=self.key, insist=insist)
        wait_briefly([(self.host, answer)])
        return answer.result() if answer.done() and not answer.exception() else None

    def resume_later(self, seconds: float | None) -> None:
        self.resume_at = None if seconds is None else time.monotonic() + seconds
        self.host.call("resume_later", key=self.key, seconds=seconds)


@dataclass(frozen=True)
class RemotePort:
    host: Host
    number: int
    address: str

    def release(self) -> None:
        if self.number in self.host.ports:
            self.host.ports.remove(self.number)
            self.host.call("release", number=self.number)


class Host:
    def __init__(self, name: str, transport: Transport, timeout: float) -> None:
        self.name = name
        self.address = ""
        self.gpus: list[str] = []
        self.ports: set[int] = set()
        self.processes: dict[str, RemoteProcess] = {}
        self._transport = transport
        self._timeout = timeout
        self.channel = self._connect()

    def _connect(self) -> AgentClient:
        transport = self._transport
        channel = AgentClient(
            transport.command(self.name), transport.environment, self._timeout, self._take, self._explain
        )
        channel.call("terms", timeout=self._timeout, farewell=transport.farewell)
        return channel

    def reconnect(self, raise_if_cancelled: Callable[[], object]) -> None:
        """A new agent, with the ports of the lost one."""
        self.channel = self._connect()
        try:
            for number in self.ports:
                self._reserve_again(number, raise_if_cancelled)
        except BaseException:
            self.channel.close()
            raise

    def _reserve_again(self, number: int, raise_if_cancelled: Callable[[], object]) -> None:
        deadline = time.monotonic() + self._timeout + _BRIEF_TIMEOUT  # by when the old agent has let go of it
        while True:
            try:
                self.ask(raise_if_cancelled, "reserve", own=self.address, number=number)
                return
            except Error:
                raise_if_cancelled()
                if self.channel.loss or time.monotonic() > deadline:
                    raise
            time.sleep(0.2)

    def call(self, do: str, **arguments: Any) -> futures.Future[Any]:
        return self.channel.call(do, **arguments)

    def ask(self, raise_if_cancelled: Callable[[], object], do: str, **arguments: Any) -> Any:
        return self.result(self.call(do, **arguments), raise_if_cancelled)

    def result(self, answer: futures.Future[Any], raise_if_cancelled: Callable[[], object]) -> Any:
        threads.wait_until(lambda: answer.done() or raise_if_cancelled(), math.inf, _POLL)
        if (error := answer.exception()) and not self.channel.loss:
            raise Error(f"On {self.name}: {error}")
        return answer.result()

    def reserve(self, raise_if_cancelled: Callable[[], object]) -> RemotePort:
        number = self.ask(raise_if_cancelled, "reserve", own=self.address)
        self.ports.add(number)
        return RemotePort(self, number, f"{self.address}:{number}")

    def start(self, lease: str, program: Program, on_change: Callable[[Process], None]) -> RemoteProcess:
        process = RemoteProcess(self, on_change)
        self.processes[process.key] = process
        try:
            files = {"log": program.log, "note": program.note}
            order = {"lease": lease, "key": process.key, "program": asdict(program), "files": files}
            process.pid = self.ask(lambda: None, "start", **order)
        except Error:
            self.processes.pop(process.key, None)
            raise
        return process

    def _explain(self, loss: Disconnect) -> Error:
        if not loss.opened:
            return self._transport.refusal(self.name, loss)
        cause = self._transport.cause_of(self.name, loss)
        return Error(
            f"{cause[0].upper()}{cause[1:]}.", self._transport.fix_hint or "Connect again with: %tfcluster restart"
        )

    def _take(self, news: dict[str, Any] | Disconnect) -> Callable[[], object] | None:
        if isinstance(news, Disconnect):
            changed, self.processes = list(self.processes.values()), {}
            for lost in changed:
                lost.exit = Exit(None, self._transport.cause_of(self.name, news), self._transport.fix_hint)
        elif "resumed" in news:
            return lambda: watchdog.handlers["resumed"](news["resumed"])
        elif "usage" in news:
            for key, listed in self.processes.copy().items():
                listed.latest_usage = Usage(**news["usage"][key]) if key in news["usage"] else None
            return None
        elif process := self.processes.get(news["changed"]):
            process.frozen, changed = news["frozen"], [process]
            if news["exit"]:
                process.exit = Exit(**news["exit"])
                del self.processes[process.key]
        else:
            return None
        return lambda: [process.on_change(process) for process in changed]


def wait_briefly(calls: Iterable[tuple[Host, futures.Future[Any]]]) -> None:
    """For what is not worth the wait until a silent host counts as lost."""
    pending = list(calls)
    threads.wait_until(
        lambda: all(answer.done() or not host.channel.is_responsive for host, answer in pending), _BRIEF_TIMEOUT, _POLL
    )

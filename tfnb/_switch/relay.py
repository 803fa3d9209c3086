"""Moves bytes between pairs of sockets: at once, or when their path lets them through."""

from __future__ import annotations

import contextlib
import fcntl
import heapq
import itertools
import math
import os
import select
import socket
import sys
import time
from collections import deque
from collections.abc import Callable
from select import POLLIN, POLLOUT
from typing import Any

from .links import Network, Path
from .protocol import BUFFER_LIMIT

_CHUNK = 1 << 20
_SMALL_READ = 1 << 14
_ENTRY_OVERHEAD = 300  # what Python needs for an entry of a queue, in bytes
# A connection reads this far ahead of its link, which then stays busy while the switch waits for a core.
_READ_AHEAD = 0.008
_MOST_READS = 8  # before other connections have their turn
_UNCOUNTED = memoryview(bytearray(8)).cast("Q")


class Relay:
    """The loop's sockets and timers, and the memory that connections share."""

    def __init__(self) -> None:
        self.connections: set[Connection] = set()
        self.buffered = 0
        self.deadline = 0.0
        # Not the selectors module, whose Python would run for every message.
        self._poller: Any = select.epoll() if sys.platform == "linux" else select.poll()
        self._callbacks: dict[int, Callable[[int], object]] = {}
        self._timers: list[tuple[float, int, _Flow]] = []
        self._serials = itertools.count()
        self.pipe = os.pipe() if sys.platform == "linux" else None
        if self.pipe:
            with contextlib.suppress(OSError):  # a user's pipes share a limit
                fcntl.fcntl(self.pipe[1], fcntl.F_SETPIPE_SZ, _CHUNK)

    def watch(self, descriptor: int, events: int, callback: Callable[[int], object]) -> None:
        """Calls back, with poll's flags, whenever the descriptor may be ready for those events."""
        (self._poller.modify if descriptor in self._callbacks else self._poller.register)(descriptor, events)
        self._callbacks[descriptor] = callback

    def unwatch(self, descriptor: int) -> None:
        if self._callbacks.pop(descriptor, None):
            self._poller.unregister(descriptor)

    def run_to_deadline(self) -> None:
        """Makes the callbacks, which may move `deadline`, and advances each flow whose time has come."""
        timers, callbacks, poll, clock = self._timers, self._callbacks, self._poller.poll, time.monotonic
        unit = 1 if sys.platform == "linux" else 1000
        while (left := self.deadline - clock()) > 0:
            if timers:  # epoll's own timeout is in whole milliseconds
                select.select([self._poller], [], [], max(0, min(left, timers[0][0] - clock())))
                left = 0
            for descriptor, events in poll(left * unit):
                if descriptor in callbacks:
                    callbacks[descriptor](events)
            if timers:
                self._advance_due(clock())

    def _advance_due(self, now: float) -> None:
        due = []
        while self._timers and self._timers[0][0] <= now:
            due.append(heapq.heappop(self._timers))
        for moment, _, flow in due:
            if moment == flow.wake_at:
                flow.wake_at = math.inf
                flow.advance()

    def update_paths(self) -> None:
        """Has every connection in a network take up its present settings."""
        while self._timers:  # each flow sets its own again
            self._timers.pop()[2].wake_at = math.inf
        for connection in list(self.connections):
            if connection.network:
                connection.update_paths()

    def wake(self, flow: _Flow, due: float) -> None:
        if due < flow.wake_at:
            flow.wake_at = due
            heapq.heappush(self._timers, (due, next(self._serials), flow))


class Connection:
    """A caller's socket and a server's, with a flow each way. `ends` are theirs in `network`, if there is one."""

    def __init__(
        self,
        relay: Relay,
        caller: socket.socket,
        server: socket.socket,
        network: Network | None,
        ends: tuple[int, int],
    ) -> None:
        self.relay, self.network, self.ends = relay, network, ends
        self.is_closed = False
        self._flows = requests, answers = _Flow(self, caller, server, ends), _Flow(self, server, caller, ends[::-1])
        requests.reverse, answers.reverse = answers, requests
        answers.keeps_last_words = bool(network and network.settings.keeps_last_words)
        requests.is_blocked = server.family != socket.AF_UNIX  # until it has connected
        relay.connections.add(self)
        self.update_paths()

    def update_paths(self) -> None:
        """Takes up the network's present settings, also for the bytes that are on their way."""
        if not self.is_closed and any(flow.is_abandoned() for flow in self._flows):
            self.close()
        for flow in self._flows:
            flow.update_path()
        for flow in self._flows:
            flow.advance()

    def close(self) -> None:
        if not self.is_closed:
            self.is_closed = True
            self.relay.connections.discard(self)
            for flow in self._flows:
                flow.close()


class _Flow:
    """One direction of a connection."""

    reverse: _Flow

    def __init__(
        self, connection: Connection, source: socket.socket, sink: socket.socket, ends: tuple[int, int]
    ) -> None:
        self._connection, self._relay, self._ends = connection, connection.relay, ends
        self.source, self._sink = source, sink
        network = connection.network
        self._counters, self._counter = (network.counters, network.counter_of(*ends)) if network else (_UNCOUNTED, 0)
        self.path: Path | None = None
        self.wake_at = math.inf
        self.is_blocked = False  # the sink takes no more for now
        # Otherwise a slowed connection ends as soon as its source hangs up: an interrupted op must not arrive later,
        # and a death must be seen through any delay or cut.
        self.keeps_last_words = False
        self._queue: deque[tuple[float, memoryview]] = deque()  # with the time at which each is due
        # Bytes are counted before they are sent, as their receiver may read the counts before this process runs again.
        self._is_first_counted = False  # the queue's first entry
        self._read_at = 0.0
        self._has_backlog = False  # the next read waits only for the link, not for the source
        self._bulk_pipe: tuple[int, int] | None = None  # after a large read
        self._has_ended = False
        self._wants_input = False
        self._events = 0  # those that the loop watches the source for

    def update_path(self) -> None:
        now, network, former = time.monotonic(), self._connection.network, self.path
        self.path = path = network.path(*self._ends, now) if network else None
        if not (path and former and (path.rate, path.delay) == (former.rate, former.delay)):
            latest = now + (path.delay if path else 0)
            self._queue = deque((min(due, latest), data) for due, data in self._queue)
            self._read_at = 0.0
        self._has_backlog = False

    def is_abandoned(self) -> bool:
        """Whether the source has hung up, and what it has sent is to be dropped."""
        if not self.path or self.keeps_last_words:
            return False
        poller = select.poll()
        poller.register(self.source, select.POLLRDHUP)
        return bool(poller.poll(0))

    def _on_ready(self, events: int) -> None:
        if events != POLLIN:
            if self.is_abandoned():
                self._connection.close()
            elif self.reverse.is_blocked:
                self.reverse.is_blocked = False
                self.reverse.advance()
        if events == POLLOUT or not self._wants_input:
            return
        if self.path:
            self.advance(is_readable=True)
            return
        # Nothing slows the flow, and its queue is empty. Every message of a cluster at full speed passes here.
        sent = 0
        try:
            if self._bulk_pipe:  # splice copies nothing, but is slower for a small message
                outlet, inlet = self._bulk_pipe
                size = os.splice(self.source.fileno(), inlet, _CHUNK)
                self._counters[self._counter] += size
                with contextlib.suppress(OSError):  # a failure shows again when the rest is sent
                    sent = os.splice(outlet, self._sink.fileno(), size)
                rest = os.read(outlet, size - sent) if sent < size else b""
            else:
                size = len(data := self.source.recv(_SMALL_READ))
                self._counters[self._counter] += size
                try:  # noqa: SIM105 (suppress is slow)
                    sent = self._sink.send(data)
                except OSError:
                    pass
                rest = data[sent:]
        except BlockingIOError:
            return
        except OSError:
            size, rest = 0, b""
        self._bulk_pipe = self._relay.pipe if size >= _SMALL_READ else None
        if rest or not size:
            self._has_ended, self._is_first_counted = not size, True
            self._hold(0.0, rest)
            self.advance()

    def advance(self, is_readable: bool = False) -> None:
        """Reads what the path takes, delivers what is due, and arranges to be called again."""
        if self._connection.is_closed:
            return
        path, now = self.path, time.monotonic()
        is_cut = bool(path and path.is_cut)
        if not is_cut:
            self._deliver(now)
            if path and (is_readable or self._has_backlog):
                self._read(path, now)
        # Neither gRPC nor ZeroMQ keeps half a connection.
        if self._has_ended and not self._queue:
            self._connection.close()
            return
        may_read = not is_cut and self._may_read()
        self._wants_input = may_read and not self._has_backlog and self._read_at <= now
        if may_read and not self._wants_input:
            self._relay.wake(self, self._read_at)
        if self._queue and not is_cut and not self.is_blocked:
            self._relay.wake(self, self._queue[0][0])
        self._watch()
        self.reverse._watch()

    def _may_read(self) -> bool:
        # An empty queue always has room, so that no connection can starve the others.
        has_room = not self._queue or (self.path and self._relay.buffered < BUFFER_LIMIT)
        return bool(has_room and not self._has_ended and not self.is_blocked)

    def _read(self, path: Path, now: float) -> None:
        network = self._connection.network
        assert network
        for _ in range(_MOST_READS):
            if self._read_at > now or not self._may_read():
                return
            is_full = self._relay.buffered >= BUFFER_LIMIT
            size = min(path.read_size, _SMALL_READ) if is_full else path.read_size
            try:
                data = self.source.recv(size)
            except BlockingIOError:
                self._has_backlog = False
                return
            except OSError:
                data = b""
            if self._has_backlog:
                network.note_backlog(path, len(data), path.idle_for(now))
            self._has_backlog, self._has_ended = len(data) == size, not data
            if data:
                sent_at = path.reserve(len(data), now)
                self._read_at = sent_at - _READ_AHEAD
                # TCP hands a stream over in pieces, so a short read on a busy link does not show that it has ended.
                self._has_backlog |= self._read_at > now
                self._hold(sent_at + path.delay, data)
                if self._relay.buffered >= BUFFER_LIMIT:
                    network.report_once("full", delay=path.delay)
                    self._has_backlog = False  # the wait that follows is not the machine's fault
            if not self._has_backlog:
                return

    def _hold(self, due: float, data: bytes) -> None:
        if data:
            self._queue.append((due, memoryview(data)))
            self._relay.buffered += len(data) + _ENTRY_OVERHEAD

    def _deliver(self, now: float) -> None:
        queue = self._queue
        while queue and queue[0][0] <= now and not self.is_blocked:
            due, data = queue[0]
            if not self._is_first_counted:
                self._counters[self._counter] += len(data)
                self._is_first_counted = True
            try:
                sent = self._sink.send(data)
            except BlockingIOError:
                sent = 0
            except OSError:
                # The sink's last words may still be on their way back, and the reverse flow closes after them.
                self._discard()
                continue
            self._relay.buffered -= sent
            if sent < len(data):
                queue[0] = due, data[sent:]
                self.is_blocked, self._has_backlog = True, False
            else:
                queue.popleft()
                self._is_first_counted = False
                self._relay.buffered -= _ENTRY_OVERHEAD

    def _discard(self) -> None:
        self._is_first_counted = False
        while self._queue:
            self._relay.buffered -= len(self._queue.pop()[1]) + _ENTRY_OVERHEAD

    def _watch(self) -> None:
        events = POLLIN * self._wants_input | POLLOUT * self.reverse.is_blocked
        if self.path and not self.keeps_last_words:
            events |= select.POLLRDHUP
        if events and events != self._events:
            self._relay.watch(self.source.fileno(), events, self._on_ready)
        elif self._events and not events:  # else a hang-up would be reported without end
            self._relay.unwatch(self.source.fileno())
        self._events = events

    def close(self) -> None:
        self._discard()
        self._wants_input = False
        self._relay.unwatch(self.source.fileno())
        self.source.close()

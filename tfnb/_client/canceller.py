"""Frees calls that wait for a task by breaking the connections, and sees those made again."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable

from .._launch.instance import Incarnation
from .._net import sockets
from .._spec.names import device_of
from .._tf import context
from .._util import logfilter
from .sessions import Sessions

_RECONNECT_TIMEOUT = 2
_GREETING_TIMEOUT = 0.5


class CallCanceller:
    def __init__(self, attached: Callable[[], list[Incarnation]], sessions: Sessions, updating: threading.Lock) -> None:
        self._attached = attached
        self._sessions = sessions
        self._updating = updating
        self._were_cut: set[Incarnation] = set()

    def cut(self) -> None:
        """Fails whatever call waits for a task. The op is cancelled there, and variables stay."""
        with logfilter.diverted():  # a session logs each broken call
            self._cut_once()
            self._sessions.outlast_retries(self._cut_once)

    def await_reconnection(self, instances: Iterable[Incarnation]) -> None:
        """If a cut hit a connection that was still being made, gRPC fails every call there for about a second."""
        if not self._were_cut:
            return
        deadline = time.monotonic() + _RECONNECT_TIMEOUT
        for instance in self._were_cut.intersection(instances):
            self._were_cut.discard(instance)
            while time.monotonic() < deadline and self._is_backing_off(instance):
                time.sleep(0.02)

    def _cut_once(self) -> None:
        # TensorFlow discards the tasks' variables if an update is cut.
        if self._updating.acquire(blocking=False):
            try:
                instances = self._attached()
                self._were_cut = set(instances)
                ends = [end for instance in instances for end in instance.endpoints]
                sockets.cut_connections([*self._sessions.proxies.addresses, *ends])
            finally:
                self._updating.release()

    def _is_backing_off(self, instance: Incarnation) -> bool:
        if instance.exit_reason:
            return False
        try:
            sockets.greet_grpc(instance.address, _GREETING_TIMEOUT)  # a call to a silent server would block
        except OSError:
            return False
        return self._updating.locked() or not context.can_call(device_of(instance.name))

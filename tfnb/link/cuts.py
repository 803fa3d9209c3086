"""Frees calls that wait for a task by breaking the connections, and sees those made again."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable

from .. import net, noise
from ..spec.names import device_of
from ..tfcompat import context
from .incarnation import Incarnation
from .sessions import Sessions

_RECONNECT_PATIENCE = 2
_GREETING_TIMEOUT = 0.5


class Cuts:
    def __init__(self, attached: Callable[[], list[Incarnation]], sessions: Sessions, updating: threading.Lock) -> None:
        self._attached = attached
        self._sessions = sessions
        self._updating = updating
        self._were_cut: set[Incarnation] = set()

    def cut(self) -> None:
        """Fails whatever call waits for a task. The op is cancelled there, and variables stay."""
        with noise.diverted():  # a session logs each broken call
            self._cut_once()
            self._sessions.outlast_retries(self._cut_once)

    def await_reconnection(self, lives: Iterable[Incarnation]) -> None:
        """If a cut hit a connection that was still being made, gRPC fails every call there for about a second."""
        if not self._were_cut:
            return
        deadline = time.monotonic() + _RECONNECT_PATIENCE
        for life in self._were_cut.intersection(lives):
            self._were_cut.discard(life)
            while time.monotonic() < deadline and self._is_backing_off(life):
                time.sleep(0.02)

    def _cut_once(self) -> None:
        # TensorFlow discards the tasks' variables if an update is cut.
        if self._updating.acquire(blocking=False):
            try:
                lives = self._attached()
                self._were_cut = set(lives)
                ends = [end for life in lives for end in life.endpoints]
                net.cut_connections([*self._sessions.detours.addresses, *ends])
            finally:
                self._updating.release()

    def _is_backing_off(self, life: Incarnation) -> bool:
        if life.fate:
            return False
        try:
            net.greet_grpc(life.address, _GREETING_TIMEOUT)  # a call to a silent server would block
        except OSError:
            return False
        return self._updating.locked() or not context.can_call(device_of(life.name))

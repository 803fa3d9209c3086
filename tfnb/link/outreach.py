"""The kernel's dealings with tasks that may be on other hosts."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Collection

from .. import gate, net, settings, threads
from ..guardian.handle import guardian
from .incarnation import Incarnation

_POLL = 0.05


class Outreach:
    """Tasks fetch tensors from the kernel's own server, which stays on loopback: a gate lets them through."""

    def __init__(
        self, port: net.Port, host: str, peers: Collection[str], attached: Callable[[], list[Incarnation]]
    ) -> None:
        timeout = settings.host_timeout()
        self.address = port.address
        self._gate = None
        if not net.is_loopback(host):
            self._gate, outer = gate.open_gate(host, [port.number], peers)
            self.address = net.join_address(host, outer[port.number])
        self._closed = threading.Event()
        guardian.note_distant_tasks(True)
        threads.spawn("outreach", self._watch, attached, timeout)

    def _watch(self, attached: Callable[[], list[Incarnation]], timeout: float) -> None:
        due = 0.0
        while not self._closed.wait(_POLL):
            lives = attached()
            # A lost host refuses nothing, so even the update that detaches its tasks would wait for it.
            if lost := [endpoint for life in lives if life.fate for endpoint in life.endpoints]:
                net.cut_connections(lost)
            if time.monotonic() > due:
                due = time.monotonic() + 1
                net.limit_silence([endpoint for life in lives for endpoint in life.endpoints], timeout)

    def admit(self, peers: Collection[str]) -> None:
        if self._gate:
            self._gate.admit(peers)

    def close(self) -> None:
        self._closed.set()
        guardian.note_distant_tasks(False)
        if self._gate:
            self._gate.close()


def bypass_proxy(addresses: Collection[str]) -> None:
    os.environ.update(net.proxy_bypass(os.environ, [net.split_address(address)[0] for address in addresses]))

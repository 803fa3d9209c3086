"""The kernel's dealings with tasks that may be on other hosts."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Collection

from .._launch.instance import Incarnation
from .._net import proxy, sockets
from .._util import settings, threads
from .._watchdog.client import watchdog

_POLL = 0.05


class RemoteAccess:
    """Tasks fetch tensors from the kernel's own server, which stays on loopback: a gate lets them through."""

    def __init__(
        self, port: sockets.Port, host: str, peers: Collection[str], attached: Callable[[], list[Incarnation]]
    ) -> None:
        timeout = settings.host_timeout()
        self.address = port.address
        self._proxy = None
        if not sockets.is_loopback(host):
            self._proxy, outer = proxy.open_proxy(host, [port.number], peers)
            self.address = sockets.join_address(host, outer[port.number])
        self._closed = threading.Event()
        watchdog.note_distant_tasks(True)
        threads.spawn("outreach", self._watch, attached, timeout)

    def _watch(self, attached: Callable[[], list[Incarnation]], timeout: float) -> None:
        due = 0.0
        while not self._closed.wait(_POLL):
            instances = attached()
            # A lost host refuses nothing, so even the update that detaches its tasks would wait for it.
            if lost := [endpoint for instance in instances if instance.exit_reason for endpoint in instance.endpoints]:
                sockets.cut_connections(lost)
            if time.monotonic() > due:
                due = time.monotonic() + 1
                sockets.limit_silence([endpoint for instance in instances for endpoint in instance.endpoints], timeout)

    def admit(self, peers: Collection[str]) -> None:
        if self._proxy:
            self._proxy.admit(peers)

    def close(self) -> None:
        self._closed.set()
        watchdog.note_distant_tasks(False)
        if self._proxy:
            self._proxy.close()


def bypass_proxy(addresses: Collection[str]) -> None:
    os.environ.update(sockets.proxy_bypass(os.environ, [sockets.split_address(address)[0] for address in addresses]))

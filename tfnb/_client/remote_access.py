"""Connects the kernel's own server with tasks on other hosts."""

import threading
import time
from collections.abc import Callable, Collection

from .._launch.tasks import TaskInstance
from .._net import proxy, sockets
from .._util import settings, threads
from .._watchdog.client import watchdog

_POLL = 0.05


class RemoteAccess:
    """A proxy by which tasks reach the kernel's own server, and a thread that drops connections to lost hosts."""

    def __init__(
        self, port: sockets.Port, host: str, peers: Collection[str], attached: Callable[[], list[TaskInstance]]
    ) -> None:
        timeout = settings.host_timeout()
        self.address = port.address
        self.proxy = None
        if not sockets.is_loopback(host):
            self.proxy, outer = proxy.open_proxy(host, [port.number], peers)
            self.address = sockets.join_address(host, outer[port.number])
        self._closed = threading.Event()
        with watchdog.editing() as listed:
            listed.has_remote_tasks = True
        threads.spawn("remote-access", self._watch, attached, timeout)

    def _watch(self, attached: Callable[[], list[TaskInstance]], timeout: float) -> None:
        due = 0.0
        while not self._closed.wait(_POLL):
            instances = attached()
            # A lost host refuses nothing, so even the update that detaches its tasks would wait for it.
            if lost := [endpoint for instance in instances if instance.exit_reason for endpoint in instance.endpoints]:
                sockets.break_connections(lost)
            if time.monotonic() > due:
                due = time.monotonic() + 1
                sockets.limit_silence([endpoint for instance in instances for endpoint in instance.endpoints], timeout)

    def close(self) -> None:
        self._closed.set()
        with watchdog.editing() as listed:
            listed.has_remote_tasks = False
        if self.proxy:
            self.proxy.close()

"""A way to a TF1 master on another host that leads through a port of this one.

A Session waits for ever for a master that is gone, and only an answer on its port frees it. On another host,
above all on a lost one, tfnb could give none.
"""

from __future__ import annotations

import socket
import threading

from .._launch.instance import Incarnation
from .._net import sockets
from .._net.proxy import Proxy


class SessionProxies:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._ports: dict[str, sockets.Port] = {}  # by the master's address, and for good: its sessions may live on
        self._proxies: dict[str, Proxy] = {}

    @property
    def addresses(self) -> list[str]:
        return [port.address for port in list(self._ports.values())]

    def open(self, master: Incarnation) -> str | None:
        """The address at which sessions find the master, unless that is on this host."""
        if sockets.is_loopback(sockets.split_address(master.endpoints[0])[0]):
            return None
        with self._lock:
            if master.address not in self._ports:
                self._ports[master.address] = sockets.Port()
            port = self._ports[master.address]
            if master.address not in self._proxies:
                self._proxies[master.address] = Proxy(
                    {socket.create_server((sockets.LOOPBACK, port.number)): master.address}, ()
                )
            return port.address

    def close(self, master: str) -> str:
        """Leaves the address at which sessions look for that master free, and returns it."""
        with self._lock:
            if gate := self._proxies.pop(master, None):
                gate.close()
            return self._ports[master].address if master in self._ports else master

    def close_all(self) -> None:
        for master in list(self._proxies):
            self.close(master)

"""A TCP proxy, which lets a cluster's own hosts, and no others, through to a port that listens on loopback.

It is a process of its own, because TensorFlow may wait for the traffic while it holds the GIL.
"""

import contextlib
import json
import mmap
import resource
import select
import socket
from collections.abc import Collection, Mapping

from .._util import threads
from .._util.child import Child, Parent
from . import sockets

_CHUNK = 1 << 20


class Proxy:
    """A process that takes over listening sockets, and relays each to its address. It ends with this process."""

    def __init__(self, routes: Mapping[socket.socket, str], peers: Collection[str]) -> None:
        addresses = {listener.fileno(): address for listener, address in routes.items()}
        self._listeners = list(routes)
        self._peers: list[str] = []
        self._child = Child(__name__, json.dumps(addresses), cwd="/", pass_fds=list(addresses))
        self._child.listen()
        self.admit(peers)

    def admit(self, peers: Collection[str]) -> None:
        self._peers = list(dict.fromkeys([*self._peers, *peers]))
        self._child.send(peers=self._peers)
        for listener in self._listeners:
            sockets.attach_filter(listener, self._peers)  # where that is allowed, others don't even see an open port

    def close(self) -> None:
        self._child.kill()
        for listener in self._listeners:
            listener.close()


def open_proxy(host: str, ports: Collection[int], peers: Collection[str]) -> tuple[Proxy, dict[int, int]]:
    """A proxy at the address `host`, and the port there that leads to each of `ports`."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    routes = {socket.create_server((host, 0), family=family): port for port in ports}
    outer = {port: listener.getsockname()[1] for listener, port in routes.items()}
    return Proxy({listener: f"{sockets.LOOPBACK}:{port}" for listener, port in routes.items()}, peers), outer


def main() -> None:
    with contextlib.suppress(ValueError, OSError):  # each engine takes ten descriptors
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    owner, peers = Parent(), {sockets.LOOPBACK}
    routes = {socket.socket(fileno=int(number)): address for number, address in json.loads(owner.args[0]).items()}
    poller = select.poll()  # the listeners keep the owner's numbers, which may be too high for select
    for descriptor in (owner.reader.fileno(), *map(socket.socket.fileno, routes)):
        poller.register(descriptor, select.POLLIN)
    while owner.is_alive:
        readable = [descriptor for descriptor, _ in poller.poll(500)]
        if owner.reader.fileno() in readable:
            peers.update(*(message["peers"] for message in owner.receive()))
            continue
        for listener in (listener for listener in routes if listener.fileno() in readable):
            with contextlib.suppress(OSError):
                caller, (source, *_) = listener.accept()
                if source in peers:
                    threads.spawn("relay", _relay, caller, routes[listener])
                else:
                    caller.close()


def _relay(caller: socket.socket, address: str) -> None:
    with caller, contextlib.suppress(OSError), socket.create_connection(sockets.split_address(address)) as server:
        caller.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for end in (caller, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        answers = threads.spawn("relay", _copy, server, caller)
        _copy(caller, server)
        answers.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    buffer = memoryview(mmap.mmap(-1, _CHUNK))  # takes memory only as it is used
    with contextlib.suppress(OSError):
        while size := source.recv_into(buffer):
            sink.sendall(buffer[:size])
    # Neither gRPC nor ZeroMQ keeps half a connection. This also wakes the thread for the other direction.
    for end in (source, sink):
        sockets.shut_down(end)

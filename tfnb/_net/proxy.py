"""A gate lets a cluster's own hosts, and no others, through to a port that listens on loopback.

It is a process of its own, because TensorFlow may wait for the traffic while it holds the GIL.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import mmap
import os
import resource
import select
import socket
import struct
import subprocess
import sys
from collections.abc import Collection, Mapping

from .._util import processes, threads
from . import sockets

_CHUNK = 1 << 20
_SO_ATTACH_FILTER = 26
# Classic BPF: load a byte or a word of the IP header, compare, and keep or drop the packet.
_LOAD_BYTE, _LOAD_WORD, _AND, _IF_EQUAL, _RETURN = 0x30, 0x20, 0x54, 0x15, 0x06
_IP_HEADER = -0x100000 & 0xFFFFFFFF
_KEEP, _DROP = (_RETURN, 0, 0, 0xFFFFFFFF), (_RETURN, 0, 0, 0)


class Proxy:
    """Takes over the listening sockets, and relays each to its address. It ends with the process that opened it."""

    def __init__(self, routes: Mapping[socket.socket, str], peers: Collection[str]) -> None:
        addresses = {listener.fileno(): address for listener, address in routes.items()}
        self._listeners = list(routes)
        self._peers: list[str] = []
        self._process = subprocess.Popen(
            processes.helper_command(__name__, os.getpid(), json.dumps(addresses)),
            stdin=subprocess.PIPE,
            bufsize=0,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            pass_fds=list(addresses),
            start_new_session=True,  # out of reach of signals that are meant for a task or the kernel
        )
        self.admit(peers)

    def admit(self, peers: Collection[str]) -> None:
        assert self._process.stdin
        self._peers = list(dict.fromkeys([*self._peers, *peers]))
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(processes.encode_line(self._peers))
        for listener in self._listeners:
            attach_filter(listener, self._peers)  # where that is allowed, strangers don't even see an open port

    def close(self) -> None:
        with self._process:
            self._process.kill()
        for listener in self._listeners:
            listener.close()


def open_proxy(host: str, ports: Collection[int], peers: Collection[str]) -> tuple[Proxy, dict[int, int]]:
    """A gate at the address `host`, and the port there that leads to each of `ports`."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    routes = {socket.create_server((host, 0), family=family): port for port in ports}
    outer = {port: listener.getsockname()[1] for listener, port in routes.items()}
    return Proxy({listener: f"{sockets.LOOPBACK}:{port}" for listener, port in routes.items()}, peers), outer


def attach_filter(listener: socket.socket, peers: Collection[str]) -> bool:
    """Has Linux drop what comes from neither loopback nor `peers`. Recent kernels allow that only to root."""
    if sys.platform != "linux" or any(":" in peer for peer in peers):
        return False
    ipv6 = []  # only from ::1
    for offset, word in ((8, 0), (12, 0), (16, 0), (20, 1)):
        ipv6 += [(_LOAD_WORD, 0, 0, _IP_HEADER + offset), (_IF_EQUAL, 1, 0, word), _DROP]
    program = [(_LOAD_BYTE, 0, 0, _IP_HEADER), (_AND, 0, 0, 0xF0), (_IF_EQUAL, len(ipv6) + 1, 0, 0x40), *ipv6, _KEEP]
    program.append((_LOAD_WORD, 0, 0, _IP_HEADER + 12))  # the IPv4 source
    for peer in (sockets.LOOPBACK, *peers):
        program += [(_IF_EQUAL, 0, 1, int.from_bytes(socket.inet_aton(peer))), _KEEP]
    program.append(_DROP)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    try:
        listener.setsockopt(
            socket.SOL_SOCKET, _SO_ATTACH_FILTER, struct.pack("HP", len(program), ctypes.addressof(code))
        )
    except OSError:
        return False
    return True


def main() -> None:
    with contextlib.suppress(ValueError, OSError):  # each engine takes ten descriptors
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    owner, admissions, peers = int(sys.argv[1]), processes.LineReader(0), {sockets.LOOPBACK}
    routes = {socket.socket(fileno=int(descriptor)): address for descriptor, address in json.loads(sys.argv[2]).items()}
    poller = select.poll()  # the listeners keep the owner's numbers, which may be too high for select
    for descriptor in (0, *map(socket.socket.fileno, routes)):
        poller.register(descriptor, select.POLLIN)
    while os.getppid() == owner and not admissions.ended:
        readable = [descriptor for descriptor, _ in poller.poll(500)]
        if 0 in readable:
            peers.update(*admissions.read())
            continue
        for listener in (listener for listener in routes if listener.fileno() in readable):
            with contextlib.suppress(OSError):
                visitor, (source, *_) = listener.accept()
                if source in peers:
                    threads.spawn("relay", _relay, visitor, routes[listener])
                else:
                    visitor.close()


def _relay(visitor: socket.socket, address: str) -> None:
    with visitor, contextlib.suppress(OSError), socket.create_connection(sockets.split_address(address)) as server:
        visitor.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for end in (visitor, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        answers = threads.spawn("relay", _pour, server, visitor)
        _pour(visitor, server)
        answers.join()


def _pour(source: socket.socket, sink: socket.socket) -> None:
    buffer = memoryview(mmap.mmap(-1, _CHUNK))  # takes memory only as it is used
    with contextlib.suppress(OSError):
        while size := source.recv_into(buffer):
            sink.sendall(buffer[:size])
    # Neither gRPC nor ZeroMQ keeps half a connection. This also wakes the thread for the other direction.
    for end in (source, sink):
        sockets.shut_down(end)

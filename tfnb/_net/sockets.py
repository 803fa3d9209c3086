"""Ports, and this process's own sockets: the only handle there is on TensorFlow's networking."""

import contextlib
import ctypes
import ipaddress
import os
import socket
import stat
import struct
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

LOOPBACK = "127.0.0.1"
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
_HTTP2_SETTINGS = 4
_SO_PEERNAME = 28
_SO_ATTACH_FILTER = 26
# Classic BPF: load a byte or a word of the IP header, compare, and keep or drop the packet.
_LOAD_BYTE, _LOAD_WORD, _AND, _IF_EQUAL, _RETURN = 0x30, 0x20, 0x54, 0x15, 0x06
_IP_HEADER = -0x100000 & 0xFFFFFFFF
_KEEP, _DROP = (_RETURN, 0, 0, 0xFFFFFFFF), (_RETURN, 0, 0, 0)


class Port:
    """A free port that stays reserved, so that its server can bind it late, and again after a restart."""

    def __init__(self, host: str = LOOPBACK, number: int = 0) -> None:
        self._holder = socket.socket(socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET)
        if self._holder.family == socket.AF_INET6:
            self._holder.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        # gRPC and ZeroMQ set SO_REUSEADDR too, so Linux lets them listen beside this socket, which never
        # listens itself, and gives the port to nobody else. BSD would route connections to the holder.
        self._holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._holder.bind(("", number))  # on every address, since gRPC listens on all and fails if one is taken
        self.number: int = self._holder.getsockname()[1]
        self.address = f"{host}:{self.number}"
        if sys.platform != "linux":
            self.release()

    def release(self) -> None:
        self._holder.close()


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def hosts_of(addresses: Iterable[str]) -> list[str]:
    return [split_address(address)[0] for address in addresses]


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(ip: str) -> bool:
    with contextlib.suppress(ValueError):  # a name
        return ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback
    return False


def source_toward(ip: str) -> str:
    """The address that this host calls `ip` from. Nothing is sent."""
    with socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET, socket.SOCK_DGRAM) as sock:
        sock.connect((ip, 9))
        return sock.getsockname()[0]


def canonical(address: str) -> str:
    """An address or a ``grpc://`` target, as tfnb spells addresses."""
    return address.removeprefix("grpc://").replace("localhost:", f"{LOOPBACK}:")


def is_listening(address: str) -> bool:
    try:
        socket.create_connection(split_address(address), 1).close()
    except OSError:
        return False
    return True


def greet_grpc(address: str, timeout: float) -> None:
    """Raises OSError unless a gRPC server answers, as a live one does however busy."""
    with socket.create_connection(split_address(address), timeout) as connection:
        connection.sendall(_HTTP2_GREETING)
        if connection.recv(9)[3:4] != bytes([_HTTP2_SETTINGS]):
            raise ConnectionError(0, "what listens there does not speak gRPC")


def listeners(port: int) -> Iterator[socket.socket]:
    """Copies of this process's listening sockets on the port. Each is closed when the next is taken."""
    for sock in _own_sockets():
        if sock.getsockname()[1] == port and sock.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
            yield sock


def restrict_to_loopback(address: str, allowed: Collection[str] = ()) -> bool:
    """Shuts other hosts out of this process's listener on `address`. Returns whether that worked.

    A TensorFlow server listens on every interface, whatever address it was given, and runs any graph that it
    is sent. Binding the socket to a device afterwards needs no privilege from Linux 5.7 on. Connections that
    are already open are ended, but for those from `allowed`.
    """
    _, port = split_address(address)
    restricted = False
    try:
        for sock in listeners(port):
            # Only root may bind a socket a second time, even to the same device.
            if sock.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16).rstrip(b"\0") != b"lo":
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
            restricted = True
    except (AttributeError, OSError):
        return False
    close_foreign_connections(port, allowed)
    return restricted


def attach_filter(listener: socket.socket, peers: Collection[str]) -> bool:
    """Has Linux drop what comes from neither loopback nor `peers`. Recent kernels allow that only to root."""
    if sys.platform != "linux" or any(":" in peer for peer in peers):
        return False
    ipv6 = []  # only from ::1
    for offset, word in ((8, 0), (12, 0), (16, 0), (20, 1)):
        ipv6 += [(_LOAD_WORD, 0, 0, _IP_HEADER + offset), (_IF_EQUAL, 1, 0, word), _DROP]
    program = [(_LOAD_BYTE, 0, 0, _IP_HEADER), (_AND, 0, 0, 0xF0), (_IF_EQUAL, len(ipv6) + 1, 0, 0x40), *ipv6, _KEEP]
    program.append((_LOAD_WORD, 0, 0, _IP_HEADER + 12))  # the IPv4 source
    for peer in (LOOPBACK, *peers):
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


def close_foreign_connections(port: int, allowed: Collection[str]) -> None:
    """Closes connections that were accepted before the port was restricted."""
    for sock in _own_sockets():
        peer = _peer(sock)
        if peer and sock.getsockname()[1] == port and peer[0] not in allowed and not is_loopback(peer[0]):
            shut_down(sock)


def break_connections(addresses: Collection[str]) -> None:
    """Breaks this process's connections to `addresses`. gRPC fails the calls on them, and reconnects."""
    for sock in _connections_to(addresses):
        shut_down(sock)


def limit_silence(addresses: Collection[str], seconds: float) -> None:
    """Has Linux break this process's connections to `addresses` if their host goes silent for that long.

    Otherwise a call across a cut link waits for a quarter of an hour, or for ever, and maybe with the GIL held.
    """
    if sys.platform != "linux":
        return
    for sock in _connections_to(addresses):
        with contextlib.suppress(OSError):
            if sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL) != 1:  # else it would start the clock again
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(seconds * 1000))
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 2)
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 1)
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)


def proxy_bypass(environment: Mapping[str, str], hosts: Collection[str] = ()) -> dict[str, str]:
    """The variable that keeps gRPC from sending a cluster's traffic to ``http_proxy``, where it would hang."""
    # gRPC reads no_proxy only when no_grpc_proxy is unset, and never reads NO_PROXY.
    listed = environment.get("no_grpc_proxy", environment.get("no_proxy", "")).split(",")
    return {"no_grpc_proxy": ",".join(dict.fromkeys(filter(None, [*listed, "localhost", LOOPBACK, *hosts])))}


def _connections_to(addresses: Collection[str]) -> Iterator[socket.socket]:
    peers = {split_address(address) for address in addresses}
    return (sock for sock in _own_sockets() if (_peer(sock) or _pending_peer(sock)) in peers)


def _own_sockets() -> Iterator[socket.socket]:
    # Claiming that the socket is non-blocking keeps Python from changing the mode of the original.
    kind = socket.SOCK_STREAM | getattr(socket, "SOCK_NONBLOCK", 0)
    for entry in list(Path("/dev/fd").iterdir()):
        try:
            # Never copy a file's descriptor: closing the copy would drop the process's locks on that file.
            if not stat.S_ISSOCK(os.fstat(int(entry.name)).st_mode):
                continue
            copy = os.dup(int(entry.name))
        except OSError:
            continue
        try:
            sock = socket.socket(type=kind, fileno=copy)
        except OSError:
            os.close(copy)
            continue
        with sock:
            if sock.family in (socket.AF_INET, socket.AF_INET6):
                yield sock


def _peer(sock: socket.socket) -> tuple[str, int] | None:
    try:
        host, port = sock.getpeername()[:2]
    except OSError:
        return None
    return host.removeprefix("::ffff:"), port


def _pending_peer(sock: socket.socket) -> tuple[str, int] | None:
    """The address that a socket is still trying to connect to."""
    if sys.platform != "linux":
        return None
    size, where = (16, slice(4, 8)) if sock.family == socket.AF_INET else (28, slice(8, 24))
    try:
        raw = sock.getsockopt(socket.SOL_SOCKET, _SO_PEERNAME, size)
    except OSError:
        return None
    return socket.inet_ntop(sock.family, raw[where]).removeprefix("::ffff:"), struct.unpack("!H", raw[2:4])[0]


def shut_down(sock: socket.socket) -> None:
    with contextlib.suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)

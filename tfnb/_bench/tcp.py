"""A bare TCP connection between two tasks, as the baseline for TensorFlow's transfers.

The port is open for a few seconds at most, takes one caller that knows the token, and discards what it gets.
A failure of the network is returned, not raised: the benchmark goes on without the socket.
"""

import contextlib
import hmac
import mmap
import socket
import struct
import time
from collections.abc import Sequence

from .._util import threads

_TIMEOUT = 10.0
_WARM_UPS = 2
_SIZE = struct.Struct("!Q")


def is_free() -> bool:
    """Does nothing: running it on a task shows that the task takes Python calls."""
    return True


def listen(host: str, token: bytes) -> int | OSError:
    """Opens a port, on the interface by which the cluster knows this task, and returns its number."""
    try:
        family, *_, address = socket.getaddrinfo(host.strip("[]"), 0, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except OSError as error:
        return error
    port: int = listener.getsockname()[1]
    threads.spawn("bench-socket", _receive, listener, token)
    return port


def _receive(listener: socket.socket, token: bytes) -> None:
    with contextlib.suppress(OSError):
        with listener:
            listener.settimeout(_TIMEOUT)
            connection, _ = listener.accept()
        with connection:
            connection.settimeout(_TIMEOUT)
            if not hmac.compare_digest(connection.recv(len(token)), token):
                return
            connection.settimeout(None)  # with a timeout, MSG_WAITALL returns early
            connection.sendall(b"!")
            buffer: mmap.mmap | bytearray = bytearray()
            while len(header := connection.recv(_SIZE.size, socket.MSG_WAITALL)) == _SIZE.size:
                (size,) = _SIZE.unpack(header)
                buffer = buffer if len(buffer) == size else _buffer(size)
                connection.recv_into(buffer, size, socket.MSG_WAITALL)
                connection.sendall(b"!")


def send(address: tuple[str, int], token: bytes, sizes: Sequence[int], rounds: int) -> list[list[float]] | OSError:
    """Sends messages of each size, and returns the seconds until the other end had all of each."""
    try:
        with socket.create_connection((address[0].strip("[]"), address[1]), _TIMEOUT / 2) as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            _exchange(connection, token)
            connection.settimeout(None)
            return [_time(connection, size, rounds) for size in sizes]
    except OSError as error:
        return error


def _time(connection: socket.socket, size: int, rounds: int) -> list[float]:
    with _buffer(_SIZE.size + size) as message:
        message[:: mmap.PAGESIZE] = b"\1" * len(range(0, len(message), mmap.PAGESIZE))  # else all are one zero page
        message[: _SIZE.size] = _SIZE.pack(size)
        return [_exchange(connection, message) for _ in range(_WARM_UPS + rounds)][_WARM_UPS:]


def _exchange(connection: socket.socket, message: bytes | mmap.mmap) -> float:
    began = time.perf_counter()
    connection.sendall(message)
    if not connection.recv(1):
        raise ConnectionResetError("the connection was closed")
    return time.perf_counter() - began


def _buffer(size: int) -> mmap.mmap:
    """Allocates memory that goes straight back to the system when it is freed."""
    return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)

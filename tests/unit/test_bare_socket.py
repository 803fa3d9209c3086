"""The plain TCP transfer that %tfbench compares with."""

import socket

import pytest

from tfnb._bench import tcp


def test_the_bare_socket_serves_only_one_caller_with_the_token():
    port = tcp.listen("127.0.0.1", b"right")
    assert isinstance(tcp.send(("127.0.0.1", port), b"wrong", [10], 1), ConnectionError)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
    times = tcp.send(("127.0.0.1", tcp.listen("127.0.0.1", b"right")), b"right", [10, 1_000_000], 3)
    assert list(map(len, times)) == [3, 3]

"""The filter that says who may reach a port."""

import socket

from tfnb._net import sockets

from ..support.requirements import unavailable


def test_the_filter_lets_in_loopback_and_peers_only():
    def gets_in(source, target):
        try:
            socket.create_connection((target, listener.getsockname()[1]), 0.5, (source, 0)).close()
        except TimeoutError:
            return False
        return True

    with socket.create_server(("", 0), family=socket.AF_INET6, dualstack_ipv6=True) as listener:
        if not sockets.attach_filter(listener, ["127.0.0.3"]):
            unavailable("this kernel lets only root filter a TCP socket")
        assert [gets_in(f"127.0.0.{last}", "127.0.0.1") for last in (1, 2, 3)] == [True, False, True]
        assert gets_in("::1", "::1")

"""A reserved port is one that a TensorFlow server, which listens on every address, can bind."""

import contextlib
import socket

import pytest

from tfnb._net.sockets import Port

ADDRESSES = [("127.0.0.2", socket.AF_INET), *([("::1", socket.AF_INET6)] if socket.has_dualstack_ipv6() else [])]


@pytest.mark.parametrize(("address", "family"), ADDRESSES)
def test_a_port_that_is_taken_on_another_address_is_not_reserved(address, family):
    with socket.create_server((address, 0), family=family) as other, pytest.raises(OSError, match="in use"):
        Port(number=other.getsockname()[1])


@pytest.mark.parametrize(("address", "family"), ADDRESSES)
def test_a_reserved_port_is_not_given_out_on_another_address(address, family):
    with contextlib.ExitStack() as stack, socket.socket(family) as other:
        stack.callback((port := Port()).release)
        with pytest.raises(OSError, match="in use"):
            other.bind((address, port.number))

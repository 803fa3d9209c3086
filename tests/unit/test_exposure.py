"""Confining a port to this host."""

import os
import subprocess
import sys

from ..support.requirements import require_program


def test_a_port_can_be_confined_twice_without_privilege():
    code = """
import socket
from tfnb._net import sockets
listener = socket.create_server(("", 0))
print(*(sockets.restrict_to_loopback(f":{listener.getsockname()[1]}") for _ in range(2)))
"""
    unprivileged = [] if os.geteuid() else [require_program("setpriv"), "--bounding-set=-net_admin,-net_raw"]
    assert subprocess.check_output([*unprivileged, sys.executable, "-c", code]).split() == [b"True"] * 2

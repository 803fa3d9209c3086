"""No port of a local cluster is reachable from another host."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
from pathlib import Path

import pytest

from .conftest import PRELUDE, require_program, unavailable

HOST, STRANGER = "198.51.100.1", "198.51.100.2"
PROBE = """
import json, socket, sys
def is_open(port):
    with socket.socket() as probe:
        probe.settimeout(5)
        return probe.connect_ex((sys.argv[1], port)) == 0
print(json.dumps([port for port in map(int, sys.argv[2:]) if is_open(port)]))
"""


@pytest.fixture
def two_hosts():
    """The command prefixes of two network namespaces that share a wire, and nothing else."""
    ip = require_program("ip")
    spaces = [f"tfnb-{secrets.token_hex(3)}" for _ in range(2)]
    with contextlib.ExitStack() as stack:
        for space in spaces:
            if subprocess.run([ip, "netns", "add", space], capture_output=True).returncode:
                unavailable("making network namespaces needs root")
            stack.callback(subprocess.run, [ip, "netns", "delete", space], check=True)
        commands = [f"link add wire netns {spaces[0]} type veth peer name wire netns {spaces[1]}"]
        for space, address in zip(spaces, (HOST, STRANGER), strict=True):
            commands += [
                f"-n {space} {rest}"
                for rest in (f"addr add {address}/24 dev wire", "link set wire up", "link set lo up")
            ]
        for command in commands:
            subprocess.run([ip, *command.split()], check=True)
        yield [[ip, "netns", "exec", space] for space in spaces]


def listening_ports(kernel):
    """Every listener in the kernel's namespace, where nothing else runs."""
    tables = [Path(f"/proc/{kernel.process.pid}/net/{name}") for name in ("tcp", "tcp6")]
    rows = [row.split() for table in tables if table.exists() for row in table.read_text().splitlines()[1:]]
    return {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == "0A"}


def open_ports(prefix, address, ports):
    return set(json.loads(subprocess.check_output([*prefix, sys.executable, "-c", PROBE, address, *map(str, ports)])))


def test_no_port_is_reachable_from_another_host(two_hosts, new_kernel):
    host, stranger = two_hosts
    kernel = new_kernel(prefix=host)
    assert "can't keep" not in kernel.run(PRELUDE + "%tfcluster start 2 1\n%tfcluster restart ps").stderr
    kernel.run("%%tftask\ntf.ones(1) + 1")
    # A server that tfnb did not start shows that the stranger can see an open port.
    kernel.run("plain = tf.distribute.Server.create_local_server()")
    control = int(kernel.value("plain.target").rpartition(":")[2])
    tasks = {int(address.rpartition(":")[2]) for address in kernel.value("[t.address for t in tfnb.current().tasks]")}

    ports = listening_ports(kernel)
    assert ports > tasks | {control}
    assert open_ports(host, "127.0.0.1", ports) == ports
    assert open_ports(stranger, HOST, ports) == {control}


def test_start_warns_where_ports_cannot_be_confined(new_kernel):
    kernel = new_kernel()
    cell = kernel.run("import socket\ndel socket.SO_BINDTODEVICE  # as on macOS\n%load_ext tfnb\n%tfcluster start 1")
    assert "can't keep TensorFlow's ports to this host" in cell.stderr


def test_a_port_can_be_confined_twice_without_privilege():
    code = """
import socket
from tfnb import net
listener = socket.create_server(("", 0))
print(*(net.confine_to_loopback(f":{listener.getsockname()[1]}") for _ in range(2)))
"""
    unprivileged = [] if os.geteuid() else [require_program("setpriv"), "--bounding-set=-net_admin,-net_raw"]
    assert subprocess.check_output([*unprivileged, sys.executable, "-c", code]).split() == [b"True"] * 2

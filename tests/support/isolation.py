"""The check that a server, and what it starts, can neither see nor signal the tests."""

import json
import os
import sys
from pathlib import Path

from .processes import inner_pids

# Signal 0 is not delivered: it only asks whether a signal could be.
_PROBE = """
import json, os, sys
tests, their_namespace = int(sys.argv[1]), sys.argv[2]
entry = f"/proc/{tests}/ns/pid"
# Inside a namespace, that number may belong to another process.
is_another = os.path.exists(entry) and os.readlink(entry) != their_namespace
try:
    os.kill(tests, 0)
    signals = not is_another
except ProcessLookupError:
    signals = False
print("\\nPROBED", json.dumps({
    "shares the namespace": os.readlink("/proc/self/ns/pid") == their_namespace,
    "sees the tests": os.path.exists(entry) and not is_another,
    "can signal the tests": signals,
    "has a group or a session outside": not (os.getpgrp() and os.getsid(0)),
}))
"""


def probe_command():
    return [sys.executable, "-c", _PROBE, str(os.getpid()), str(Path("/proc/self/ns/pid").readlink())]


def leaks(output):
    """The ways in which the probe that wrote this could reach the tests."""
    return [way for way, is_open in json.loads(output.partition("PROBED")[2]).items() if is_open]


def assert_servers_are_isolated(network, host, *names):
    servers = [process for process in network.processes(host) if process.name() in names]
    assert {server.name() for server in servers} == set(names)
    for server in servers:
        assert inner_pids(server) and [1] in map(inner_pids, server.parents()), server

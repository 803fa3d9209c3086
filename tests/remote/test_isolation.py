"""The PID namespace that each server of the tests runs in."""

import subprocess
import sys

import pytest

from ..support import pid_one
from ..support.hosts import Network
from ..support.isolation import leaks, probe_command
from ..support.kernel import TIMEOUT, wait_for
from ..support.processes import NotOwn, inner_pids, is_running, own_in_network


@pytest.fixture
def network():
    with Network() as network:
        yield network


def said(network, log):
    return (network.folder / f"{log}.log").read_text()


@pytest.mark.parametrize("host", ["a", "b"])
def test_a_server_can_neither_see_nor_signal_the_tests(network, host):
    assert network.spawn(host, probe_command(), "probe").wait(TIMEOUT) == 0, said(network, "probe")
    assert not leaks(said(network, "probe"))


def test_the_probe_tells_when_it_is_not_isolated():
    found = leaks(subprocess.check_output(probe_command(), text=True))
    assert {"shares the namespace", "sees the tests", "can signal the tests"} <= set(found)


def test_no_server_starts_outside_a_namespace():
    result = subprocess.run([sys.executable, pid_one.__file__, "echo", "ran"], capture_output=True, text=True)
    assert result.returncode and not result.stdout and "not a new PID namespace" in result.stderr


def test_a_hosts_pid_is_translated_its_orphans_are_reaped_and_all_end_with_the_server(network):
    server = network.spawn("a", ["sh", "-c", "(sleep 600 & echo $!); (sleep 601 & echo $!); exec sleep 602"], "sh")
    wait_for(lambda: said(network, "sh").count("\n") == 2, "the orphans")
    first, second = (network.process("a", int(pid)) for pid in said(network, "sh").split())
    wait_for(lambda: inner_pids(first.parent()) == [1], "the adoption")
    wait_for(lambda: (first.cmdline(), second.cmdline()) == (["sleep", "600"], ["sleep", "601"]), "their programs")
    with pytest.raises(NotOwn):
        own_in_network(first.pid, network.namespace_file("b"))
    first.kill()
    wait_for(lambda: not first.is_running(), "the orphan to be reaped", 20)  # a zombie counts as running
    assert is_running(second)
    server.kill()
    wait_for(lambda: not network.processes("a"), "the namespace to end", 20)

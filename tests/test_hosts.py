"""The options that say where a cluster runs, and the filter that says who may reach it."""

import socket
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfnb import Error, gate
from tfnb.magics import line, starting
from tfnb.spec.hosts import Destination, spread
from tfnb.spec.shape import Shape

from .conftest import unavailable

SHAPE = Shape.parse("4 2")


def destination(options):
    given = starting.start_arguments(line.split(f"4 2 {options}", {}))
    return Destination.checked(SHAPE, *(given[name] for name in ("launcher", "hosts", "python", "slurm")))


@pytest.mark.parametrize(
    ("options", "homes"),
    [
        ("--hosts a,b", "ababab"),
        ("--hosts 'a, b,a,'", "ababab"),
        ("--hosts a --hosts b,c", "abcabc"),
        ("--hosts a,b --hosts ps=c", "ababcc"),
        ("--hosts a,b,ps=c,d", "ababcd"),
        ("--hosts 'worker=a ps=a,b'", "aaaaba"),
    ],
)
def test_where_tasks_go(options, homes):
    pins = destination(options).hosts
    assert "".join(spread(SHAPE.names, pins.get("", ()), pins).values()) == homes


@given(st.lists(st.integers(1, 9), min_size=1, max_size=4), st.integers(1, 7))
def test_each_job_and_the_whole_are_spread_evenly(counts, number):
    shape, hosts = Shape.of({f"j{job}": count for job, count in enumerate(counts)}), list("abcdefg"[:number])
    homes = spread(shape.names, hosts, {})
    for start in ("j", *shape.jobs):
        loads = Counter(host for name, host in homes.items() if name.startswith(start))
        assert max(loads.values()) - min(loads[host] for host in hosts) <= 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--hosts=-oProxyCommand=x", "not the name of a host"),
        ("--hosts 'a;b'", "not the name of a host"),
        ("--hosts 'a$(b)'", "not the name of a host"),
        ("--hosts ''", "No host is given for worker, ps"),
        ("--hosts worker=a", "No host is given for ps"),
        ("--hosts a --hosts workers=b", "Did you mean worker"),
        ("--launcher ssh", "needs hosts"),
        ("--launcher Slurm", "Did you mean slurm"),
        ("--launcher slurm --hosts a", "nodelist"),
        ("--hosts a --partition p", "--launcher slurm"),
        ("--python /bin/python", "for other hosts"),
        ("--launcher slurm --nodes 7", "from 1 to 6"),
        ("--launcher slurm --slurm ntasks=3", "can't pass --ntasks"),
        ("--launcher slurm --slurm 'a b=c'", "not an option of Slurm"),
        ("--gpus 0,1", "CUDA_VISIBLE_DEVICES=0,1"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(Error, match=message):
        destination(options)


def test_python_and_the_magic_agree():
    by_job = Destination.checked(SHAPE, None, {"worker": ["me@a", "ssh://b:22"], "ps": "c"}, None, None)
    assert by_job == destination("--hosts worker=me@a,ssh://b:22 --hosts ps=c")
    slurm = Destination.checked(SHAPE, "slurm", None, None, {"nodes": 2, "mem_per_cpu": "1G", "exclusive": True})
    assert slurm == destination("--launcher slurm --nodes 2 --slurm mem-per-cpu=1G --slurm exclusive")


def test_the_filter_lets_in_loopback_and_peers_only():
    def gets_in(source, target):
        try:
            socket.create_connection((target, listener.getsockname()[1]), 0.5, (source, 0)).close()
        except TimeoutError:
            return False
        return True

    with socket.create_server(("", 0), family=socket.AF_INET6, dualstack_ipv6=True) as listener:
        if not gate.attach_filter(listener, ["127.0.0.3"]):
            unavailable("this kernel lets only root filter a TCP socket")
        assert [gets_in(f"127.0.0.{last}", "127.0.0.1") for last in (1, 2, 3)] == [True, False, True]
        assert gets_in("::1", "::1")

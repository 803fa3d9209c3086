"""The check that the tests make before they signal a process."""

import os
import subprocess
import sys

import psutil
import pytest

from ..support.processes import NotOwn, own, own_in_network

# Each waits for the end of its input, so that no test here has to signal it.
PARENT = """
import subprocess, sys
child = subprocess.Popen(["cat"])
print(child.pid, flush=True)
sys.argv[1:] or child.wait()
"""


def start(*arguments):
    return subprocess.Popen([sys.executable, "-c", PARENT, *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def test_children_and_grandchildren_are_own():
    with start() as child:
        grandchild = int(child.stdout.readline())
        assert own(child.pid).pid == child.pid
        assert own(grandchild) == own(grandchild, own(child.pid)) == psutil.Process(grandchild)


@pytest.mark.parametrize("pid", [None, -1, 0, 1, "2"])
def test_init_and_what_stands_for_several_processes_are_refused(pid):
    with pytest.raises(NotOwn):
        own(pid)


def test_this_process_and_its_parent_are_refused():
    for pid in (os.getpid(), os.getppid()):
        with pytest.raises(NotOwn):
            own(pid)


def test_the_child_of_another_is_refused():
    with start() as first, start() as second, pytest.raises(NotOwn):
        own(int(second.stdout.readline()), own(first.pid))


def test_an_orphan_and_the_process_that_adopts_it_are_refused():
    with start("exit at once") as child:
        orphan = psutil.Process(int(child.stdout.readline()))
        child.wait()
        for pid in (orphan.pid, orphan.ppid()):
            with pytest.raises(NotOwn):
                own(pid)


def test_the_network_of_this_process_makes_nothing_own():
    with start() as child, pytest.raises(NotOwn):
        own_in_network(int(child.stdout.readline()), "/proc/self/ns/net")

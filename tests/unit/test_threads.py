"""Waits that an interrupt can't spoil."""

import contextlib
import itertools
import sys

from tfnb._util import threads


def interrupted_at(step, work):
    """Raises KeyboardInterrupt at that step of the work's Python code. False if it has fewer."""
    steps = itertools.count()

    def trace(*_):
        if next(steps) == step:
            raise KeyboardInterrupt
        return trace

    with contextlib.suppress(KeyboardInterrupt):
        sys.settrace(trace)
        work()
        sys.settrace(None)
        return False
    return True


def test_a_flag_works_wherever_an_interrupt_has_struck():
    for step in itertools.count():
        flag = threads.Flag()
        struck = interrupted_at(step, lambda flag=flag: (flag.wait(0.001), flag.set(), flag.clear()))
        flag.clear()
        assert not flag.wait(0.001)
        threads.in_background("set", flag.set).result(timeout=20)
        assert flag.wait(20)
        if not struck:
            break
    assert step > 10

"""``tfnb.trace_placement()``."""

import contextlib
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager
from types import FrameType

from .._errors import Error
from .report import PlacementReport

_thread = threading.local()


def trace_placement() -> AbstractContextManager[PlacementReport]:
    """Runs a block once, with unchanged results, and reports what ran where and what crossed the network.

    ::

        with tfnb.trace_placement() as report:
            train_step()
        print(report)

    The report is filled when the block ends, even in an error. It has ``ops``, ``transfers`` and ``findings``.
    """
    return _tracing(sys._getframe(1))


@contextlib.contextmanager
def _tracing(entry: FrameType) -> Iterator[PlacementReport]:
    __tracebackhide__ = True
    if getattr(_thread, "is_tracing", False):
        raise Error(
            "Placement is already being traced here.", "Leave out the inner %%tfplacement or trace_placement()."
        )
    import tensorflow as tf

    from .recorder import PlacementRecorder

    if tf.inside_function():
        raise Error(
            "Inside a tf.function nothing runs yet, so there is no placement to trace.",
            "Put trace_placement() around the call of the function.",
        )
    report, recorder = PlacementReport(), PlacementRecorder(entry)
    _thread.is_tracing = True
    failure = None
    try:
        with recorder.listening():
            yield report
    except BaseException as error:
        failure = error
        raise
    finally:
        _thread.is_tracing = False
        recorder.fill(report, failure)

"""Runs a function in a fork of one process that has imported TensorFlow."""

import contextlib
import multiprocessing
import traceback

import psutil

from .processes import own

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["tensorflow"])


def report_on(function, outcome):
    import tensorflow as tf

    outcome.recv()  # until the test has a handle on this process
    try:
        function(tf)
        outcome.send("")
    except BaseException:
        outcome.send(traceback.format_exc())


def run_in_a_fork(function):
    ours, theirs = FORKS.Pipe()
    process = FORKS.Process(target=report_on, args=(function, theirs))
    process.start()
    theirs.close()
    handle = own(process.pid)  # the fork server reaps it, so by the time of the kill its pid may be another's
    ours.send(None)
    try:
        failure = ours.recv()
    except EOFError:
        process.join()
        failure = f"the process ended with {process.exitcode}"
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            handle.kill()
        process.join()
    assert not failure, failure

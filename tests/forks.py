"""Runs a function in a fork of one process that has imported TensorFlow."""

import multiprocessing
import traceback

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["tensorflow"])


def report_on(function, outcome):
    import tensorflow as tf

    try:
        function(tf)
        outcome.send("")
    except BaseException:
        outcome.send(traceback.format_exc())


def run_in_a_fork(function):
    ours, theirs = FORKS.Pipe(duplex=False)
    process = FORKS.Process(target=report_on, args=(function, theirs))
    process.start()
    theirs.close()
    try:
        failure = ours.recv()
    except EOFError:
        process.join()
        failure = f"the process ended with {process.exitcode}"
    finally:
        process.kill()
        process.join()
    assert not failure, failure

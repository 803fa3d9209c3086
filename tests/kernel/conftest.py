"""Fixtures for the tests of placement and of Keras."""

import fcntl
import json

import pytest

from ..support.keras_outcomes import stock_outcomes
from ..support.placement import NAMES, Traced


@pytest.fixture
def trace(nb):
    nb.run(NAMES)
    return lambda code, error=None: Traced(nb, code, error)


@pytest.fixture
def two_servers(shared_kernel):
    """A new cluster, so that its servers hold nothing."""
    shared_kernel.run("%tfcluster stop\n%tfcluster start 2 2\nimport keras")
    return shared_kernel


@pytest.fixture(scope="session")
def one_process(tmp_path_factory, testrun_uid):
    """What stock Keras gives for each case, in a process that has no tfnb. The run's other processes reuse it."""
    path = tmp_path_factory.getbasetemp().parent / f"{testrun_uid}.json"
    with path.open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        if not path.stat().st_size:
            json.dump(stock_outcomes(), file)
        file.seek(0)
        return json.load(file)

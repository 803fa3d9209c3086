"""Fixtures for the tests of placement and of Keras."""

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
def one_process():
    """What stock Keras gives for each case, in a process that has no tfnb."""
    return stock_outcomes()

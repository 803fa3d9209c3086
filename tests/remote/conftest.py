"""The fixtures that the tests on several hosts share. Each module supplies its own `module_kernel`."""

import pytest

from ..support.hosts import Network
from ..support.slurm import Slurm


@pytest.fixture(scope="module")
def network():
    """Hosts that run sshd. `network.ssh` is the command that reaches them."""
    with Network() as network:
        network.ssh = network.start_sshd()
        yield network


@pytest.fixture(scope="module")
def slurm(network):
    return Slurm(network)


@pytest.fixture
def kernel(module_kernel):
    return module_kernel.restore()

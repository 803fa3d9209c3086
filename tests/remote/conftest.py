"""The fixtures that the SSH tests share. Each module supplies its own `module_kernel`."""

import pytest

from ..support.hosts import Network


@pytest.fixture(scope="module")
def network():
    """Hosts that run sshd. `network.ssh` is the command that reaches them."""
    with Network() as network:
        network.ssh = network.start_sshd()
        yield network


@pytest.fixture
def kernel(module_kernel):
    return module_kernel.restore()

import os
import shutil
import signal

import pytest
from hypothesis import settings

from .kernel import Kernel

settings.register_profile("seeded", derandomize=True, max_examples=150, deadline=None, database=None)
settings.load_profile("seeded")
# A shell has its background jobs ignore SIGINT, and the programs that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

PRELUDE = """
%load_ext tfnb
import os, signal, time
import numpy as np
import tensorflow as tf
import tfnb
"""


def unavailable(reason):
    """Skips on a machine that lacks something; CI must lack nothing."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def require_program(*names):
    return next(filter(None, map(shutil.which, names)), None) or unavailable(f"{names[0]} is not installed")


@pytest.fixture(scope="session")
def shared_kernel():
    # Port 9 is closed. gRPC would hang on this proxy, so every test also shows that tfnb bypasses it.
    proxy = "http://127.0.0.1:9"
    with Kernel(http_proxy=proxy, https_proxy=proxy) as kernel:
        kernel.run(PRELUDE)
        yield kernel


@pytest.fixture
def no_cluster(shared_kernel):
    shared_kernel.run("%tfcluster stop")
    return shared_kernel


@pytest.fixture
def nb(shared_kernel):
    """A notebook with two idle workers and a parameter server; the last test's cluster if that is intact."""
    kernel = shared_kernel
    if kernel.execute("%tfcluster start 2 1").error or set(kernel.states().values()) != {"idle"}:
        kernel.run("%tfcluster start 2 1 --replace")
    kernel.execute("%tfwait")
    return kernel


@pytest.fixture
def new_kernel():
    kernels = []

    def start(**options):
        kernels.append(Kernel(**options))
        return kernels[-1]

    yield start
    for kernel in kernels:
        kernel.close()

import os
import random
import signal

import pytest
from hypothesis import settings

from .support.kernel import Kernel
from .support.search_path import search_path
from .support.terminal import Terminal

settings.register_profile("seeded", derandomize=True, max_examples=150, deadline=None, database=None)
settings.load_profile("seeded")
# A shell has its background jobs ignore SIGINT, and the programs that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ["PYTHONPATH"] = search_path()
# Else NumPy's threads spin for a tenth of a second after each import and each fork.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")


def pytest_addoption(parser):
    parser.addoption("--shuffle", type=int, metavar="SEED", help="shuffle the modules, and the tests inside each")
    parser.addoption("--grade-all", action="store_true", help="have nbgrader grade every lesson, not only one")


def pytest_report_header(config):
    return [] if (seed := config.getoption("shuffle")) is None else [f"shuffled with --shuffle {seed}"]


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """A module's tests stay together, so that its fixtures are set up once."""
    if (seed := config.getoption("shuffle")) is None:
        return

    def rank(name):  # by name, so that any part of the tests keeps the order that it has in the whole
        return random.Random(f"{seed} {name}").random()

    items.sort(key=lambda item: (rank(item.nodeid.partition("::")[0]), rank(item.nodeid)))


@pytest.fixture(scope="session")
def session_kernel():
    # Port 9 is closed. gRPC would hang on this proxy, so every test also shows that tfnb bypasses it.
    proxy = "http://127.0.0.1:9"
    with Kernel(http_proxy=proxy, https_proxy=proxy) as kernel:
        yield kernel.share()


@pytest.fixture
def shared_kernel(session_kernel):
    """The one kernel that most tests use, without what earlier tests have left in it."""
    return session_kernel.restore()


@pytest.fixture
def no_cluster(shared_kernel):
    shared_kernel.run("%tfcluster stop")
    return shared_kernel


@pytest.fixture
def nb(shared_kernel):
    """A notebook with two idle workers and a parameter server; the last test's cluster if that is intact."""
    return shared_kernel.use_cluster("2 1")


@pytest.fixture
def new_kernel():
    kernels = []

    def start(**options):
        kernels.append(Kernel(**options))
        return kernels[-1]

    yield start
    for kernel in kernels:
        kernel.close()


@pytest.fixture
def terminal(tmp_path):
    terminal = Terminal(tmp_path)
    yield terminal
    for command in terminal.started:
        with command:
            if command.poll() is None:
                command.kill()

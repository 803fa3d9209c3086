"""The ``tfnb_cluster`` fixture. pytest loads this module in every project, so it imports nothing heavy."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import pytest


@pytest.fixture
def tfnb_cluster() -> Iterator[Callable[..., Any]]:
    """A function like tfnb.create_local_cluster, whose servers stop when the test ends.

    As in: workers, ps = tfnb_cluster(num_workers=2, num_ps=1)
    """
    from . import create_local_cluster

    with contextlib.ExitStack() as clusters:
        yield lambda *args, **kwargs: clusters.enter_context(create_local_cluster(*args, **kwargs))

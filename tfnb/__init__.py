"""Distributed TensorFlow in a notebook: ``%load_ext tfnb``, then ``%tfcluster start 2 1``.

The names in ``__all__`` are the public API; every submodule is private. They load on first use, so that
importing tfnb costs nothing and its helper processes stay small.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from ._errors import Error, TaskError, require_supported_platform
from ._version import __version__ as __version__

if TYPE_CHECKING:
    from ._bench.measure import bench
    from ._cluster.api import Cluster, Task, connect, current, start
    from ._engine.this_task import this_task
    from ._placement.inventory import variables
    from ._placement.scopes import device
    from ._placement.tracing import trace_placement
    from ._profile.record import profile
    from ._scripts.api import run_script
    from ._scripts.local_cluster import create_local_cluster
    from ._spec.tf_config import parse_tf_config

__all__ = [
    "Cluster",
    "Error",
    "Task",
    "TaskError",
    "bench",
    "connect",
    "create_local_cluster",
    "current",
    "device",
    "parse_tf_config",
    "profile",
    "run_script",
    "start",
    "this_task",
    "trace_placement",
    "variables",
]

_HOMES = {
    "Cluster": "_cluster.api",
    "Task": "_cluster.api",
    "connect": "_cluster.api",
    "current": "_cluster.api",
    "start": "_cluster.api",
    "profile": "_profile.record",
    "bench": "_bench.measure",
    "variables": "_placement.inventory",
    "device": "_placement.scopes",
    "trace_placement": "_placement.tracing",
    "run_script": "_scripts.api",
    "create_local_cluster": "_scripts.local_cluster",
    "parse_tf_config": "_spec.tf_config",
    "this_task": "_engine.this_task",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tfnb' has no attribute {name!r}")
    require_supported_platform()
    return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return list(__all__)


def load_ipython_extension(shell: Any) -> None:
    """Called by ``%load_ext tfnb``."""
    require_supported_platform()
    from ._ipython import extension

    extension.load(shell)


def unload_ipython_extension(shell: Any) -> None:
    """Called by ``%unload_ext`` and ``%reload_ext``. A running cluster keeps running."""
    from ._ipython import extension

    extension.unload()

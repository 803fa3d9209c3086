"""Distributed TensorFlow in a notebook: ``%load_ext tfnb``, then ``%tfcluster start 2 1``.

The names in ``__all__`` are the public API; every submodule is private. They load on first use, so that
importing tfnb costs nothing and its helper processes stay small.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from .errors import Error, TaskError, require_supported_platform

if TYPE_CHECKING:
    from .cluster.api import Cluster, Task, connect, current, start
    from .measure.profiling import profile
    from .measure.transfers import bench
    from .placement.inventory import variables
    from .placement.scopes import device
    from .placement.tracing import trace_placement
    from .programs.api import run_script
    from .programs.local_cluster import create_local_cluster
    from .spec.tf_config import parse_tf_config
    from .task.identity import this_task

__version__ = "0.1.0"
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
    "Cluster": "cluster.api",
    "Task": "cluster.api",
    "connect": "cluster.api",
    "current": "cluster.api",
    "start": "cluster.api",
    "profile": "measure.profiling",
    "bench": "measure.transfers",
    "variables": "placement.inventory",
    "device": "placement.scopes",
    "trace_placement": "placement.tracing",
    "run_script": "programs.api",
    "create_local_cluster": "programs.local_cluster",
    "parse_tf_config": "spec.tf_config",
    "this_task": "task.identity",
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
    from .magics import extension

    extension.load(shell)


def unload_ipython_extension(shell: Any) -> None:
    """Called by ``%unload_ext`` and ``%reload_ext``. A running cluster keeps running."""
    from .magics import extension

    extension.unload()

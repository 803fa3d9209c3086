"""Distributed TensorFlow in a notebook: ``%load_ext tfnb``, then ``%tfcluster start 2 1``.

The names in ``__all__`` are the public API; every submodule is private. They load on first use, so that
importing tfnb costs nothing and its helper processes stay small.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ._errors import Error as Error, TaskError as TaskError, require_supported_platform as _require_supported_platform
from ._version import __version__ as __version__

if TYPE_CHECKING:
    from ._bench.measure import Rates as Rates, bench as bench
    from ._cluster.api import connect as connect, current as current, start as start
    from ._cluster.cluster import Cluster as Cluster, Task as Task
    from ._cluster.metrics import Curve as Curve
    from ._cluster.results import AsyncResult as AsyncResult
    from ._engine.local_copy import local_copy as local_copy
    from ._engine.programs import gather as gather, sharder as sharder
    from ._engine.this_task import ThisTask as ThisTask, this_task as this_task
    from ._export.api import Export as Export, export as export
    from ._forecast.api import forecast as forecast
    from ._forecast.result import Forecast as Forecast
    from ._inspection import Logs as Logs, Stacks as Stacks, logs as logs, stack as stack
    from ._keras.install import patch_keras as patch_keras
    from ._launch.tasks import TaskState as TaskState
    from ._placement.entries import Variable as Variable
    from ._placement.inventory import variables as variables
    from ._placement.report import PlacementReport as PlacementReport
    from ._placement.scopes import device as device
    from ._placement.tracing import trace_placement as trace_placement
    from ._profile.record import profile as profile
    from ._profile.result import Profile as Profile
    from ._scripts.local_cluster import (
        LocalCluster as LocalCluster,
        LocalServer as LocalServer,
        create_local_cluster as create_local_cluster,
    )
    from ._scripts.run import run_script as run_script
    from ._spec.tf_config import TFConfig as TFConfig, parse_tf_config as parse_tf_config

_NAMES_BY_MODULE = {
    "_bench.measure": ("Rates", "bench"),
    "_cluster.api": ("connect", "current", "start"),
    "_cluster.cluster": ("Cluster", "Task"),
    "_cluster.results": ("AsyncResult",),
    "_cluster.metrics": ("Curve",),
    "_engine.local_copy": ("local_copy",),
    "_engine.programs": ("gather", "sharder"),
    "_engine.this_task": ("ThisTask", "this_task"),
    "_export.api": ("Export", "export"),
    "_forecast.api": ("forecast",),
    "_forecast.result": ("Forecast",),
    "_inspection": ("Logs", "Stacks", "logs", "stack"),
    "_keras.install": ("patch_keras",),
    "_launch.tasks": ("TaskState",),
    "_placement.entries": ("Variable",),
    "_placement.inventory": ("variables",),
    "_placement.report": ("PlacementReport",),
    "_placement.scopes": ("device",),
    "_placement.tracing": ("trace_placement",),
    "_profile.record": ("profile",),
    "_profile.result": ("Profile",),
    "_scripts.local_cluster": ("LocalCluster", "LocalServer", "create_local_cluster"),
    "_scripts.run": ("run_script",),
    "_spec.tf_config": ("TFConfig", "parse_tf_config"),
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

__all__ = sorted(["Error", "TaskError", *_MODULES])


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tfnb' has no attribute {name!r}")
    _require_supported_platform()
    return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)


def __dir__() -> list[str]:
    return list(__all__)


def load_ipython_extension(shell: Any) -> None:
    """Called by ``%load_ext tfnb``."""
    _require_supported_platform()
    from ._ipython import extension

    extension.load(shell)


def unload_ipython_extension(shell: Any) -> None:
    """Called by ``%unload_ext`` and ``%reload_ext``. A running cluster keeps running."""
    from ._ipython import extension

    extension.unload()

"""``%load_ext tfnb``."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from .._launch import environment
from .._launch.local import launcher
from .._util import settings

_undo: list[Callable[[], object]] = []


def load(shell: Any) -> None:
    # First of all: the fork server's import overlaps the notebook's own only if it has a head start.
    if settings.keep_warm():
        launcher.warm(environment.for_tasks({}))

    from .._client.client import client
    from .._magics.bench import BenchMagics
    from .._magics.cluster import ClusterMagics
    from .._magics.device import DeviceMagics
    from .._magics.placement import PlacementMagics
    from .._magics.profile import ProfileMagics
    from .._magics.scripts import ProgramMagics
    from .._magics.tasks import TaskMagics
    from . import completion, stderr_filter, tracebacks
    from .hooks import CellHooks

    unload()
    client.prepare()
    shell.register_magics(ClusterMagics, DeviceMagics, ProgramMagics, TaskMagics)
    shell.register_magics(PlacementMagics, ProfileMagics, BenchMagics)
    hooks = CellHooks()
    for event, callback in (("pre_run_cell", hooks.before_cell), ("post_run_cell", hooks.after_cell)):
        shell.events.register(event, callback)
        _undo.append(partial(shell.events.unregister, event, callback))
    _undo.extend([hooks.after_cell, hooks.unsubscribe, tracebacks.install(shell), completion.install(shell)])
    _undo.append(stderr_filter.install())
    hooks.before_cell()  # the rest of this cell may already use a cluster


def unload() -> None:
    while _undo:
        _undo.pop()()

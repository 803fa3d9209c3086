"""``%load_ext tfnb``."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from .. import settings
from ..launch import environment
from ..launch.local import launcher

_undo: list[Callable[[], object]] = []


def load(shell: Any) -> None:
    # First of all: the fork server's import overlaps the notebook's own only if it has a head start.
    if settings.keep_warm():
        launcher.warm(environment.for_tasks({}))

    from ..link.client import link
    from . import chatter, completion, tracebacks
    from .bench import BenchMagics
    from .cluster import ClusterMagics
    from .device import DeviceMagics
    from .hooks import CellHooks
    from .placement import PlacementMagics
    from .profile import ProfileMagics
    from .programs import ProgramMagics
    from .tasks import TaskMagics

    unload()
    link.prepare()
    shell.register_magics(ClusterMagics, DeviceMagics, ProgramMagics, TaskMagics)
    shell.register_magics(PlacementMagics, ProfileMagics, BenchMagics)
    hooks = CellHooks()
    for event, callback in (("pre_run_cell", hooks.before_cell), ("post_run_cell", hooks.after_cell)):
        shell.events.register(event, callback)
        _undo.append(partial(shell.events.unregister, event, callback))
    _undo.extend([hooks.after_cell, hooks.unsubscribe, tracebacks.install(shell), completion.install(shell)])
    _undo.append(chatter.install())
    hooks.before_cell()  # the rest of this cell may already use a cluster


def unload() -> None:
    while _undo:
        _undo.pop()()

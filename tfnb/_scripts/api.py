"""`run_script`, the Python call under ``%tfrun`` and ``tfnb run``."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping

from .run import ScriptRun
from .script import DEFAULT_GRACE, Script


def run_script(
    shape: int | str | Mapping[str, int],
    script: str | os.PathLike[str],
    args: Iterable[object] = (),
    *,
    tf1: bool = False,
    legacy_keras: bool = False,
    env: Mapping[str, object] | None = None,
    timeout: float | None = None,
    grace: float = DEFAULT_GRACE,
    logs: str | os.PathLike[str] | None = None,
    gpus: int | None = None,
) -> dict[str, str]:
    """Runs an unchanged program once for each task of `shape`, such as ``"2 1"`` or ``{"chief": 1, "worker": 2}``.

    Each gets a TF_CONFIG, and `args` with ``{job}``, ``{index}``, ``{hosts}``, ``{ps_hosts}`` and
    ``{worker_hosts}`` filled in. The run ends `grace` seconds after its chief at the latest, or with no chief
    when all workers have ended. Returns each task's output (its last megabyte; the folder `logs` gets all of it).
    A failed task or a timeout raises a `TaskError` that has an ``exit_status``.

    The tasks run on the running cluster's hosts, if it has any. With `gpus`, each worker sees that many.
    """
    checked = Script.checked(
        shape,
        script,
        args,
        tf1=tf1,
        legacy_keras=legacy_keras,
        env=env,
        timeout=timeout,
        grace=grace,
        logs=logs,
        gpus=gpus,
    )
    with ScriptRun(checked) as run:
        run.execute()
    return {hand.name: hand.log.text() for hand in run.hands}

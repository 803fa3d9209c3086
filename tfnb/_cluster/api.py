"""How a process comes by its one cluster: `start`, `connect` and `current`."""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent import futures
from typing import Any

from .._client import keras_choice
from .._client.client import client
from .._errors import Error
from .._launch import allocator, capacity, local
from .._launch.backend import Site
from .._net import sockets
from .._spec.hosts import Destination
from .._spec.options import ClusterOptions
from .._spec.shape import Shape
from .._util import threads
from .._watchdog.client import watchdog
from . import external, inquiry
from .cluster import DEFAULT_PAUSE as DEFAULT_PAUSE
from .cluster import Cluster as Cluster
from .cluster import Tasks as Tasks
from .plan import Plan
from .supervisor import Supervisor
from .task import Task as Task

_starting = threading.Lock()
_latest: Cluster | None = None


def running_cluster() -> Cluster | None:
    return _latest if _latest and not _latest._stopped else None


def current() -> Cluster:
    """The cluster that this process is attached to."""
    if cluster := running_cluster():
        return cluster
    raise Error("No cluster is running.", "Start one with: %tfcluster start 2 1")


def start(
    workers: int | str | Mapping[str, int],
    ps: int = 0,
    *,
    cpus: int = 1,
    threads: int | None = None,
    env: Mapping[str, object] | None = None,
    legacy_keras: bool = False,
    gpus: int | None = None,
    hosts: str | Iterable[str] | Mapping[str, str | Iterable[str]] | None = None,
    launcher: str | None = None,
    python: str | os.PathLike[str] | None = None,
    slurm: Mapping[str, str | int] | None = None,
    replace: bool = False,
) -> Cluster:
    """Starts a cluster, and attaches this process to it.

    `workers` is a count, or a whole shape with any job names: ``{"chief": 1, "worker": 2}`` or
    ``"chief=1 worker=2"``. Each task has `cpus` logical CPU devices, `threads` threads for the inside of
    an op, and `env` added to its environment. With `legacy_keras`, ``tf.keras`` is tf-keras here and
    on the tasks. If the same cluster is running, it is returned; another one is an error, unless `replace` is true.

    Each worker sees `gpus` of its host's GPUs; by default they are shared out evenly. The tasks run on this host,
    or over SSH on `hosts` (by job, if that is a dict), or with ``launcher="slurm"`` in a job that has the
    options in `slurm`, such as ``{"partition": "gpu", "nodes": 2}``. `python` is the Python there.
    """
    shape = Shape.from_arguments(workers, ps)
    destination = Destination.checked(shape, launcher, hosts, python, slurm)
    options = ClusterOptions.checked(cpus, threads, env, legacy_keras, gpus, destination)
    if legacy_keras:
        keras_choice.require_legacy_keras()

    def check(old: Cluster | None) -> None:
        if destination.launcher == "local":
            site = Site(shape.names)
            capacity.require_memory(site, len(old.tasks) if old and old._plan.site.is_local else 0)
            if options.gpus:
                site.gpu_variables(options.gpus, options.env)

    def supervise() -> Supervisor:
        keras_choice.use_legacy_keras(options.legacy_keras)
        return Supervisor(Plan(shape, options))

    return _take_on(lambda plan: (plan.shape, plan.options) == (shape, options), replace, check, supervise)


def connect(source: Any = None, *, only: str | None = None, replace: bool = False) -> Cluster:
    """Attaches this process to servers that something else started.

    `source` is a TF_CONFIG (text, a dict or a path; by default the environment's), a ClusterSpec or a resolver.
    `only` takes some of its tasks, as in ``"worker ps:0"``. They run no engine, so `Cluster.run` and the like raise.
    """
    plan = external.ForeignPlan(external.servers_in(os.environ.get("TF_CONFIG") if source is None else source), only)

    def is_same(old: Plan) -> bool:
        return old.is_foreign and old.servers == plan.servers

    def check(old: Cluster | None) -> None:
        for task in old.tasks if old and not old._plan.is_foreign else ():
            if task.address in map(sockets.canonical, plan.addresses.values()):
                raise Error(f"{task.address} is {task.name} of the running cluster.", "It is connected already.")
        inquiry.require_fit(plan.addresses, plan.listed)

    return _take_on(is_same, replace, check, lambda: external.Observer(plan))


def _take_on(
    is_same: Callable[[Plan], bool],
    replace: bool,
    check: Callable[[Cluster | None], None],
    supervise: Callable[[], Supervisor],
) -> Cluster:
    """`check` may refuse the new cluster, while the old one still runs."""
    global _latest
    allocator.tune_notebook()
    with _starting:
        old = running_cluster()
        if old and not replace:
            if is_same(old._plan):
                return old
            raise Error(
                f"Another cluster is running: {f'{old._plan.shape} {old._plan.options}'.strip()}",
                "Add --replace (in Python, replace=True) to stop it first. Its variables will be lost.",
            )
        check(old)
        if _latest:
            _latest.stop()  # also waits for a stop that an interrupt left running
        client.prepare()
        watchdog.watch_interrupts()
        _latest = _started(supervise())
        client.adopt_thread()
        return _latest


def _started(supervisor: Supervisor) -> Cluster:
    starting = threads.in_background("start", supervisor.start)
    try:
        threads.result_of(starting)
    except KeyboardInterrupt:
        futures.wait([threads.in_background("stop", supervisor.stop)], timeout=10)
        raise
    return Cluster(supervisor)


@atexit.register
def _stop_at_exit(owner: int = os.getpid()) -> None:
    if os.getpid() == owner:  # not in a child that the user forked
        if _latest:
            _latest._supervisor.stop()
        local.launcher.close()

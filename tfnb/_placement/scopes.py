"""Device scopes that check their device first."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

from .._cluster import api
from .._cluster.cluster import Cluster, Task
from .._errors import Error
from .._spec.names import NOTEBOOK_JOB, Device, select
from .._util import plural
from .inventory import cluster_tasks

BALANCES = ("size", "round-robin")


def resolve(name: str | Task) -> str:
    """Returns TensorFlow's spelling of a device. Raises where soft placement would silently use the notebook."""
    cluster = api.running_cluster()
    jobs = frozenset(cluster._shape.jobs if cluster else ())
    wanted = Device.parse(name.name if isinstance(name, Task) else str(name), jobs)
    if wanted.job is None and wanted.task is not None:
        wanted = dataclasses.replace(wanted, job=api.current()._shape.job_with_task(wanted.task, str(name)))
    if wanted.job == NOTEBOOK_JOB and wanted.task:
        raise Error(f"{name!r} does not exist.", "The notebook is /job:localhost/task:0.")
    if wanted.job not in (None, NOTEBOOK_JOB):
        _require_live(api.current(), wanted)
    return str(wanted)


def _require_live(cluster: Cluster, wanted: Device) -> None:
    if wanted.job == "all":
        raise Error("A device is one task, not all of them.", "To run code on every task, use: %%tftask all")
    # With no index, eager TensorFlow takes the job's first task.
    slot = cluster[f"{wanted.job}:{wanted.task or 0}"]._slot
    if (slot.instance.exit_reason or not slot.instance.ready) and (error := slot.unavailable()):
        raise error
    cpus = sum(device.startswith("CPU") for device in slot.devices)
    if wanted.kind == "CPU" and (wanted.index or 0) >= cpus:
        raise Error(
            f"{slot.name} has no CPU:{wanted.index}; it has {plural(cpus, 'CPU device')}.",
            f"Start the cluster with: --cpus {(wanted.index or 0) + 1}",
        )


@contextlib.contextmanager
def device(
    name: str | Task,
    *,
    variables: str | None = None,
    balance: str = "size",
    strict: bool = False,
    graph: Any = None,
) -> Iterator[None]:
    """``tf.device``, but it also takes ``"ps:0"`` or a `Task`, and refuses a task that isn't running.

    ::

        with tfnb.device("worker:0", variables="ps"):
            model.build([None, 64])

    `variables` names the tasks that new variables go to, while ops stay on the device: each to the one that holds
    the fewest bytes, or with ``balance="round-robin"`` to each in turn. `strict` turns soft placement off.
    `graph` is a ``tf.Graph`` to build into.
    """
    __tracebackhide__ = True
    spelled = resolve(name)
    if balance not in BALANCES:
        raise Error(f"{balance!r} is no way to balance variables.", f"Choose {' or '.join(BALANCES)}.")
    tasks = [] if variables is None else _live_tasks(variables)
    import tensorflow as tf

    from .._tf import devices
    from . import new_variables

    if graph is not None and not isinstance(graph, tf.Graph):
        raise Error(f"The graph is a {type(graph).__name__}, not a tf.Graph.", "Make one with tf.Graph().")
    if strict and graph is not None:
        raise Error(
            "A graph is placed by the session that runs it, so strictness can't be set here.",
            "Leave it out: a Session is strict unless its ConfigProto has allow_soft_placement=True.",
        )
    with contextlib.ExitStack() as scopes:
        if graph is not None:
            scopes.enter_context(graph.as_default())
        if strict:
            scopes.enter_context(devices.strict())
        scopes.enter_context(tf.device(spelled))
        if tasks:
            scopes.enter_context(new_variables.spread(tasks, balance))
        scopes.enter_context(new_variables.watch_layers())
        yield


def _live_tasks(text: str) -> list[str]:
    if not isinstance(text, str):
        raise Error(f"variables={text!r} does not name tasks.", 'Name them as in: variables="ps" or "ps:0-1"')
    cluster = api.current()
    tasks = select(text, cluster_tasks())
    for task in tasks:
        _require_live(cluster, Device.parse(task, frozenset(cluster._shape.jobs)))
    return tasks

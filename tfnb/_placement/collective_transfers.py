"""Logs the transfers of a collective op."""

from collections.abc import Sequence

from .._errors import Error
from .._tf import devices
from . import collectives
from .entries import Certainty, Op
from .owners import GRADIENT, VALUE
from .tracelog import Payload, TracedVariable, TraceLog

Share = tuple[float, TracedVariable | None]  # of the collective's tensor, with the variable that it is for

_NOT_COUNTED = "What a collective op exchanges is counted only on a task, and only if its group is all the workers."


def log_collective(
    trace: TraceLog,
    op: Op,
    group_size: int,
    nbytes: float | None,
    shares: Sequence[Share],
    certainty: Certainty,
    times: int,
) -> None:
    """Logs what this task sends and receives in `times` runs of the op, into which its device puts `nbytes`."""
    try:
        tasks = collectives.members()
    except Error:
        tasks = []
    kind, unit = collectives.kind_of(op.type) or "", op.device.rpartition("device:")[2].partition(":")[0]
    own = sum(f"device:{unit}:" in device for device in devices.existing())
    if group_size == own and len(tasks) in (0, 1):
        return  # it stays inside this process
    if len(tasks) < 2 or group_size not in (len(tasks), len(tasks) * own):
        trace.unseen[_NOT_COUNTED] = None
        return
    if not op.device.endswith(":0"):
        return  # the task's first device stands for them all
    trace.overhead.add_request(times=2 * group_size * times)  # a message for each piece
    trace.collectives[trace.steps.function, op] += times
    if kind != collectives.BROADCAST:
        trace.steps.add_update((op.name, op.type), times, nbytes)
    for leg in collectives.legs(kind, tasks, group_size):
        for share, variable in shares if trace.home in (leg.source, leg.destination) else ():
            size = None if nbytes is None else nbytes * share * leg.factor
            payload = Payload(kind, size, producer=op, owner=variable, role=GRADIENT if variable else VALUE)
            trace.send(leg.source, leg.destination, op.site, payload, certainty, times).collective = kind

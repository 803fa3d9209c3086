"""Reads from a profile what one step of training costs, which is all that a forecast needs."""

import itertools
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence

from .._cluster import api
from .._errors import Error
from .._launch.local import LocalBackend
from .._placement import collectives, inventory, owners
from .._spec.names import COLLECTIVE_JOBS, NOTEBOOK, abbreviate, is_ps, split_name, task_of
from .._spec.network import LinkSettings
from .._tf import keras
from .._tf.partitions import Node, PlacedGraph
from .._tf.xplane import Event, Trace
from .._util import group_by, plural
from .functions import Crossing, PlacedFunction
from .step import Collective, Step, Weight

_FEWEST_STEPS = 3
# As counted under a long delay. A call goes to the worker and back, and the worker has the servers clean up after it.
_HOPS_OF_A_CALL, _HOPS_OF_AN_ARGUMENT, _HOPS_OF_A_FETCH = 4, 2, 6
_FIX = (
    "Profile 20 or more steps of training that has run before: `model.fit`, or `coordinator.schedule` and `join`, "
    "under ParameterServerStrategy. For all-reduce, put %%tfprofile above a %%tftask cell that trains on 2 workers."
)


def _no_step(why: str = "") -> Error:
    return Error(f"The profile has no repeated training step{why}.", _FIX)


def size_collectives(traces: Mapping[str, Trace]) -> None:
    """Sets the bytes that each sends, unless a worker has several devices, whose collectives can't be told apart."""
    cluster = api.running_cluster()
    tasks = [task for task in cluster.tasks if task.job in COLLECTIVE_JOBS] if cluster else []
    units = [Counter(device.partition(":")[0] for device in task._slot.devices) for task in tasks]
    members = [task.name for task in tasks if all(count == 1 for unit in units for count in unit.values())]
    for task in traces.keys() & members:
        for op in traces[task].ops:
            kind = collectives.kind_of(op.type) if op.shapes else None
            if kind and kind != collectives.BROADCAST and (nbytes := op.first_input_bytes) is not None:
                legs = collectives.legs(kind, members, len(members))
                op.nbytes = round(sum(nbytes * leg.factor for leg in legs if leg.source == task))


def step_of(
    traces: Mapping[str, Trace], functions: Sequence[PlacedFunction], links: Mapping[str, LinkSettings] | None
) -> Step:
    """Raises if the profile has none. `links` is None if they changed meanwhile."""
    if not (cluster := api.running_cluster()):
        raise _no_step(", and no cluster")
    tasks = [task.name for task in cluster.tasks if task.job != "evaluator"]
    if missing := abbreviate(task for task in tasks if task not in traces):
        raise Error(f"The profile leaves out {missing}.", "Profile all tasks, while they all run: %%tfprofile")
    training = [function for function in functions if _updates(function) and _is_worker(function.caller)]
    settings = {links.get(task, LinkSettings()) for task in tasks} if links is not None else set()
    link = next(iter(settings), LinkSettings())
    if function := max(training, key=lambda it: len(it.calls) * _updates(it)[0].nbytes, default=None):
        step = _on_servers(traces, function, link, sum(map(is_ps, tasks)))
    else:
        step = _of_all_reduce(traces, link)
    if len(settings) != 1:
        raise Error("The tasks' links were not all alike during the profile.", "Run %tfnet off, and profile again.")
    return step


def _share_this_host() -> bool:
    return isinstance(api.current()._group.backend, LocalBackend)


def _is_worker(task: str) -> bool:
    return task != NOTEBOOK and not is_ps(task)


def _updates(function: PlacedFunction) -> list[Crossing]:
    """Those that go to a parameter server, the heaviest first."""
    found = [it for it in function.crossings if it.owner and it.owner.is_update and is_ps(it.destination)]
    return sorted(found, key=lambda crossing: -crossing.nbytes)


def _busy_seconds(ops: Sequence[Event]) -> float:
    busy = until = 0
    for op in sorted(ops, key=lambda op: op.start):
        if op.type not in ("_Recv", "_Send") and not collectives.kind_of(op.type):
            busy, until = busy + max(0, op.end - max(op.start, until)), max(until, op.end)
    return busy / 1e9


def _on_servers(traces: Mapping[str, Trace], function: PlacedFunction, link: LinkSettings, servers: int) -> Step:
    numbers, steps_a_call = set(function.calls), _updates(function)[0].count
    starts = {task: sorted(it.start for it in trace.functions if it.call in numbers) for task, trace in traces.items()}
    gaps = [(later - earlier) / 1e9 for own in starts.values() for earlier, later in itertools.pairwise(own)]
    if len(gaps) < _FEWEST_STEPS - 1:
        raise _no_step(f": `{function.called.function.graph.name}` ran only {plural(len(numbers), 'time')}")
    busy = {True: 0.0, False: 0.0}  # by whether the task is a worker
    for task, trace in traces.items():
        ops = [op for op in trace.ops if op.call in numbers]
        times = [_busy_seconds(own) for own in group_by(ops, lambda op: op.call).values()] or [0]
        # The median leaves out slow first calls, and the whole counts once what a server did for two calls at a time.
        busy[_is_worker(task)] += min(statistics.median(times) * len(times), _busy_seconds(ops)) / len(numbers)
    clocks = function.called.clocks
    stride = max(1, min(len(clocks) // 4, 8))  # calls come in bursts
    coordinator = statistics.median(later - earlier for earlier, later in zip(clocks, clocks[stride:], strict=False))
    arguments = function.called.argument_sizes()
    around = _HOPS_OF_A_CALL + _HOPS_OF_AN_ARGUMENT * len(arguments) + _HOPS_OF_A_FETCH * _fetches(traces, numbers)
    return Step(
        workers=sum(map(bool, starts.values())),
        servers=servers,
        link=link,
        steps=round(len(numbers) * steps_a_call),
        seconds=statistics.median(gaps) / steps_a_call,
        host_load=function.called.host_load if _share_this_host() else 0.0,
        compute=busy[True] / steps_a_call,
        server_compute=busy[False] / steps_a_call,
        coordinator_compute=coordinator / stride / steps_a_call,
        batch_bytes=sum(arguments) / steps_a_call,
        hops=around / steps_a_call + _hops_inside(function.graph, function.caller),
        weights=_weights(function, steps_a_call),
    )


def _fetches(traces: Mapping[str, Trace], calls: set[int]) -> float:
    """How many results the notebook fetched from the workers, for each of those calls."""
    own = [call for trace in traces.values() for call in trace.functions if call.call in calls]
    first, last = min(call.start for call in own), max(call.end for call in own)
    sends = (op for task, trace in traces.items() if _is_worker(task) for op in trace.ops if op.type == "_Send")
    return sum(not op.call and first < op.start < last + (last - first) / len(own) for op in sends) / len(own)


def _weights(function: PlacedFunction, steps_a_call: float) -> tuple[Weight, ...]:
    # The strategy hands out variables in the order that they are made, and a slot takes no turn.
    handles = [variable.handle for record in inventory.records() if (variable := record.variable()) is not None]
    on_servers = [it for it in handles if is_ps(task_of(it.device)) and keras.maker_of(it).slot_of is None]
    turns = {id(handle): turn for turn, handle in enumerate(on_servers)}
    rewritten, weights = function.rewritten_bytes(), []
    own = [crossing for crossing in function.crossings if function.caller in (crossing.source, crossing.destination)]
    for key, group in group_by(own, lambda it: id(it.owner and function.handle_at(it.owner.handle))).items():
        pulled, pushed = (
            sum(crossing.nbytes for crossing in group if (crossing.source == function.caller) == is_push) / steps_a_call
            for is_push in (False, True)
        )
        other = group[0].destination if group[0].source == function.caller else group[0].source
        roles = {crossing.owner.role for crossing in group if crossing.owner}
        weights.append(
            Weight(
                turn=turns.get(key, 0),
                server=split_name(other)[1] if is_ps(other) else 0,
                pulled=pulled,
                pushed=pushed,
                transfers=sum(crossing.count for crossing in group) / steps_a_call,
                work=rewritten[key] or pushed,
                is_table=owners.PART in roles,
            )
        )
    return tuple(weights)


def _hops_inside(graph: PlacedGraph, caller: str) -> int:
    """The messages in a row from the start of a step on its worker to its end.

    The other tasks start one hop late, a tensor is sent only once it has been asked for, and their end is reported.
    """

    def start(node: Node) -> int:
        return int(task_of(node.device) != caller)

    def followers(node: Node) -> list[Node]:
        return [] if node.type == "NextIteration" else node.followers

    waiting = Counter(after for node in graph.nodes for after in followers(node))
    times = {node: start(node) for node in graph.nodes}
    ready = [node for node in graph.nodes if not waiting[node]]
    while ready:
        node = ready.pop()
        for after in followers(node):
            crosses = task_of(node.device) != task_of(after.device)
            times[after] = max(times[after], max(times[node], start(after) + 1) + 1 if crosses else times[node])
            waiting[after] -= 1
            ready += [] if waiting[after] else [after]
    return max(time + start(node) for node, time in times.items())


def _of_all_reduce(traces: Mapping[str, Trace], link: LinkSettings) -> Step:
    def size(op: Event) -> int:
        return op.first_input_bytes or 0

    kinds = (collectives.ALL_REDUCE, collectives.ALL_GATHER)
    found = {task: [op for op in trace.ops if collectives.kind_of(op.type) in kinds] for task, trace in traces.items()}
    members = [task for task, ops in found.items() if ops]
    if not members:
        raise _no_step(": no function sent gradients to a parameter server, and no all-reduce ran")
    trace, ops = traces[members[0]], sorted(found[members[0]], key=lambda op: op.start)
    if ops[0].nbytes is None:
        raise Error(
            "A forecast needs workers that have one device each.", "Profile on a cluster with no --cpus or --gpus."
        )
    # The heaviest collective comes once in a step.
    alike = group_by(ops, lambda op: (trace.calls.get(op.call), op.name, "" if op.call in trace.calls else op.shapes))
    marks = max(alike.values(), key=lambda group: (len(group) >= _FEWEST_STEPS, sum(map(size, group))))
    if len(marks) < _FEWEST_STEPS:
        raise _no_step(f": its all-reduce ran only {plural(len(marks), 'time')}")
    windows = sorted(itertools.pairwise(op.start for op in marks), key=lambda pair: pair[1] - pair[0])
    start, end = windows[len(windows) // 2]
    own = [op for op in ops if start <= op.start < end]
    return Step(
        workers=len(members),
        servers=0,
        link=link,
        steps=len(marks),
        seconds=(end - start) / 1e9,
        compute=_busy_seconds([op for op in trace.ops if start <= op.start < end]),
        collectives=tuple(Collective(collectives.kind_of(op.type) == collectives.ALL_GATHER, size(op)) for op in own),
    )

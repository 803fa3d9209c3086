"""What is wrong with a placement, and how to mend it. docs/placement.md has each rule."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

from .._client.client import client
from .._spec.names import NOTEBOOK, split_name
from .._tf import devices
from .._util.text import listing, plural, size_text
from . import layers
from .inventory import bytes_by_task, cluster_tasks
from .report import Finding, Op, Reason, Severity, SourceLocation
from .tracelog import FEED, WORTH_A_FINDING, Route, TracedVariable, TraceLog
from .wording import device_text, devices_text, names_text, task_text

T = TypeVar("T")
Weighed = tuple[float, Finding]  # by the bytes at stake

_FIRST = float("inf")  # code that runs elsewhere than it says matters more than any number of bytes
_REPEATS = 3
_LOPSIDED = 1.5  # times the mean
_LOPSIDED_BYTES = 32_000
_LAYER_OPS = ("MatMul", "Conv", "Einsum")


def findings_of(ledger: TraceLog) -> list[Finding]:
    rules = (_soft, _compiled, _sliced, _relayed, _repeated, _unbalanced, _local, _built_elsewhere, _slots, _colocated)
    weighed = [pair for rule in rules for pair in rule(ledger)]
    weighed.sort(key=lambda pair: (pair[1].severity is Severity.NOTE, -pair[0]))
    return [finding for _, finding in weighed]


def _soft(ledger: TraceLog) -> Iterator[Weighed]:
    moved = (op for op in ledger.ops.values() if op.reason in (Reason.NO_SUCH_DEVICE, Reason.MOVED))
    for ops in _groups(moved, lambda op: (op.requested, op.reason)):
        asked, got = _asked_and_got(ledger, ops)
        if ops[0].reason is Reason.NO_SUCH_DEVICE:
            why = "There is no such device, and soft placement chose another without a word."
            existing = ledger.existing_devices()
            nearby = [device for device in existing if devices.satisfies(device, ops[0].requested.split("/device")[0])]
            fix = (
                f"Ask for a device that exists: {devices_text(nearby or existing)}. "
                "`--strict` on `%%tfdevice` makes this an error."
            )
        else:
            why = "That device has no kernel for it, or it is colocated with an op elsewhere."
            fix = f"Ask for {got}, or change the dtype or the `colocate_with` that rules out {asked}."
        message = f"{_ops_text(ops)} asked for {asked} but ran on {got}. {why}"
        yield _FIRST, Finding("soft-placement", Severity.WARNING, message, fix, ops[0].site, ops)


def _compiled(ledger: TraceLog) -> Iterator[Weighed]:
    for ops in _groups((op for op in ledger.ops.values() if op.reason is Reason.COMPILED), lambda op: op.requested):
        asked, got = _asked_and_got(ledger, ops)
        message = f"{_ops_text(ops)} asked for {asked} but ran on {got}: `jit_compile=True` ignores devices inside it."
        fix = (
            "Compile each device's part on its own, and call it under `tf.device` from inside a plain `tf.function`. "
            "Or leave out `jit_compile=True`."
        )
        yield _FIRST, Finding("jit-ignored-device", Severity.WARNING, message, fix, ops[0].site, ops)


def _colocated(ledger: TraceLog) -> Iterator[Weighed]:
    for ops in _groups(ledger.held_by, lambda op: op.requested):
        asked, got = _asked_and_got(ledger, ops)
        names = names_text([ledger.held_by[op].name for op in ops])
        message = (
            f"{_ops_text(ops)} asked for {asked} but ran on {got}: an update runs where its variable is ({names})."
        )
        fix = (
            "That is often what you want. To say so, put the update under `with tf.device(variable.device):`. "
            f"To have it run on {asked}, make the variable there."
        )
        yield 0, Finding("colocated-with-variable", Severity.NOTE, message, fix, ops[0].site, ops)


def _is_sliced(route: Route) -> bool:
    nbytes = route.transfer.nbytes or 0
    is_only_sliced = bool(route.variable and route.users) and not route.is_used_whole
    return is_only_sliced and 2 * route.sliced_bytes <= nbytes and nbytes >= WORTH_A_FINDING


def _sliced(ledger: TraceLog) -> Iterator[Weighed]:
    for route in filter(_is_sliced, ledger.routes.values()):
        transfer, name = route.transfer, route.transfer.what
        message = (
            f"All of `{name}` went from {task_text(transfer.source)} to {task_text(transfer.destination)} "
            f"({_size([route])}), and only {size_text(route.sliced_bytes)} of it was used."
        )
        variable = name if name.isidentifier() else "variable"
        fix = f"Use `tf.gather({variable}, rows)`: it picks the rows where the variable lives, and sends only those."
        yield _about("whole-variable-fetched", message, fix, [route])


def _relayed(ledger: TraceLog) -> Iterator[Weighed]:
    relayed = (
        route for route in ledger.routes.values() if route.came_by and _bytes([route.came_by]) >= WORTH_A_FINDING
    )
    for routes in _groups(relayed, lambda route: (route.transfer.site, route.transfer.destination)):
        arrivals = list(dict.fromkeys(route.came_by for route in routes if route.came_by))
        source, destination = arrivals[0].transfer.source, routes[0].transfer.destination
        onwards = "back" if source == destination else f"on to {destination}"
        message = (
            f"Data went from {source} to {task_text(ledger.home)} ({_size(arrivals)}), "
            f"and from there {onwards} ({_size(routes)})."
        )
        fix = (
            "Tasks send tensors to each other directly. Pass the tensor itself, with no `.numpy()` and no fetch, "
            f"and put the ops in between under `{_scope(destination)}`."
        )
        yield _about("through-notebook", message, fix, [*routes, *arrivals])


def _repeated(ledger: TraceLog) -> Iterator[Weighed]:
    repeated = (
        route
        for route in ledger.routes.values()
        if (route.most_repeats >= _REPEATS or route.repeats_in_loop) and not _is_sliced(route)
    )
    for routes in _groups(repeated, lambda route: (route.transfer.source, route.transfer.destination)):
        routes.sort(key=lambda route: -route.needless_bytes)
        transfer, worst = routes[0].transfer, routes[0]
        names = [route.transfer.what for route in routes if route.variable or route.transfer.what.isidentifier()]
        what = f"the unchanged value of {names_text(names)}" if names else "the same data"
        often = "In every iteration of a loop" if worst.repeats_in_loop else f"{worst.most_repeats:,} times"
        message = (
            f"{often}, {what} went from {task_text(transfer.source)} to {task_text(transfer.destination)} "
            f"({_size(routes)} {'each time' if worst.repeats_in_loop else 'in all'})."
        )
        value = transfer.what if transfer.what.isidentifier() else "value"
        fix = (
            f"Copy it once, before the loop: `{_scope(transfer.destination)} copy = tf.identity({value})`, and use "
            f"the copy{', unless another task updates the variable meanwhile' if worst.variable else ''}."
        )
        if transfer.what == FEED:
            fix = f"Keep it in a variable on {transfer.destination}, and feed that variable's initializer once."
        yield _about("repeated-transfer", message, fix, routes)


def _local(ledger: TraceLog) -> Iterator[Weighed]:
    def is_unasked(op: Op) -> bool:
        return op.task == NOTEBOOK and "job:" not in op.requested

    routes = [
        route
        for route in ledger.routes.values()
        if route.variable and any(map(is_unasked, route.users)) and not _is_sliced(route)
    ]
    ops = list(dict.fromkeys(op for route in routes for op in route.users if is_unasked(op)))
    if _bytes(routes) >= WORTH_A_FINDING or any(word in op.type for op in ops for word in _LAYER_OPS):
        routes.sort(key=lambda route: (-_bytes([route]), len(route.transfer.what)))
        names = [route.transfer.what for route in routes]
        homes = listing(sorted({route.transfer.source for route in routes}))
        worker = next((task for task in cluster_tasks() if split_name(task)[0] != "ps"), routes[0].transfer.source)
        message = (
            f"{names_text(names)} {'lives' if len(set(names)) == 1 else 'live'} on {homes}, but the computation ran "
            f"in the notebook, which fetched {_size(routes)} for it. Ops do not follow their variables."
        )
        fix = f"Give the computation a device too: `{_scope(worker)}` or `%%tfdevice {worker}`."
        yield _about("computed-locally", message, fix, routes)


def _unbalanced(ledger: TraceLog) -> Iterator[Weighed]:
    servers = [task for task in cluster_tasks() if split_name(task)[0] == "ps"]
    stored = [variable for variable in ledger.variables.values() if variable.task in servers and variable.nbytes]
    loads: Counter[str] = Counter()
    for variable in stored:
        loads[variable.task] += variable.nbytes or 0
    heaviest = _heaviest(loads, servers) if len(stored) > 1 else None
    # Other cells' variables may make up for it.
    if not heaviest or (stored[0].handle and _heaviest(bytes_by_task(), servers) != heaviest):
        return
    biggest = max((v for v in stored if v.task == heaviest), key=lambda variable: variable.nbytes or 0)
    shares = listing([f"{task} {size_text(loads[task])}" for task in servers])
    message = f"{heaviest} holds {loads[heaviest] / loads.total():.0%} of this cell's variables: {shares}."
    if (biggest.nbytes or 0) > _LOPSIDED * loads.total() / len(servers):
        message += f" `{biggest.name}` alone is {size_text(biggest.nbytes or 0)}."
        fix = (
            f"Split `{biggest.name}` into a shard for each server: by hand, with `tf.nn.embedding_lookup` over the "
            "list of shards, or with the `variable_partitioner` of `ParameterServerStrategy`."
        )
    else:
        fix = "Spread them by size: make them under `%%tfdevice worker:0 --variables ps --balance size`."
    weight = loads[heaviest] - loads.total() / len(servers)
    yield weight, Finding("unbalanced-ps", Severity.WARNING, message, fix, biggest.site)


def _heaviest(loads: Counter[str], servers: list[str]) -> str | None:
    heaviest = max(servers, key=loads.__getitem__)
    mean = sum(loads[task] for task in servers) / len(servers)
    spread = loads[heaviest] - min(loads[task] for task in servers)
    return heaviest if loads[heaviest] > _LOPSIDED * mean and spread >= _LOPSIDED_BYTES else None


def _built_elsewhere(ledger: TraceLog) -> Iterator[Weighed]:
    strays = []
    for variable in ledger.variables.values():
        record = client.variables.record_of(variable.handle()) if client.variables and variable.handle else None
        meant = layers.devices_meant_for(record.layer()) if record and record.layer else ()
        if meant and variable.task not in map(ledger.task_of, meant):
            strays.append((meant, variable))
    for group in _groups(strays, lambda stray: (stray[0], stray[1].task)):
        meant, variables = group[0][0], [variable for _, variable in group]
        wanted = listing([task_text(ledger.task_of(device)) for device in meant])
        message = (
            f"A layer was constructed under {wanted}, but its weights are on {task_text(variables[0].task)}: "
            f"{names_text([variable.name for variable in variables])}. Keras makes them at the first call."
        )
        fix = "Build it in the scope that constructs it: call `layer.build(input_shape)`, or start with `keras.Input`."
        yield _about_variables("built-elsewhere", message, fix, variables)


def _slots(ledger: TraceLog) -> Iterator[Weighed]:
    strays = []
    for variable in ledger.variables.values():
        record = client.variables.record_of(variable.handle()) if client.variables and variable.handle else None
        weight = record.slot_of() if record and record.slot_of else None
        if weight is not None and not devices.satisfies(variable.device, weight.device.partition("/device:")[0]):
            strays.append((ledger.task_of(weight.device), variable))
    if strays:
        variables = [variable for _, variable in strays]
        here = listing(sorted({task_text(variable.task) for variable in variables}))
        there = listing(sorted({task_text(task) for task, _ in strays}))
        message = (
            f"The optimizer keeps {plural(len(variables), 'slot')} on {here} for weights on {there}: "
            f"{names_text([variable.name for variable in variables])}. Slots that are first needed "
            "inside a `tf.function` land on the device that calls it."
        )
        fix = "Call `optimizer.build(model.trainable_variables)` before the first step: each then sits with its weight."
        yield _about_variables("slots-away-from-weights", message, fix, variables)


def _about(kind: str, message: str, fix: str, routes: list[Route]) -> Weighed:
    transfers = [route.transfer for route in routes]
    ops = list(dict.fromkeys(op for route in routes for op in route.users))
    return _bytes(routes), Finding(kind, Severity.WARNING, message, fix, transfers[0].site, ops, transfers)


def _about_variables(kind: str, message: str, fix: str, variables: list[TracedVariable]) -> Weighed:
    site: SourceLocation = variables[0].site
    return sum(variable.nbytes or 0 for variable in variables), Finding(kind, Severity.WARNING, message, fix, site)


def _groups(things: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for thing in things:
        groups.setdefault(key(thing), []).append(thing)
    return list(groups.values())


def _bytes(routes: list[Route]) -> int:
    return sum(route.transfer.nbytes or 0 for route in routes)


def _size(routes: list[Route]) -> str:
    return size_text(_bytes(routes))


def _ops_text(ops: list[Op]) -> str:
    return listing(list(dict.fromkeys(op.type for op in ops)), most=3)


def _asked_and_got(ledger: TraceLog, ops: list[Op]) -> tuple[str, str]:
    asked = device_text(ops[0].requested, ledger.home)
    names_a_unit = "PU:" in asked
    got = dict.fromkeys(device_text(op.device, ledger.home, whole=names_a_unit) for op in ops)
    return asked, listing(list(got))


def _scope(task: str) -> str:
    job, index = ("localhost", 0) if task == NOTEBOOK else split_name(task)
    return f'with tf.device("/job:{job}/task:{index}"):'

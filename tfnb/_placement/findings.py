"""The rules that find what is wrong with a placement, and say how to fix it. docs/placement.md describes each."""

from collections import Counter
from collections.abc import Iterator

from .._spec.names import NOTEBOOK, split_name
from .._tf import devices
from .._util import group_by, listing, plural, size_text
from .inventory import bytes_by_task, cluster_tasks, record_of
from .new_variables import devices_meant_for
from .report import Op, PlacementFinding, Reason, Severity, device_text, devices_text
from .tracelog import FEED, SIGNIFICANT_BYTES, Route, TracedVariable, TraceLog

Weighed = tuple[float, PlacementFinding]  # a finding, after the bytes at stake

_TOP_WEIGHT = float("inf")  # code that runs elsewhere than it says matters more than any number of bytes
_REPEATS = 3
_IMBALANCE_RATIO = 1.5  # times the mean
_IMBALANCE_BYTES = 32_000
_LAYER_OPS = ("MatMul", "Conv", "Einsum")


def placement_findings(trace: TraceLog) -> list[PlacementFinding]:
    rules = [_soft_placement, _jit_ignored_device, _whole_variable_fetched, _through_notebook, _repeated_transfer]
    rules += [_unbalanced_ps, _computed_locally, _built_elsewhere, _slots_away_from_weights, _colocated_with_variable]
    weighed = [pair for rule in rules for pair in rule(trace)]
    weighed.sort(key=lambda pair: (pair[1].severity is Severity.NOTE, -pair[0]))
    return [finding for _, finding in weighed]


def _soft_placement(trace: TraceLog) -> Iterator[Weighed]:
    moved = (op for op in trace.ops.values() if op.reason in (Reason.NO_SUCH_DEVICE, Reason.MOVED))
    for ops in group_by(moved, lambda op: (op.requested, op.reason)).values():
        asked, got = _asked_and_got(trace, ops)
        if ops[0].reason is Reason.NO_SUCH_DEVICE:
            why = "There is no such device, and soft placement chose another without a word."
            existing = trace.existing_devices()
            nearby = [device for device in existing if devices.satisfies(device, ops[0].requested.split("/device")[0])]
            fix = (
                f"Ask for a device that exists: {devices_text(nearby or existing)}. "
                "`--strict` on `%%tfdevice` makes this an error."
            )
        else:
            why = "That device has no kernel for it, or it is colocated with an op elsewhere."
            fix = f"Ask for {got}, or change the dtype or the `colocate_with` that rules out {asked}."
        message = f"{_ops_text(ops)} asked for {asked} but ran on {got}. {why}"
        yield _TOP_WEIGHT, PlacementFinding("soft-placement", Severity.WARNING, message, fix, ops[0].site, ops)


def _jit_ignored_device(trace: TraceLog) -> Iterator[Weighed]:
    compiled = (op for op in trace.ops.values() if op.reason is Reason.COMPILED)
    for ops in group_by(compiled, lambda op: op.requested).values():
        asked, got = _asked_and_got(trace, ops)
        message = f"{_ops_text(ops)} asked for {asked} but ran on {got}: `jit_compile=True` ignores devices inside it."
        fix = (
            "Compile each device's part on its own, and call it under `tf.device` from inside a plain `tf.function`. "
            "Or leave out `jit_compile=True`."
        )
        yield _TOP_WEIGHT, PlacementFinding("jit-ignored-device", Severity.WARNING, message, fix, ops[0].site, ops)


def _colocated_with_variable(trace: TraceLog) -> Iterator[Weighed]:
    for ops in group_by(trace.colocated_updates, lambda op: op.requested).values():
        asked, got = _asked_and_got(trace, ops)
        names = _names_text([trace.colocated_updates[op].name for op in ops])
        message = (
            f"{_ops_text(ops)} asked for {asked} but ran on {got}: an update runs where its variable is ({names})."
        )
        fix = (
            "That is often what you want. To say so, put the update under `with tf.device(variable.device):`. "
            f"To have it run on {asked}, make the variable there."
        )
        yield 0, PlacementFinding("colocated-with-variable", Severity.NOTE, message, fix, ops[0].site, ops)


def _is_sliced(route: Route) -> bool:
    nbytes = route.transfer.nbytes or 0
    is_only_sliced = bool(route.variable and route.users) and not route.is_used_whole
    return is_only_sliced and 2 * route.sliced_bytes <= nbytes and nbytes >= SIGNIFICANT_BYTES


def _whole_variable_fetched(trace: TraceLog) -> Iterator[Weighed]:
    for route in filter(_is_sliced, trace.routes.values()):
        transfer, name = route.transfer, route.transfer.what
        message = (
            f"All of `{name}` went from {_task_text(transfer.source)} to {_task_text(transfer.destination)} "
            f"({_size([route])}), and only {size_text(route.sliced_bytes)} of it was used."
        )
        variable = name if name.isidentifier() else "variable"
        fix = f"Use `tf.gather({variable}, rows)`: it picks the rows where the variable lives, and sends only those."
        yield _about_routes("whole-variable-fetched", message, fix, [route])


def _through_notebook(trace: TraceLog) -> Iterator[Weighed]:
    relayed = (
        route for route in trace.routes.values() if route.came_by and _bytes([route.came_by]) >= SIGNIFICANT_BYTES
    )
    for routes in group_by(relayed, lambda route: (route.transfer.site, route.transfer.destination)).values():
        arrivals = list(dict.fromkeys(route.came_by for route in routes if route.came_by))
        source, destination = arrivals[0].transfer.source, routes[0].transfer.destination
        onwards = "back" if source == destination else f"on to {destination}"
        message = (
            f"Data went from {source} to {_task_text(trace.home)} ({_size(arrivals)}), "
            f"and from there {onwards} ({_size(routes)})."
        )
        fix = (
            "Tasks send tensors to each other directly. Pass the tensor itself, with no `.numpy()` and no fetch, "
            f"and put the ops in between under `{_with_line(destination)}`."
        )
        yield _about_routes("through-notebook", message, fix, [*routes, *arrivals])


def _repeated_transfer(trace: TraceLog) -> Iterator[Weighed]:
    repeated = (
        route
        for route in trace.routes.values()
        if (route.most_repeats >= _REPEATS or route.repeats_in_loop) and not _is_sliced(route)
    )
    for routes in group_by(repeated, lambda route: (route.transfer.source, route.transfer.destination)).values():
        routes.sort(key=lambda route: -route.repeated_bytes)
        transfer, worst = routes[0].transfer, routes[0]
        names = [route.transfer.what for route in routes if route.variable or route.transfer.what.isidentifier()]
        what = f"the unchanged value of {_names_text(names)}" if names else "the same data"
        often = "In every iteration of a loop" if worst.repeats_in_loop else f"{worst.most_repeats:,} times"
        message = (
            f"{often}, {what} went from {_task_text(transfer.source)} to {_task_text(transfer.destination)} "
            f"({_size(routes)} {'each time' if worst.repeats_in_loop else 'in all'})."
        )
        value = transfer.what if transfer.what.isidentifier() else "value"
        fix = (
            f"Copy it once, before the loop: `{_with_line(transfer.destination)} copy = tf.identity({value})`, and use "
            f"the copy{', unless another task updates the variable meanwhile' if worst.variable else ''}."
        )
        if transfer.what == FEED:
            fix = f"Keep it in a variable on {transfer.destination}, and feed that variable's initializer once."
        yield _about_routes("repeated-transfer", message, fix, routes)


def _computed_locally(trace: TraceLog) -> Iterator[Weighed]:
    def is_unasked(op: Op) -> bool:
        return op.task == NOTEBOOK and "job:" not in op.requested

    routes = [
        route
        for route in trace.routes.values()
        if route.variable and any(map(is_unasked, route.users)) and not _is_sliced(route)
    ]
    ops = list(dict.fromkeys(op for route in routes for op in route.users if is_unasked(op)))
    if _bytes(routes) >= SIGNIFICANT_BYTES or any(word in op.type for op in ops for word in _LAYER_OPS):
        routes.sort(key=lambda route: (-_bytes([route]), len(route.transfer.what)))
        names = [route.transfer.what for route in routes]
        homes = listing(sorted({route.transfer.source for route in routes}))
        worker = next((task for task in cluster_tasks() if split_name(task)[0] != "ps"), routes[0].transfer.source)
        message = (
            f"{_names_text(names)} {'lives' if len(set(names)) == 1 else 'live'} on {homes}, but the computation ran "
            f"in the notebook, which fetched {_size(routes)} for it. Ops do not follow their variables."
        )
        fix = f"Give the computation a device too: `{_with_line(worker)}` or `%%tfdevice {worker}`."
        yield _about_routes("computed-locally", message, fix, routes)


def _unbalanced_ps(trace: TraceLog) -> Iterator[Weighed]:
    servers = [task for task in cluster_tasks() if split_name(task)[0] == "ps"]
    stored = [variable for variable in trace.variables.values() if variable.task in servers and variable.nbytes]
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
    if (biggest.nbytes or 0) > _IMBALANCE_RATIO * loads.total() / len(servers):
        message += f" `{biggest.name}` alone is {size_text(biggest.nbytes or 0)}."
        fix = (
            f"Split `{biggest.name}` into a shard for each server: by hand, with `tf.nn.embedding_lookup` over the "
            "list of shards, or with the `variable_partitioner` of `ParameterServerStrategy`."
        )
    else:
        fix = "Spread them by size: make them under `%%tfdevice worker:0 --variables ps --balance size`."
    weight = loads[heaviest] - loads.total() / len(servers)
    yield weight, PlacementFinding("unbalanced-ps", Severity.WARNING, message, fix, biggest.location)


def _heaviest(loads: Counter[str], servers: list[str]) -> str | None:
    """The server that holds far more than its share, if there is one."""
    heaviest = max(servers, key=loads.__getitem__)
    mean = sum(loads[task] for task in servers) / len(servers)
    spread = loads[heaviest] - min(loads[task] for task in servers)
    return heaviest if loads[heaviest] > _IMBALANCE_RATIO * mean and spread >= _IMBALANCE_BYTES else None


def _built_elsewhere(trace: TraceLog) -> Iterator[Weighed]:
    misplaced = []
    for variable in trace.variables.values():
        record = record_of(variable.handle()) if variable.handle else None
        meant = devices_meant_for(record.layer()) if record and record.layer else ()
        if meant and variable.task not in map(trace.task_of, meant):
            misplaced.append((meant, variable))
    for group in group_by(misplaced, lambda pair: (pair[0], pair[1].task)).values():
        meant, variables = group[0][0], [variable for _, variable in group]
        wanted = listing([_task_text(trace.task_of(device)) for device in meant])
        message = (
            f"A layer was constructed under {wanted}, but its weights are on {_task_text(variables[0].task)}: "
            f"{_names_text([variable.name for variable in variables])}. Keras makes them at the first call."
        )
        fix = "Build it in the scope that constructs it: call `layer.build(input_shape)`, or start with `keras.Input`."
        yield _about_variables("built-elsewhere", message, fix, variables)


def _slots_away_from_weights(trace: TraceLog) -> Iterator[Weighed]:
    misplaced = []
    for variable in trace.variables.values():
        record = record_of(variable.handle()) if variable.handle else None
        weight = record.slot_of() if record and record.slot_of else None
        if weight is not None and not devices.satisfies(variable.device, weight.device.partition("/device:")[0]):
            misplaced.append((trace.task_of(weight.device), variable))
    if misplaced:
        variables = [variable for _, variable in misplaced]
        here = listing(sorted({_task_text(variable.task) for variable in variables}))
        there = listing(sorted({_task_text(task) for task, _ in misplaced}))
        message = (
            f"The optimizer keeps {plural(len(variables), 'slot')} on {here} for weights on {there}: "
            f"{_names_text([variable.name for variable in variables])}. Slots that are first needed "
            "inside a `tf.function` land on the device that calls it."
        )
        fix = "Call `optimizer.build(model.trainable_variables)` before the first step: each then sits with its weight."
        yield _about_variables("slots-away-from-weights", message, fix, variables)


def _about_routes(kind: str, message: str, fix: str, routes: list[Route]) -> Weighed:
    transfers = [route.transfer for route in routes]
    ops = list(dict.fromkeys(op for route in routes for op in route.users))
    return _bytes(routes), PlacementFinding(kind, Severity.WARNING, message, fix, transfers[0].site, ops, transfers)


def _about_variables(kind: str, message: str, fix: str, variables: list[TracedVariable]) -> Weighed:
    nbytes = sum(variable.nbytes or 0 for variable in variables)
    return nbytes, PlacementFinding(kind, Severity.WARNING, message, fix, variables[0].location)


def _bytes(routes: list[Route]) -> int:
    return sum(route.transfer.nbytes or 0 for route in routes)


def _size(routes: list[Route]) -> str:
    return size_text(_bytes(routes))


def _task_text(task: str) -> str:
    return "the notebook" if task == NOTEBOOK else task


def _names_text(names: list[str]) -> str:
    return listing([f"`{name}`" for name in dict.fromkeys(names)], most=3)


def _ops_text(ops: list[Op]) -> str:
    return listing(list(dict.fromkeys(op.type for op in ops)), most=3)


def _asked_and_got(trace: TraceLog, ops: list[Op]) -> tuple[str, str]:
    asked = device_text(ops[0].requested, trace.home)
    names_a_unit = "PU:" in asked
    got = dict.fromkeys(device_text(op.device, trace.home, whole=names_a_unit) for op in ops)
    return asked, listing(list(got))


def _with_line(task: str) -> str:
    job, index = ("localhost", 0) if task == NOTEBOOK else split_name(task)
    return f'with tf.device("/job:{job}/task:{index}"):'

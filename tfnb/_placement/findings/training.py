"""The rules for where weights and an optimizer's slots are, and where and how they are updated."""

from collections import Counter
from collections.abc import Iterator

from ..._spec.names import abbreviate, is_ps
from ..._tf import resources
from ..._util import group_by, listing, plural, size_text
from ..collectives import members
from ..inventory import bytes_by_task, cluster_tasks
from ..owners import GRADIENT, PART, SPARSE_SHARE, UPDATE
from ..text import names_text
from ..tracelog import SIGNIFICANT_BYTES, Route, TracedVariable, TraceLog
from .wording import (
    Weighed,
    about_routes,
    about_variables,
    device_string,
    route_bytes,
    route_size_text,
    task_text,
    traffic_saved,
)

_IMBALANCE_RATIO = 1.5  # times the mean
_IMBALANCE_BYTES = 32_000
_BIG_TABLE = 1_000_000


def _with_slots(trace: TraceLog) -> dict[TracedVariable, list[TracedVariable]]:
    """Each weight, with itself and its slots."""
    return group_by(list(trace.variables.values()), trace.weight_of)


def _stored(variables: list[TracedVariable]) -> int:
    return sum(variable.nbytes or 0 for variable in variables)


def _unbalanced_ps(trace: TraceLog) -> Iterator[Weighed]:
    servers = [task for task in cluster_tasks() if is_ps(task)]
    stored = [variable for variable in trace.variables.values() if variable.task in servers and variable.nbytes]
    loads = Counter({task: _stored(own) for task, own in group_by(stored, lambda variable: variable.task).items()})
    heaviest = _heaviest(loads, servers) if len(stored) > 1 else None
    # Other cells' variables may make up for it.
    if not heaviest or (stored[0].handle and _heaviest(bytes_by_task(), servers) != heaviest):
        return
    sizes = {weight: _stored(group) for weight, group in group_by(stored, trace.weight_of).items()}
    biggest = max((weight for weight in sizes if weight.task == heaviest), key=sizes.__getitem__, default=stored[0])
    shares = listing([f"{task} {size_text(loads[task])}" for task in servers])
    message = f"{heaviest} holds {loads[heaviest] / loads.total():.0%} of this cell's variables: {shares}."
    by_size = Counter(dict.fromkeys(servers, 0))
    for size in sizes.values():
        by_size[min(servers, key=by_size.__getitem__)] += size
    alone = sizes.get(biggest, 0)
    rest = loads - Counter({heaviest: alone})
    when_split = max(rest.values(), default=0) + alone / len(servers)
    if resources.is_made_by_a_strategy(biggest.value):
        most = loads.total() / len(servers)
        fix = (
            "The strategy hands whole variables to the servers in turn. Have it split them: make it with "
            f"`variable_partitioner=tf.distribute.experimental.partitioners.FixedShardsPartitioner({len(servers)})`."
        )
    elif when_split < max(by_size.values()):
        most = when_split
        slots = " with its slots" if alone > (biggest.nbytes or 0) else ""
        message += f" `{biggest.name}` alone is {size_text(alone)}{slots}."
        fix = (
            f"Split `{biggest.name}` into a shard for each server: by hand, with `tf.nn.embedding_lookup` over the "
            "list of shards, or with the `variable_partitioner` of `ParameterServerStrategy`."
        )
    else:
        most = max(by_size.values())
        fix = "Delete them, and make them again under `%%tfdevice worker:0 --variables ps --balance size`."
    saved = round(loads[heaviest] - most)
    saving = saved, f"{size_text(saved)} on the fullest server, which then holds {size_text(most)}."
    yield about_variables("unbalanced-ps", message, fix, saving, [biggest])


def _heaviest(loads: Counter[str], servers: list[str]) -> str | None:
    """The server that holds far more than its share, if there is one."""
    heaviest = max(servers, key=loads.__getitem__)
    mean = sum(loads[task] for task in servers) / len(servers)
    spread = loads[heaviest] - min(loads[task] for task in servers)
    return heaviest if loads[heaviest] > _IMBALANCE_RATIO * mean and spread >= _IMBALANCE_BYTES else None


def _variables_scope(caller: str, weights: list[TracedVariable]) -> str:
    homes = abbreviate(dict.fromkeys(weight.task for weight in weights))
    return f'with tfnb.device("{device_string(caller)}", variables="{homes}"):'


def _slots_away_from_weights(trace: TraceLog) -> Iterator[Weighed]:
    pairs = [
        (weight, slot) for weight, group in _with_slots(trace).items() for slot in group if slot.task != weight.task
    ]
    if pairs:
        weights, slots = map(list, zip(*pairs, strict=True))
        here = listing(sorted({task_text(slot.task) for slot in slots}))
        there = listing(sorted({task_text(weight.task) for weight in weights}))
        message = (
            f"The optimizer keeps {plural(len(slots), 'slot')} on {here} for weights on {there}: "
            f"{names_text([slot.name for slot in slots])}. Slots that are first needed inside a `tf.function` land "
            "on the device that calls it, and any other worker would have to fetch them from there."
        )
        scope = _variables_scope(slots[0].task, weights)
        fix = (
            f"Make a new optimizer and a new `tf.function`, and call that under `{scope}`. Each slot then sits with "
            "its weight, and the update runs there too."
        )
        saving = _stored(slots), f"{size_text(_stored(slots))} of memory on {here}. The traffic stays the same."
        yield about_variables("slots-away-from-weights", message, fix, saving, slots)


def _update_away_from_variables(trace: TraceLog) -> Iterator[Weighed]:
    by_owner = group_by(trace.routes.values(), lambda route: route.owner)
    routes: list[Route] = []
    weights, needless = [], 0
    for weight, group in _with_slots(trace).items():
        slots = [slot for slot in group if slot is not weight and slot.task == weight.task]
        own = [route for slot in slots for route in by_owner.get(slot, ()) if not route.collective]
        # A slot also crosses to be initialised, saved or loaded, but then no arithmetic takes it.
        computing = {route.transfer.destination for route in own if route.variable and route.users}
        if moved := [route for route in own if computing & {route.transfer.source, route.transfer.destination}]:
            routes += moved
            weights.append(weight)
            needless += route_bytes(moved) + _beyond_a_gradient(trace, weight, by_owner.get(weight, []))
    if needless < SIGNIFICANT_BYTES:
        return
    routes.sort(key=lambda route: -route_bytes([route]))
    ends = (end for route in routes for end in (route.transfer.source, route.transfer.destination))
    homes = {weight.task for weight in weights}
    caller = next((end for end in ends if end not in homes), routes[0].transfer.destination)
    message = (
        f"The optimizer's arithmetic runs on {task_text(caller)}, and its slots are on {abbreviate(homes)}. They went "
        f"there and back ({route_size_text(routes)}), for {size_text(_stored(weights))} of weights."
    )
    fix = (
        f"Define the `tf.function` again, and call it under `{_variables_scope(caller, weights)}`. Each update then "
        "runs beside its weight, as under `ParameterServerStrategy`, and only the gradient crosses."
    )
    if resources.is_made_by_a_strategy(weights[0].value):
        fix = (
            "A partitioned variable is updated on its servers only by an elementwise optimizer. Use one, such as Adam."
        )
    yield about_routes("update-away-from-variables", message, fix, traffic_saved(trace, needless, routes), routes)


def _beyond_a_gradient(trace: TraceLog, weight: TracedVariable, routes: list[Route]) -> int:
    """The bytes of a weight's own traffic that are neither its one read in a step, nor one gradient."""
    if _is_sparse(weight, routes) and not any(route.variable for route in routes):
        return max(0, route_bytes(routes) - 2 * route_bytes(route for route in routes if route.role != UPDATE))
    return max(0, route_bytes(routes) - 2 * (weight.nbytes or 0) * trace.step.times) if trace.step else 0


def _used_bytes(table: TracedVariable, routes: list[Route]) -> int:
    """The bytes of the rows that were gathered. Where the graph leaves that open, those that crossed tell."""
    rows = [route for route in routes if route.role == PART] or [route for route in routes if route.role == GRADIENT]
    crossed = route_bytes(rows)
    if any(route.collective for route in rows):  # a worker sends and receives the rows of all but one
        crossed = round(crossed / 2 * len(members()) / (len(members()) - 1))
    return table.gathered_bytes or sum(route.sliced_bytes for route in routes) or crossed


def _is_sparse(table: TracedVariable, routes: list[Route]) -> bool:
    most = SPARSE_SHARE * (table.nbytes or 0) * table.gathers
    return not table.is_used_densely and 0 < _used_bytes(table, routes) <= most


def _dense_update_of_table(trace: TraceLog) -> Iterator[Weighed]:
    by_owner = group_by(trace.routes.values(), lambda route: route.owner)
    for table, group in _with_slots(trace).items():
        routes = by_owner.get(table, [])
        written = sum((variable.nbytes or 0) * variable.rewrites for variable in group)
        if (table.nbytes or 0) < _BIG_TABLE or not written or not _is_sparse(table, routes):
            continue
        used, slots = _used_bytes(table, routes), " and its slots" if len(group) > 1 else ""
        message = (
            f"Only {size_text(used)} of the rows of `{table.name}` were used, but its update wrote all of the "
            f"table{slots}, on {task_text(table.task)}: {size_text(written)}. Momentum, as in Adam and RMSprop, and "
            "weight decay change every row at every step."
        )
        fix = (
            "Train the table with `keras.optimizers.SGD`, with no momentum or weight decay, which writes only the rows "
            "of the gradient. That changes the training, so tune the learning rate again. In an update of your own, "
            "use `scatter_sub`."
        )
        steps = trace.step.times if trace.step else 1
        each = f", or {size_text((written - used) / steps)} a step" if steps > 1 else ""
        saving = written - used, f"{size_text(written - used)} of writes on {task_text(table.task)}{each}."
        yield about_variables("dense-update-of-table", message, fix, saving, [table])


RULES = (_unbalanced_ps, _slots_away_from_weights, _update_away_from_variables, _dense_update_of_table)

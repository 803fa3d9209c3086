"""The rules for data that crosses needlessly, or in too many pieces."""

from collections.abc import Iterator

from ..._spec.names import NOTEBOOK, is_ps
from ..._util import group_by, listing, plural, size_text
from ..collectives import ALL_REDUCE, kind_of
from ..entries import Op
from ..inventory import cluster_tasks
from ..owners import LAYER_OPS
from ..text import names_text
from ..tracelog import FEED, SIGNIFICANT_BYTES, Route, TraceLog
from .wording import (
    UNNAMED,
    Weighed,
    about_routes,
    expression_for,
    route_bytes,
    route_size_text,
    task_text,
    traffic_saved,
    with_line,
)

_REPEATS = 3
# A message costs about as much time as 10 kB do at 1 Gbit/s, and a collective is several messages in a row.
_SMALL_TRANSFER, _MANY_TRANSFERS = 10_000, 32
_SMALL_COLLECTIVE, _MANY_COLLECTIVES = 100_000, 8


def _is_sliced(route: Route) -> bool:
    nbytes = route.transfer.nbytes or 0
    is_only_sliced = bool(route.variable and route.users) and not route.is_used_whole
    return is_only_sliced and 2 * route.sliced_bytes <= nbytes and nbytes >= SIGNIFICANT_BYTES


def _whole_variable_fetched(trace: TraceLog) -> Iterator[Weighed]:
    sliced = filter(_is_sliced, trace.routes.values())
    for (variable, _), routes in group_by(sliced, lambda route: (route.variable, route.transfer.site)).items():
        assert variable
        transfer, used = routes[0].transfer, sum(route.sliced_bytes for route in routes)
        readers = listing(list(dict.fromkeys(task_text(route.transfer.destination) for route in routes)), most=3)
        message = (
            f"All of `{variable.name}` went from {task_text(transfer.source)} to {readers} "
            f"({route_size_text(routes)}), and only {size_text(used)} of it was used."
        )
        code = expression_for(variable)
        if not all(route.is_only_rows for route in routes):
            fix = f"Take the slice where the variable lives, so that only it is sent: `with tf.device({code}.device):`"
        elif transfer.layer and all(op in trace.keras_ops for route in routes for op in route.users):
            fix = (
                f"The layer `{transfer.layer}` reads its whole table. Use a subclass of `Embedding` whose `call` "
                'returns `tf.gather(self.embeddings.value, tf.cast(inputs, "int32"))`, which sends only the rows.'
            )
        else:
            fix = f"Use `tf.gather({code}, rows)`: it picks the rows where the variable lives, and sends only those."
            fix += " Without `.value`, a Keras variable is read whole." if code.endswith(".value") else ""
        fix += " For a Keras variable, write `variable.value`." if code == UNNAMED and "Embedding" not in fix else ""
        saving = traffic_saved(trace, route_bytes(routes) - used, routes)
        yield about_routes("whole-variable-fetched", message, fix, saving, routes)


def _through_notebook(trace: TraceLog) -> Iterator[Weighed]:
    relayed = (
        route for route in trace.routes.values() if route.came_by and route_bytes([route.came_by]) >= SIGNIFICANT_BYTES
    )
    for routes in group_by(relayed, lambda route: (route.transfer.site, route.transfer.destination)).values():
        arrivals = list(dict.fromkeys(route.came_by for route in routes if route.came_by))
        source, destination = arrivals[0].transfer.source, routes[0].transfer.destination
        onwards = "back" if source == destination else f"on to {destination}"
        message = (
            f"Data went from {source} to {task_text(trace.home)} ({route_size_text(arrivals)}), "
            f"and from there {onwards} ({route_size_text(routes)})."
        )
        fix = (
            "Tasks send tensors to each other directly. Pass the tensor itself, with no `.numpy()` and no fetch, "
            f"and put the ops in between under `{with_line(destination)}`."
        )
        both = [*routes, *arrivals]
        saving = traffic_saved(trace, route_bytes(both if source == destination else routes), both)
        yield about_routes("through-notebook", message, fix, saving, both)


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
        what = f"the unchanged value of {names_text(names)}" if names else "the same data"
        often = "In every iteration of a loop" if worst.repeats_in_loop else f"{worst.most_repeats:,} times"
        message = (
            f"{often}, {what} went from {task_text(transfer.source)} to {task_text(transfer.destination)} "
            f"({route_size_text(routes)} {'each time' if worst.repeats_in_loop else 'in all'})."
        )
        value = transfer.what if transfer.what.isidentifier() else "value"
        value = expression_for(worst.variable) if worst.variable else value
        fix = (
            f"Copy it once, before the loop: `{with_line(transfer.destination)} copy = tf.identity({value})`, and use "
            f"the copy{', unless another task updates the variable meanwhile' if worst.variable else ''}."
        )
        if transfer.what == FEED:
            fix = f"Keep it in a variable on {transfer.destination}, and feed that variable's initializer once."
        saving = traffic_saved(trace, sum(route.repeated_bytes for route in routes), routes)
        if worst.repeats_in_loop:
            saving = route_bytes(routes), f"{route_size_text(routes)} of traffic in each iteration after the first."
        yield about_routes("repeated-transfer", message, fix, saving, routes)


def _computed_locally(trace: TraceLog) -> Iterator[Weighed]:
    def is_unasked(op: Op) -> bool:
        return op.task == NOTEBOOK and "job:" not in op.requested

    routes = [
        route
        for route in trace.routes.values()
        if route.variable and any(map(is_unasked, route.users)) and not _is_sliced(route)
    ]
    ops = list(dict.fromkeys(op for route in routes for op in route.users if is_unasked(op)))
    if route_bytes(routes) >= SIGNIFICANT_BYTES or any(word in op.type for op in ops for word in LAYER_OPS):
        routes.sort(key=lambda route: (-route_bytes([route]), len(route.transfer.what)))
        names = [route.transfer.what for route in routes]
        homes = listing(sorted({route.transfer.source for route in routes}))
        worker = next((task for task in cluster_tasks() if not is_ps(task)), routes[0].transfer.source)
        message = (
            f"{names_text(names)} {'lives' if len(set(names)) == 1 else 'live'} on {homes}, but the computation ran "
            f"in the notebook, which fetched {route_size_text(routes)} for it. Ops do not follow their variables."
        )
        fix = f"Give the computation a device too: `{with_line(worker)}` or `%%tfdevice {worker}`."
        saving = traffic_saved(trace, route_bytes(routes), routes, "the notebook's traffic")
        yield about_routes("computed-locally", message, fix, saving, routes)


def _many_small_transfers(trace: TraceLog) -> Iterator[Weighed]:
    function, steps = trace.step or (None, 1)
    routes = [route for route in trace.routes.values() if not route.collective and route.transfer.nbytes is not None]
    counts = {route: route.counts_by_function[function] if function else route.transfer.count for route in routes}
    routes = sorted((route for route in routes if counts[route]), key=lambda route: -counts[route])
    count = round(sum(counts.values()) / steps)
    nbytes = sum(route.by_function[function] for route in routes) / steps if function else route_bytes(routes)
    if count < _MANY_TRANSFERS or nbytes > _SMALL_TRANSFER * count:
        return
    message = (
        f"{'A step makes' if function else 'The cell makes'} {count:,} transfers, of {size_text(nbytes / count)} on "
        "average. Each costs a message, so their number decides the time, and a faster link would not help."
    )
    fix = "Join small tensors into one where they are, with `tf.concat` or `tf.stack`, and split it where it arrives."
    if len({route.owner for route in routes}) > _MANY_TRANSFERS // 4:
        fix = (
            "Keep the small variables in one, and take it apart where it is used: `tf.split(joined, sizes)`. For "
            "Keras layers, use all-reduce, which packs all gradients into one collective."
        )
    # Each step has one worker, so all the workers' links count as one.
    ends = ((route.transfer.source, route.transfer.destination) for route in routes)
    links = {tuple(end if is_ps(end) or not function else end.partition(":")[0] for end in pair) for pair in ends}
    saved = count - len(links)
    saving = saved, f"Up to {plural(saved, 'transfer')}{' a step' if function else ''}, and no bytes."
    yield about_routes("many-small-transfers", message, fix, saving, routes)


def _many_small_collectives(trace: TraceLog) -> Iterator[Weighed]:
    def is_users(op: Op) -> bool:
        return kind_of(op.type) == ALL_REDUCE and op not in trace.keras_ops

    function, steps = trace.step or ("", 1)
    runs = {op: count for (name, op), count in trace.collectives.items() if name == function and is_users(op)}
    routes = [
        route
        for route in trace.routes.values()
        if route.collective == ALL_REDUCE and route.transfer.source == trace.home and route.transfer.ops & runs.keys()
    ]
    count, nbytes = round(sum(runs.values()) / steps), sum(route.by_function[function] for route in routes) / steps
    if count >= (_MANY_COLLECTIVES if function else _MANY_TRANSFERS) and nbytes < _SMALL_COLLECTIVE * count:
        message = (
            f"{'A step makes' if function else 'The cell makes'} {count:,} all-reduces, in each of which a worker "
            f"sends {size_text(nbytes / count)} on average. Each goes around all the workers twice, whatever its size."
        )
        fix = 'Give one call all the tensors that are ready, which packs them: `all_reduce("sum", list_of_tensors)`.'
        saving = count - 1, f"Up to {plural(count - 1, 'collective')}{' a step' if function else ''}, and no bytes."
        yield about_routes("many-small-collectives", message, fix, saving, routes)


RULES = (
    _whole_variable_fetched,
    _through_notebook,
    _repeated_transfer,
    _computed_locally,
    _many_small_transfers,
    _many_small_collectives,
)

"""The rules that find in a profile why the work was slow."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .._placement.text import names_text
from .._spec.names import NOTEBOOK, abbreviate, is_ps
from .._util import duration_text, group_by, plural, size_text
from .links import LinkUse
from .spans import CALL, INPUT, TRANSFER, WAITING, Span, TaskTime, Track

_STRAGGLER_RATIO = 2.0  # times its peers
_SIGNIFICANT_SHARE = 0.3  # of the profile's length
_SATURATED_SHARE = 0.6
_FULL_LINK = 0.5  # of its rate
_LARGE_TRANSFER = 100_000  # bytes, on average; with smaller ones, a server that is always in a transfer has time left
_PARTITIONER = "`variable_partitioner=tf.distribute.experimental.partitioners.FixedShardsPartitioner(servers)`"
_BLAME_SHARE = 0.75  # of all the waiting in collectives


@dataclass(frozen=True)
class ProfileFinding:
    """A cause of slowness, and the task that has it."""

    kind: str  # straggler, saturated or input
    task: str
    message: str
    cause: str = ""  # of saturation: link, whole-table reads or optimizer

    def __repr__(self) -> str:
        return f"Finding(kind={self.kind!r}, task={self.task!r}, message={self.message!r})"


class TableUse(NamedTuple):
    """The bytes of a table's rows that were used, and those of the table that were read and written whole."""

    name: str
    task: str
    used: int
    read: int
    written: int  # with its slots


def profile_findings(
    spans: Sequence[Span],
    tasks: Mapping[str, TaskTime],
    seconds: float,
    links: Mapping[str, LinkUse],
    tables: Sequence[TableUse],
) -> list[ProfileFinding]:
    workers = [task for task in tasks if task != NOTEBOOK and not is_ps(task)]
    if collectives := [span for span in spans if span.kind != CALL and span.in_collective]:
        # Fast workers wait for a slow one inside their own steps, so a step's length doesn't show who is slow.
        stragglers = list(_late_for_collectives(collectives, workers, seconds))
    else:
        stragglers = list(_slow_calls(spans, workers, seconds)) or list(_uneven_work(tasks, workers, seconds))
    return [*stragglers, *_saturated(spans, tasks, seconds, links, tables), *_input_bound(spans, tasks, seconds)]


def _seconds_covered(spans: Sequence[Span]) -> float:
    track = Track(spans)
    return float((track.ends - track.starts).sum())


def _straggler(task: str, evidence: str) -> ProfileFinding:
    return ProfileFinding("straggler", task, f"{task} is a straggler: {evidence}")


def _late_for_collectives(spans: Sequence[Span], workers: Sequence[str], seconds: float) -> Iterator[ProfileFinding]:
    waits = group_by((span for span in spans if span.kind == WAITING and span.peer in workers), lambda span: span.peer)
    caused = {task: _seconds_covered(own) for task, own in waits.items()}
    for task, lost in caused.items():
        if lost >= _SIGNIFICANT_SHARE * seconds and lost >= _BLAME_SHARE * sum(caused.values()):
            yield _straggler(
                task,
                f"{abbreviate(span.task for span in waits[task])} waited for it in collectives "
                f"for {duration_text(lost)}, {lost / seconds:.0%} of the time.",
            )


def _slow_calls(spans: Sequence[Span], workers: Sequence[str], seconds: float) -> Iterator[ProfileFinding]:
    lengths: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for span in spans:
        if span.kind == CALL and span.task in workers:
            lengths[span.op][span.task].append(span.seconds)
    for function, by_task in lengths.items():
        typical = {task: statistics.median(calls) for task, calls in by_task.items()}
        for task, calls in by_task.items():
            peers = [length for peer, length in typical.items() if peer != task]
            is_slower = peers and typical[task] >= _STRAGGLER_RATIO * statistics.median(peers)
            if is_slower and sum(calls) >= _SIGNIFICANT_SHARE * seconds:
                yield _straggler(
                    task,
                    f"{function} takes {duration_text(typical[task])} there and "
                    f"{duration_text(statistics.median(peers))} elsewhere. It ran {len(calls):,} of "
                    f"{plural(sum(map(len, by_task.values())), 'call')}.",
                )


def _uneven_work(tasks: Mapping[str, TaskTime], workers: Sequence[str], seconds: float) -> Iterator[ProfileFinding]:
    for task in workers:
        own = tasks[task].compute
        # A task that was given no work is no peer.
        peers = [tasks[peer].compute for peer in workers if peer != task and tasks[peer].compute >= own / 50]
        if peers and own >= _SIGNIFICANT_SHARE * seconds and own >= _STRAGGLER_RATIO * max(peers):
            yield _straggler(
                task,
                f"it computes for {duration_text(own)}, and no other worker for more than {duration_text(max(peers))}.",
            )


def _saturated(
    spans: Sequence[Span],
    tasks: Mapping[str, TaskTime],
    seconds: float,
    links: Mapping[str, LinkUse],
    tables: Sequence[TableUse],
) -> Iterator[ProfileFinding]:
    for task, time in tasks.items():
        busy = time.compute + time.transfer
        if not is_ps(task) or busy < _SATURATED_SHARE * seconds:
            continue
        transfers = [span for span in spans if span.task == task and span.kind == TRANSFER]
        served = {span.peer for span in transfers} & tasks.keys()
        clients = served - {NOTEBOOK} or served
        # Transfers that overlap with the clients' own work hold nobody up.
        stalled = sum(tasks[client].transfer + tasks[client].waiting for client in clients)
        if stalled <= sum(tasks[client].compute for client in clients):
            continue
        own = [table for table in tables if table.task == task]
        if found := _whole_tables(own, transfers) or _optimizer(own, time) or _link(links.get(task), transfers):
            cause, why, fix = found
            yield ProfileFinding(
                "saturated",
                task,
                f"{task} is saturated by {why}. It is busy {busy / seconds:.0%} of the time, and those that it serves "
                f"spend {stalled / len(clients) / seconds:.0%} on transfers and waiting. {fix}",
                cause,
            )


_Cause = tuple[str, str, str]  # its name, the evidence, and the fix with what it saves


def _whole_tables(tables: Sequence[TableUse], transfers: Sequence[Span]) -> _Cause | None:
    whole = [table for table in tables if table.read]
    read, used = sum(table.read for table in whole), sum(table.used for table in whole)
    if not read or 2 * read < sum(span.nbytes or 0 for span in transfers):
        return None
    names = names_text(table.name for table in whole)
    return (
        "whole-table reads",
        f"whole-table reads: it sent {size_text(read)} of {names}, of which {size_text(used)} was used",
        "Pick the rows on the server, with `tf.gather(table, rows)`; for a Keras variable, with "
        f"`tf.gather(table.value, rows)`. That saves {size_text(read - used)} of traffic.",
    )


def _optimizer(tables: Sequence[TableUse], time: TaskTime) -> _Cause | None:
    if time.compute < time.transfer:
        return None
    why = f"the optimizer's work: it computes for {duration_text(time.compute)}, mostly {time.ops[0].op}"
    if dense := [table for table in tables if table.written]:
        written, used = sum(table.written for table in dense), sum(table.used for table in dense)
        names = names_text(table.name for table in dense)
        fix = (
            f"Each update writes all of {names} for a few rows. `keras.optimizers.SGD` with no momentum "
            f"writes only those, which saves {size_text(written - used)} of writes."
        )
    else:
        fix = f"Start more servers, and split the variables with {_PARTITIONER}. Two halve the work of each."
    return "optimizer", why, fix


def _link(link: LinkUse | None, transfers: Sequence[Span]) -> _Cause | None:
    sizes = [span.nbytes for span in transfers if span.nbytes]
    if link and link.share is not None:
        why = f"its link, which is {link.share:.0%} full" if link.share >= _FULL_LINK else ""
    else:
        is_large = sum(sizes) >= _LARGE_TRANSFER * len(sizes) > 0
        why = f"its link: it sent and received {size_text(sum(sizes))}" if is_large else ""
    fix = f"Start more servers, and split the variables with {_PARTITIONER}. Two halve the traffic of each."
    return ("link", why, fix) if why else None


def _input_bound(spans: Sequence[Span], tasks: Mapping[str, TaskTime], seconds: float) -> Iterator[ProfileFinding]:
    waits = [span for span in spans if span.kind == WAITING and span.peer == INPUT]
    for task in tasks:
        if (lost := _seconds_covered([span for span in waits if span.task == task])) >= _SIGNIFICANT_SHARE * seconds:
            yield ProfileFinding(
                "input",
                task,
                f"{task} waits for its dataset {lost / seconds:.0%} of the time. Try prefetch or a parallel map.",
            )

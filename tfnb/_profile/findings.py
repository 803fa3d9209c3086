"""The rules that find in a profile why the work was slow."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from .._spec.names import NOTEBOOK, abbreviate
from .._util import duration_text, group_by, plural
from .spans import CALL, INPUT, TRANSFER, WAITING, Span, TaskTime, Track

_STRAGGLER_RATIO = 2.0  # times its peers
_SIGNIFICANT_SHARE = 0.3  # of the profile's length
_SATURATED_SHARE = 0.6
_BLAME_SHARE = 0.75  # of all the waiting in collectives


@dataclass(frozen=True)
class ProfileFinding:
    """A cause of slowness, and the task that has it."""

    kind: str  # straggler, saturated or input
    task: str
    message: str

    def __repr__(self) -> str:
        return f"Finding(kind={self.kind!r}, task={self.task!r}, message={self.message!r})"


def profile_findings(spans: Sequence[Span], tasks: Mapping[str, TaskTime], seconds: float) -> list[ProfileFinding]:
    workers = [task for task in tasks if task != NOTEBOOK and not _is_ps(task)]
    if collectives := [span for span in spans if span.kind != CALL and span.in_collective]:
        # Fast workers wait for a slow one inside their own steps, so a step's length doesn't show who is slow.
        stragglers = list(_late_for_collectives(collectives, workers, seconds))
    else:
        stragglers = list(_slow_calls(spans, workers, seconds)) or list(_uneven_work(tasks, workers, seconds))
    return [*stragglers, *_saturated(spans, tasks, seconds), *_input_bound(spans, tasks, seconds)]


def _is_ps(task: str) -> bool:
    return task.startswith("ps:")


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


def _saturated(spans: Sequence[Span], tasks: Mapping[str, TaskTime], seconds: float) -> Iterator[ProfileFinding]:
    for task, time in tasks.items():
        busy = time.compute + time.transfer
        if not _is_ps(task) or busy < _SATURATED_SHARE * seconds:
            continue
        served = {span.peer for span in spans if span.task == task and span.kind == TRANSFER} & tasks.keys()
        clients = served - {NOTEBOOK} or served
        # Transfers that overlap with the clients' own work hold nobody up.
        stalled = sum(tasks[client].transfer + tasks[client].waiting for client in clients)
        if stalled > sum(tasks[client].compute for client in clients):
            yield ProfileFinding(
                "saturated",
                task,
                f"{task} is saturated: it is busy {busy / seconds:.0%} of the time, and those that it serves spend "
                f"{stalled / len(clients) / seconds:.0%} on transfers and waiting. Spread the variables over more ps "
                "tasks, or do more work a step.",
            )


def _input_bound(spans: Sequence[Span], tasks: Mapping[str, TaskTime], seconds: float) -> Iterator[ProfileFinding]:
    waits = [span for span in spans if span.kind == WAITING and span.peer == INPUT]
    for task in tasks:
        if (lost := _seconds_covered([span for span in waits if span.task == task])) >= _SIGNIFICANT_SHARE * seconds:
            yield ProfileFinding(
                "input",
                task,
                f"{task} waits for its dataset {lost / seconds:.0%} of the time. Try prefetch or a parallel map.",
            )

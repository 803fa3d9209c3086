"""Where tasks are, and what the silent ones wait for. A subject is a cluster's task or a script's process."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from .._cluster.members import TaskSlot, TaskState
from .._cluster.request import Outcome, TaskRequest
from .._launch.process import Process
from .._spec.names import abbreviate
from .._util.frames import cell_name
from .collect import Frame, Stack

_SILENCE = 2.0
_IDLE_SHARE_OF_A_CORE = 0.1
_LIBRARY_FOLDER = re.compile(r".*/(?:site-packages|lib/python[\d.]+)/")
_WAITS_FOR_PEERS = re.compile("collective|queue|other workers|the chief")


@dataclass(frozen=True)
class StackTarget:
    name: str
    process: Process | None  # None if there is no point in asking it
    state: str  # what to say if it shows none of the user's lines, such as "idle" or "has finished"
    output_size: int = 0
    sources: dict[str, list[str]] = field(default_factory=dict)  # of files that are on no disk


@dataclass(frozen=True)
class StackGroup:
    """Where one or more tasks are."""

    tasks: list[str]
    state: str
    threads: dict[str, list[Frame]]


def subject_of(slot: TaskSlot) -> StackTarget:
    call, state = slot.instance.call, slot.state
    if state in (TaskState.IDLE, TaskState.BUSY):
        return StackTarget(slot.name, slot.instance.process, state, slot.log.size(), call.sources if call else {})
    return StackTarget(slot.name, None, slot.instance.exit_reason or state)


def subjects_of(calls: Sequence[TaskRequest]) -> list[StackTarget]:
    """A cell's tasks, and the workers that its collectives would wait for in vain."""
    router, inside = calls[0].router, {call.slot for call in calls}
    absent = [slot for slot in router.ring.slots if slot not in inside and not slot.instance.call]
    return [*map(_subject_in, calls), *(StackTarget(slot.name, None, "is not running this cell") for slot in absent)]


def _subject_in(call: TaskRequest) -> StackTarget:
    if call.outcome:
        ending = {Outcome.DONE: "has finished", Outcome.INTERRUPTED: "was interrupted"}.get(call.outcome, "has failed")
        return StackTarget(call.slot.name, None, call.loss or ending)
    if call.instance.paused or call.router.stdin.is_waiting(call):
        return StackTarget(call.slot.name, None, "is paused" if call.instance.paused else "is at a prompt")
    return subject_of(call.slot)


def places_of(targets: Sequence[StackTarget]) -> list[StackGroup]:
    """Tasks at the same lines share a place. The rarest place in the user's code comes first."""
    places: dict[object, StackGroup] = {}
    for target, stack in zip(targets, _ask(targets, insist=True), strict=True):
        threads = _with_sources(stack, target) if stack else {}
        state = _state(target, stack)
        lines = [[(f["file"], f["line"]) for f in frames if f["is_users"]] for frames in threads.values()]
        places.setdefault(repr((state, lines)), StackGroup([], state, threads)).tasks.append(target.name)
    return sorted(places.values(), key=lambda place: (not place.threads, len(place.tasks)))


def describe(places: Sequence[StackGroup]) -> str:
    lines = []
    for place in places:
        lines.append(f"{abbreviate(place.tasks)}: {place.state}")
        for thread, frames in place.threads.items():
            lines += [] if thread == "MainThread" else [f"  Thread {thread}"]
            lines += [f"  {position(frame)}{_source(frame)}" for frame in frames]
    return "\n".join(lines)


def position(frame: Frame) -> str:
    function = "" if frame["function"] == "<module>" else f", in {frame['function']}"
    file = cell_name(frame["file"]) or _LIBRARY_FOLDER.sub("", frame["file"])
    return f"{file}, line {frame['line']}{function}"


def _source(frame: Frame) -> str:
    return f"\n    {frame['text']}" if frame["is_users"] and frame["text"] else ""


def _ask(targets: Sequence[StackTarget], insist: bool) -> list[Stack | None]:
    with ThreadPoolExecutor(max(1, len(targets))) as pool:
        return list(pool.map(lambda target: target.process and target.process.stack(insist), targets))


def _state(target: StackTarget, stack: Stack | None) -> str:
    if target.process and not stack:
        return "paused" if target.process.is_frozen() else "did not answer"
    if not stack or not stack["threads"]:
        return target.state
    if stack["cpu_seconds"] is None:
        return "in native code that holds the GIL"
    return f"running, or waiting {stack['wait']}" if stack["wait"] else "running"


def _with_sources(stack: Stack, target: StackTarget) -> dict[str, list[Frame]]:
    for frame in (frame for frames in stack["threads"].values() for frame in frames if not frame["text"]):
        frame["text"] = "".join(target.sources.get(frame["file"], [])[frame["line"] - 1 : frame["line"]]).strip()
    return stack["threads"]


@dataclass
class _Sighting:
    output_size: int
    silent_since: float
    stack: Stack | None = None
    time: float = 0.0


class HangDetector:
    """Told of the subjects about once a second, it finds those that are silent, idle, and stay at one line."""

    def __init__(self) -> None:
        self._seen: dict[str, _Sighting] = {}

    def hints(self, targets: Sequence[StackTarget]) -> dict[str, str]:
        now = time.monotonic()
        for target in targets:
            if target.name not in self._seen or self._seen[target.name].output_size != target.output_size:
                self._seen[target.name] = _Sighting(target.output_size, now)
        silent = [s for s in targets if s.process and now - self._seen[s.name].silent_since >= _SILENCE]
        hints = {}
        for target, stack in zip(silent, _ask(silent, insist=False), strict=True):
            seen = self._seen[target.name]
            if stack and seen.stack and _has_stood_still(seen.stack, stack, now - seen.time):
                hints[target.name] = _hint(target, stack, targets)
            seen.stack, seen.time = stack, now
        return hints


def _has_stood_still(before: Stack, after: Stack, seconds: float) -> bool:
    used = (after["cpu_seconds"] or 0) - (before["cpu_seconds"] or 0)
    same_place = before["wait"] == after["wait"] and _own_line(before) == _own_line(after)
    return bool(_own_line(after)) and same_place and used < _IDLE_SHARE_OF_A_CORE * seconds


def _own_line(stack: Stack) -> Frame | None:
    frames = next(iter(stack["threads"].values()), [])
    return next((frame for frame in reversed(frames) if frame["is_users"]), None)


def _hint(target: StackTarget, stack: Stack, targets: Sequence[StackTarget]) -> str:
    frame = _own_line(stack)
    assert frame
    if not (wait := stack["wait"]):
        return f"{target.name} is idle at line {frame['line']}: {frame['text']}"
    absent: dict[str, list[str]] = {}
    for other in targets:
        if not other.process and _WAITS_FOR_PEERS.search(wait):
            absent.setdefault(other.state, []).append(other.name)
    peers = [f"{abbreviate(names)} {state}" for state, names in absent.items()]
    return "; ".join([f"{target.name} waits {wait}", *peers]) + f".\nLine {frame['line']}: {frame['text']}"

"""Groups tasks by where they are, and finds what the silent ones wait for."""

import re
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from .._spec.names import abbreviate, abbreviate_by
from .._spec.waits import BLOCKING, ON_PEERS, Wait
from .._util.frames import cell_name
from .collect import Frame, Stack, StackSource

_SILENCE = 2.0
_BETWEEN_SAMPLES = 0.15
_IDLE_SHARE_OF_A_CORE = 0.1
_LIBRARY_FOLDER = re.compile(r".*/(?:site-packages|lib/python[\d.]+)/")


@dataclass(frozen=True)
class StackTarget:
    """A task to ask for its stack: one of the cluster, or of a script's run."""

    name: str
    process: StackSource | None  # None if there is no point in asking it
    state: str  # what to say if it shows none of the user's lines, such as "idle" or "has finished"
    output_size: int = 0
    sources: dict[str, list[str]] = field(default_factory=dict)  # of files that are on no disk


@dataclass(frozen=True)
class StackGroup:
    """The tasks that are at the same lines, and those lines."""

    tasks: list[str]
    state: str
    threads: dict[str, list[Frame]]


def group_stacks(targets: Sequence[StackTarget]) -> list[StackGroup]:
    """Asks the targets, and groups those at the same lines. The smallest group in the user's code comes first."""
    groups: dict[object, StackGroup] = {}
    for target, stack in zip(targets, _ask(targets, force=True), strict=True):
        threads = stack["threads"] if stack else {}
        for frame in (frame for frames in threads.values() for frame in frames if not frame["text"]):
            frame["text"] = "".join(target.sources.get(frame["file"], [])[frame["line"] - 1 : frame["line"]]).strip()
        state = _state(target, stack)
        lines = [[(f["file"], f["line"]) for f in frames if f["is_users"]] for frames in threads.values()]
        groups.setdefault(repr((state, lines)), StackGroup([], state, threads)).tasks.append(target.name)
    return sorted(groups.values(), key=lambda group: (not group.threads, len(group.tasks)))


def describe(groups: Sequence[StackGroup]) -> str:
    lines = []
    for group in groups:
        lines.append(f"{abbreviate(group.tasks)}: {group.state}")
        for thread, frames in group.threads.items():
            lines += [] if thread == "MainThread" else [f"  Thread {thread}"]
            for frame in frames:
                lines.append(f"  {position(frame)}")
                lines += [f"    {frame['text']}"] if frame["is_users"] and frame["text"] else []
    return "\n".join(lines)


def position(frame: Frame) -> str:
    function = "" if frame["function"] == "<module>" else f", in {frame['function']}"
    file = cell_name(frame["file"]) or _LIBRARY_FOLDER.sub("", frame["file"])
    return f"{file}, line {frame['line']}{function}"


def blocked(targets: Sequence[StackTarget]) -> list[str]:
    """The tasks that are idle in a wait that no interrupt ends."""
    stacks = zip(targets, _ask(targets, force=False), strict=True)
    waiting = [(target, stack) for target, stack in stacks if stack and stack["wait"] in BLOCKING]
    joined = [target.name for target, stack in waiting if stack["wait"] == Wait.JOIN]  # it computes for others
    if len(joined) == len(waiting):
        return joined
    time.sleep(_BETWEEN_SAMPLES)
    later = _ask([target for target, _ in waiting], force=False)
    return [
        target.name
        for (target, before), after in zip(waiting, later, strict=True)
        if target.name in joined or (after and _is_unchanged(before, after, 2 * _BETWEEN_SAMPLES))
    ]


def _ask(targets: Sequence[StackTarget], force: bool) -> list[Stack | None]:
    with ThreadPoolExecutor(max(1, len(targets))) as pool:
        return list(pool.map(lambda target: target.process and target.process.stack(force), targets))


def _state(target: StackTarget, stack: Stack | None) -> str:
    if target.process and not stack:
        return "paused" if target.process.is_paused() else "did not answer"
    if not stack or not stack["threads"]:
        return target.state
    if stack["cpu_seconds"] is None:
        return "in native code that holds the GIL"
    return f"running, or waiting {stack['wait']}" if stack["wait"] else "running"


@dataclass
class _Sample:
    """What was last seen of a task."""

    output_size: int
    silent_since: float
    stack: Stack | None = None
    time: float = 0.0


class HangDetector:
    """A detector of tasks that are silent, idle, and stay at one line. Call `hints` about once a second."""

    def __init__(self) -> None:
        self._seen: dict[str, _Sample] = {}

    def hints(self, targets: Sequence[StackTarget]) -> dict[str, str]:
        now = time.monotonic()
        for target in targets:
            if target.name not in self._seen or self._seen[target.name].output_size != target.output_size:
                self._seen[target.name] = _Sample(target.output_size, now)
        silent = [t for t in targets if t.process and now - self._seen[t.name].silent_since >= _SILENCE]
        hints = {}
        for target, stack in zip(silent, _ask(silent, force=False), strict=True):
            seen = self._seen[target.name]
            if stack and seen.stack and _is_unchanged(seen.stack, stack, now - seen.time):
                hints[target.name] = _hint(target, stack, targets)
            seen.stack, seen.time = stack, now
        return hints


def _is_unchanged(before: Stack, after: Stack, seconds: float) -> bool:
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
    absent = {other.name: other.state for other in targets if not other.process and wait in ON_PEERS}
    peers = [f"{names} {state}" for state, names in abbreviate_by(absent).items()]
    return "; ".join([f"{target.name} waits {wait}", *peers]) + f".\nLine {frame['line']}: {frame['text']}"

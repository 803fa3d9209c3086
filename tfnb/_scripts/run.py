"""One run of a script: a process for each task, until the chief has ended or a task has failed."""

from __future__ import annotations

import json
import math
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from .._cluster import api
from .._errors import Error, TaskError
from .._launch.backend import Site
from .._launch.process import Exit
from .._launch.status import Status
from .._spec.names import abbreviate
from .._stacks import analyze
from .._util import threads
from . import env_scan
from .advice import advice_for
from .crew import START_TIMEOUT, Crew, Hand
from .script import Script

_POLL = 0.02
# How long a failed task may take over its atexit handlers, and a ps over its last words.
_EXIT_TIMEOUT = 3.0
_PS_TIMEOUT = 1.0
_TIMED_OUT = 124  # as with timeout(1)
_LINES_OF_TRACEBACK = 24

under_way: list[ScriptRun] = []


class RunError(TaskError):
    """A task of a run failed, or the run took too long. `exit_status` is what a shell would report."""

    def __init__(self, cause: str, fix: str = "", exit_status: int = 1) -> None:
        super().__init__(cause, fix)
        self.exit_status = exit_status

    def _render_traceback_(self) -> list[str]:
        return TaskError(str(self))._render_traceback_()


@dataclass(frozen=True)
class _Failure:
    hand: Hand
    exit: Exit
    traceback: str
    time: float


class ScriptRun:
    """As a context manager it holds the ports and logs; `execute` does the rest."""

    def __init__(self, script: Script) -> None:
        self.script = script
        early = env_scan.settings_before_import(script.source, {**os.environ, **script.env})
        cluster = api.running_cluster()
        site = (cluster._plan.site if cluster else Site(())).beside(script.shape.names, fresh=early is None)
        # An unchanged program may pick its own GPUs, so it sees them all unless the user says otherwise.
        self._gpus = {} if script.gpus is None else site.gpu_variables(script.gpus, script.env)
        self._crew = Crew(site, {**script.env, **(early or {})})
        self.hands = self._crew.hands
        # Not the event stream, where a name stands for the cluster's task. Called on new output or a new state.
        self.on_change: Callable[[Hand], None] = lambda _: None
        self.overdue: list[Hand] = []  # still at work when the grace period ended
        self._notes: dict[Hand, Status] = {}
        self._failures: dict[Hand, _Failure] = {}
        self._stopped: list[Hand] = []
        self._seen: dict[Hand, tuple[int, str]] = {}
        self._last_look = time.time()
        self._deadline = time.monotonic() + (script.timeout or math.inf)

    def __enter__(self) -> ScriptRun:
        try:
            self._crew.allocate(self.script.logs)
        except BaseException:
            self._crew.dismiss()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._crew.dismiss()

    def state(self, hand: Hand) -> str:
        if hand in self._failures:
            return "failed"
        if hand in self._stopped:
            return "stopped"
        if not hand.process:
            return "starting"
        return "done" if hand.exit else "serving" if self._has_joined(hand) else "running"

    def targets(self) -> list[analyze.StackTarget]:
        targets = []
        for hand in self.hands:
            state = self.state(hand)
            words = {"done": "has finished", "failed": "has failed"}.get(state, f"is {state}")
            process = hand.process if state == "running" else None
            targets.append(analyze.StackTarget(hand.name, process, words, hand.log.size()))
        return targets

    def execute(self) -> None:
        """However this ends, no process of the run is left."""
        try:
            under_way.append(self)
            self._launch()
            self._wait(self._work_is_over, math.inf)
            self._allow_grace()
            if self._failures:
                self._wait(lambda: all(hand.exit for hand in self._failures), _EXIT_TIMEOUT, despite_failure=True)
        finally:
            self._stopped = [hand for hand in self.hands if not hand.exit]
            under_way[:] = [run for run in under_way if run is not self]
            self._crew.stop()
        if self._failures:
            raise self._report_failure()

    def _launch(self) -> None:
        if not self._wait(self._crew.is_ready, START_TIMEOUT):
            raise Error(f"TensorFlow did not load in {START_TIMEOUT} s.", "Check the host's load, and try again.")
        hosts, original = self._crew.hosts, Path(self.script.path).absolute()
        paths = self._crew.site.deliver(original)
        for hand in self.hands:
            # An evaluator runs no server, and TensorFlow would wait for one at any address that is listed.
            cluster = {job: listed for job, listed in hosts.items() if job != "evaluator" or job == hand.job}
            tf_config = {"cluster": cluster, "task": {"type": hand.job, "index": hand.index}}
            given, *args = self.script.argv(hand.name, hosts)
            settings = {
                "path": str(paths[hand.name]),
                "argv": [given if paths[hand.name] == original else str(paths[hand.name]), *args],
                "tf1": self.script.tf1,
                "note": str(hand.note_path),
            }
            variables = {"TF_CONFIG": json.dumps(tf_config), "MPLBACKEND": self.script.plotting_backend}
            self._crew.launch(hand, "tfnb._scripts.script_main", settings, variables | self._gpus.get(hand.name, {}))

    def _work_is_over(self) -> bool:
        trainers = [hand for hand in self.hands if hand.name in self.script.shape.trainers] or self.hands
        chiefs = [hand for hand in trainers if hand.job in ("chief", "master")]
        if chiefs and all(hand.exit for hand in chiefs):
            return True
        # With none ended, all may be servers that wait for a client elsewhere.
        return any(hand.exit for hand in trainers) and not self._at_work(trainers)

    def _allow_grace(self) -> None:
        others = [hand for hand in self.hands if hand.job != "ps"]
        # The work is done, so a timeout now only cuts the grace period short.
        grace = min(self.script.grace, self._deadline - time.monotonic())
        self._deadline = math.inf
        if self._wait(lambda: not self._at_work(others), grace):
            self._wait(lambda: not self._at_work(self.hands), min(grace, _PS_TIMEOUT))
        else:
            self.overdue = self._at_work(others)

    def _at_work(self, hands: Iterable[Hand]) -> list[Hand]:
        return [hand for hand in hands if not hand.exit and not self._has_joined(hand)]

    def _has_joined(self, hand: Hand) -> bool:
        return hand in self._notes and self._notes[hand].joined

    def _wait(self, condition: Callable[[], object], seconds: float, despite_failure: bool = False) -> bool:
        """False if `seconds` passed first. A failure ends the wait too."""

        def is_over() -> bool:
            met = condition()  # before the look: no exit that it saw may go unexamined
            self._look()
            if met or (self._failures and not despite_failure):
                return True
            if time.monotonic() > self._deadline and not self._failures:
                raise self._report_timeout()
            return False

        return threads.wait_until(is_over, seconds, _POLL)

    def _look(self) -> None:
        last_look, self._last_look = self._last_look, time.time()
        for hand in self.hands:
            exit = hand.exit
            if note := Status.read(hand.note_path):
                self._notes[hand] = note
            if hand not in self._failures:
                if note and note.status:
                    self._failures[hand] = _Failure(hand, Exit(note.status), note.error, note.time)
                elif exit and exit.code != 0 and not (exit.code is None and note and not note.joined):
                    # It may have died at any time since the last look, and so before the errors that this caused.
                    self._failures[hand] = _Failure(hand, exit, "", last_look)
            if (seen := (hand.log.size(), self.state(hand))) != self._seen.get(hand):
                self._seen[hand] = seen
                self.on_change(hand)

    def _report_failure(self) -> RunError:
        first, *later = sorted(self._failures.values(), key=lambda failure: failure.time)
        details = _shortened(first.traceback) or first.hand.log.last_lines(0)
        lines = [f"{first.hand.name} failed ({first.exit}).", details]
        if later:
            lines.append(f"Also failed: {_names(failure.hand for failure in later)}")
        if stopped := [hand for hand in self._stopped if hand not in self._failures]:
            lines.append(f"Stopped: {_names(stopped)}")
        code = first.exit.code or 1
        advice = advice_for(first.traceback + first.hand.log.last_lines(0, lines=40), self.script.tf1)
        return RunError("\n".join(filter(None, lines)), advice, code if code > 0 else 128 - code)

    def _report_timeout(self) -> RunError:
        busy = self._at_work(self.hands) or [hand for hand in self.hands if not hand.exit]
        places = analyze.places_of(self.targets())
        return RunError(
            f"The run passed its timeout of {self.script.timeout:g} s, and was stopped. Unfinished: {_names(busy)}"
            + "".join(f"\n{analyze.describe([place])}" for place in places if place.threads),
            "If it needs longer, give a larger --timeout.",
            _TIMED_OUT,
        )


def _names(hands: Iterable[Hand]) -> str:
    return abbreviate(hand.name for hand in hands)


def _shortened(traceback: str) -> str:
    lines = traceback.rstrip().splitlines()
    if len(lines) > _LINES_OF_TRACEBACK:
        half = _LINES_OF_TRACEBACK // 2
        lines[half:-half] = [f"  … {len(lines) - 2 * half:,} more lines"]
    return "\n".join(line[:2000] for line in lines)

"""The errors that end a script's run: what happened, and what to do about it."""

import dataclasses
import re
from collections.abc import Mapping

from .._errors import TaskError
from .._launch.backend import Exit
from .._launch.tasks import TaskSlot
from .._spec.names import names_of
from .._spec.waits import Wait
from .._stacks import analyze
from .._util.hints import PORT_TAKEN, Scope, hint_for
from .._util.logfilter import without_restart_advice
from .deadlock import Deadlock, have_ended
from .script import Script
from .status import ScriptStatus

_TIMED_OUT = 124  # as with timeout(1)
_LINES_OF_TRACEBACK = 24
_LOST_A_PEER = re.compile(r"errors_impl\.(?:Unavailable|Aborted|Cancelled|DeadlineExceeded)Error|[Ss]hutdown barrier")
_OWN_CLUSTER = (
    "The script replaces the TF_CONFIG that it was given, so its tasks claim the same port, or wait for servers that "
    'nobody runs. Remove that line, or set it only if there is none: os.environ.setdefault("TF_CONFIG", ...)'
)


class RunError(TaskError):
    """The failure of a task of a run, or its timeout. `exit_status` is what a shell would report."""

    def __init__(self, cause: str, fix: str = "", exit_status: int = 1) -> None:
        super().__init__(cause, fix)
        self.exit_status = exit_status

    def _render_traceback_(self) -> list[str]:
        return TaskError(self.cause, self.fix)._render_traceback_()


@dataclasses.dataclass(frozen=True)
class RunSnapshot:
    """The state of a run's tasks when it went wrong, from which its error is worded."""

    script: Script
    statuses: Mapping[TaskSlot, ScriptStatus]
    failures: Mapping[TaskSlot, ScriptStatus]
    running: list[TaskSlot]  # their processes have not exited
    at_work: list[TaskSlot]  # running, and not in server.join()
    ended: list[TaskSlot]  # their scripts ran to their end
    stopped: list[TaskSlot]  # by tfnb
    deadlock: Deadlock | None
    stack_targets: list[analyze.StackTarget]

    def failure_error(self) -> RunError:
        first, *later = sorted(self.failures, key=lambda slot: self.failures[slot].time)
        status = self.failures[first]
        exit = Exit(status.code) if status.code else first.instance.process.exit
        assert exit
        trace = _shortened(without_restart_advice(status.error))
        lines = [f"{first.name} failed ({exit}).", trace or first.log.last_lines(0)]
        if later:
            lines.append(f"Also failed: {names_of(later)}")
        if stopped := [slot for slot in self.stopped if slot not in self.failures and slot not in self.ended]:
            lines.append(f"Stopped: {names_of(stopped)}")
        code, scope = exit.code or 1, Scope.TF1_SCRIPT if self.script.tf1 else Scope.TF2_SCRIPT
        text = status.error + first.log.last_lines(0, lines=40)
        hint = status.hint or hint_for(text, scope)
        if self._has_own_cluster() and PORT_TAKEN in text:
            hint = _OWN_CLUSTER
        elif not hint and self.ended and _LOST_A_PEER.search(text):
            hint = (
                f"{have_ended([slot.name for slot in self.ended])}, while {first.name} may still have needed it. "
                "Workers must run the same collectives, and a task that serves others must stay until they are done: "
                "have it call server.join()."
            )
        return RunError("\n".join(filter(None, lines)), hint or "", code if code > 0 else 128 - code)

    def deadlock_error(self) -> RunError:
        assert self.deadlock
        fix = _OWN_CLUSTER if self._waits_for_own_cluster() else self.deadlock.fix
        return RunError(f"{self.deadlock.cause} The run can't go on, and was stopped.{self._stacks()}", fix)

    def timeout_error(self) -> RunError:
        ended = self.ended
        busy = [slot for slot in self.at_work if slot not in ended] or self.running
        unfinished = names_of(busy)
        cause = f"The run passed its timeout of {self.script.timeout:g} s, and was stopped. Unfinished: {unfinished}"
        fix = "If it needs longer, give a larger --timeout."
        if self._waits_for_own_cluster():
            fix = _OWN_CLUSTER
        elif self.deadlock:
            cause, fix = f"{cause}\n{self.deadlock.cause}", self.deadlock.fix
        elif ended:
            cause += f"\n{have_ended([slot.name for slot in ended])}."
            fix = f"If {unfinished} waits for {names_of(ended)}, more time won't help. Else give a larger --timeout."
        elif busy and all(slot in self.statuses and self.statuses[slot].wait for slot in busy):
            fix = "Every task waits for another, so more time won't help. Check each one's part at the lines above."
        if self.script.link:
            cause += f"\nThe network was slowed: every task has {self.script.link}."
        return RunError(cause + self._stacks(), fix, _TIMED_OUT)

    def _has_own_cluster(self) -> bool:
        """Whether any task replaced its TF_CONFIG. The one that then fails or waits may have kept its own."""
        return any(status.has_own_cluster for status in self.statuses.values())

    def _waits_for_own_cluster(self) -> bool:
        waits = {status.wait for status in self.statuses.values()}
        return self._has_own_cluster() and not waits.isdisjoint((Wait.STRATEGY, Wait.SERVERS))

    def _stacks(self) -> str:
        groups = analyze.group_stacks(self.stack_targets)
        return "".join(f"\n{analyze.describe([group])}" for group in groups if group.threads)


def _shortened(traceback: str) -> str:
    lines = traceback.rstrip().splitlines()
    if len(lines) > _LINES_OF_TRACEBACK:
        half = _LINES_OF_TRACEBACK // 2
        lines[half:-half] = [f"  … {len(lines) - 2 * half:,} more lines"]
    return "\n".join(line[:2000] for line in lines)

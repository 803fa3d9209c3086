"""One run of a script: a process for each task, until the chief has ended or a task has failed."""

from __future__ import annotations

import contextlib
import contextvars
import enum
import json
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from .._cluster.api import running_cluster
from .._errors import Error, TaskError
from .._launch.backend import Exit, Status
from .._launch.group import START_TIMEOUT, ProcessGroup
from .._launch.local import LocalBackend
from .._launch.tasks import TaskSlot
from .._spec.names import abbreviate
from .._spec.options import DEFAULT_GRACE
from .._stacks import analyze
from .._util import threads
from .._util.hints import Scope, hint_for
from .script import Script, settings_before_import

_POLL = 0.02
# How long a failed task may take over its atexit handlers, and a ps over its last lines.
_EXIT_TIMEOUT = 3.0
_PS_TIMEOUT = 1.0
_TIMED_OUT = 124  # as with timeout(1)
_LINES_OF_TRACEBACK = 24

View = Callable[["ScriptRun"], contextlib.AbstractContextManager[object]]

active_runs: list[ScriptRun] = []
_view: contextvars.ContextVar[View] = contextvars.ContextVar("view", default=contextlib.nullcontext)


def run_script(
    shape: int | str | Mapping[str, int],
    script: str | os.PathLike[str],
    args: Iterable[object] = (),
    *,
    tf1: bool = False,
    legacy_keras: bool = False,
    env: Mapping[str, object] | None = None,
    timeout: float | None = None,
    grace: float = DEFAULT_GRACE,
    logs: str | os.PathLike[str] | None = None,
    gpus: int | None = None,
) -> dict[str, str]:
    """Runs an unchanged program once for each task of `shape`, such as ``"2 1"`` or ``{"chief": 1, "worker": 2}``.

    Each gets a TF_CONFIG, and `args` with ``{job}``, ``{index}``, ``{hosts}``, ``{ps_hosts}`` and
    ``{worker_hosts}`` filled in. The run ends `grace` seconds after its chief at the latest, or with no chief
    when all workers have ended. Returns each task's output (its last megabyte; the folder `logs` gets all of it).
    A failed task or a timeout raises a `TaskError` that has an ``exit_status``.

    The tasks run on the running cluster's hosts, if it has any. With `gpus`, each worker sees that many.
    """
    run = ScriptRun(Script(shape, script, args, tf1, legacy_keras, env, timeout, grace, logs, gpus))
    run.execute()
    return {slot.name: slot.log.text() for slot in run.slots}


@contextlib.contextmanager
def shown_with(view: View) -> Iterator[None]:
    """Has the runs that this block starts take place inside ``view(run)``."""
    token = _view.set(view)
    try:
        yield
    finally:
        _view.reset(token)


class RunError(TaskError):
    """The failure of a task of a run, or its timeout. `exit_status` is what a shell would report."""

    def __init__(self, cause: str, fix: str = "", exit_status: int = 1) -> None:
        super().__init__(cause, fix)
        self.exit_status = exit_status

    def _render_traceback_(self) -> list[str]:
        return TaskError(self.cause, self.fix)._render_traceback_()


class ScriptState(enum.StrEnum):
    """How far a script has got on one task."""

    STARTING = "starting"
    RUNNING = "running"
    SERVING = "serving"  # in server.join()
    DONE = "done"
    FAILED = "failed"
    STOPPED = "stopped"


class ScriptRun:
    """A script's processes, from their launch to the last one's end."""

    def __init__(self, script: Script) -> None:
        self.script = script
        early = settings_before_import(script.source, {**os.environ, **script.env})
        hosts = cluster._group.backend if (cluster := running_cluster()) else LocalBackend()
        backend = hosts.lease(script.shape.names, fresh=early is None)
        # An unchanged program may pick its own GPUs, so it sees them all unless the user says otherwise.
        self._gpus = {} if script.gpus is None else backend.gpu_variables(script.gpus, script.env)
        backend.require_room()
        self._group = ProcessGroup(backend, {**script.env, **(early or {})})
        self.slots: list[TaskSlot] = []
        self.overdue: list[TaskSlot] = []  # still at work when the grace period ended
        self._statuses: dict[TaskSlot, Status] = {}
        self._failures: dict[TaskSlot, Status] = {}  # with no code, if it died before it could give one
        self._stopped: list[TaskSlot] = []
        self._announced: dict[TaskSlot, ScriptState] = {}
        self._abort: BaseException | None = None
        self._last_poll = time.time()
        self._deadline = time.monotonic() + (script.timeout or math.inf)

    def execute(self) -> None:
        """Runs the script. However this ends, no process or scratch file of the run is left."""
        group = self._group
        try:
            threads.uninterrupted("open", group.open, self.script.logs)
            is_ready = threads.uninterrupted("prepare", group.prepare)
            self.slots = list(group.slots.values())
            group.monitor(usage=False)
            with _view.get()(self):
                self._run(is_ready)
        finally:
            threads.uninterrupted("close", group.close)

    def abort(self, error: BaseException) -> None:
        """Has `execute` end the run and raise the error. Any thread may call it."""
        self._abort = error

    def state(self, slot: TaskSlot) -> ScriptState:
        if slot in self._failures:
            return ScriptState.FAILED
        if slot in self._stopped:
            return ScriptState.STOPPED
        if not slot.instance.process.pid:
            return ScriptState.STARTING
        if _exit_of(slot):
            return ScriptState.DONE
        return ScriptState.SERVING if self._has_joined(slot) else ScriptState.RUNNING

    def stack_targets(self) -> list[analyze.StackTarget]:
        targets = []
        for slot in self.slots:
            state = self.state(slot)
            words = {ScriptState.DONE: "has finished", ScriptState.FAILED: "has failed"}.get(state, f"is {state}")
            process = slot.instance.process if state is ScriptState.RUNNING else None
            targets.append(analyze.StackTarget(slot.name, process, words, slot.log.size()))
        return targets

    def _run(self, is_ready: Callable[[], bool]) -> None:
        try:
            active_runs.append(self)
            if not self._wait(is_ready, START_TIMEOUT):
                raise Error(f"TensorFlow did not load in {START_TIMEOUT} s.", "Check the host's load, and try again.")
            self._launch()
            self._wait(self._work_is_over, math.inf)
            self._allow_grace()
            if self._failures:
                self._wait(lambda: all(map(_exit_of, self._failures)), _EXIT_TIMEOUT, despite_failure=True)
        finally:
            self._stopped = [slot for slot in self.slots if not _exit_of(slot)]
            active_runs[:] = [run for run in active_runs if run is not self]
            threads.uninterrupted("stop", self._group.stop)
        if self._failures:
            raise self._failure_error()

    def _launch(self) -> None:
        group, original = self._group, Path(self.script.path).absolute()
        hosts, paths = group.addresses, group.backend.upload(original)
        for slot in self.slots:
            # An evaluator runs no server, and TensorFlow would wait for one at any address that is listed.
            cluster = {job: listed for job, listed in hosts.items() if job != "evaluator" or job == slot.job}
            tf_config = {"cluster": cluster, "task": {"type": slot.job, "index": slot.index}}
            given, *args = self.script.argv(slot.name, hosts)
            settings = {
                "path": str(paths[slot.name]),
                "argv": [given if paths[slot.name] == original else str(paths[slot.name]), *args],
                "tf1": self.script.tf1,
                "status": str(slot.status_path),
            }
            variables = {"TF_CONFIG": json.dumps(tf_config), "MPLBACKEND": self.script.plotting_backend}
            environment = group.environment | variables | self._gpus.get(slot.name, {})
            threads.uninterrupted("launch", group.launch, slot, "tfnb._scripts.script_main", settings, environment)

    def _work_is_over(self) -> bool:
        trainers = [slot for slot in self.slots if slot.name in self.script.shape.trainers] or self.slots
        chiefs = [slot for slot in trainers if slot.job in ("chief", "master")]
        if chiefs and all(map(_exit_of, chiefs)):
            return True
        # With none ended, all may be servers that wait for a client elsewhere.
        return any(map(_exit_of, trainers)) and not self._at_work(trainers)

    def _allow_grace(self) -> None:
        others = [slot for slot in self.slots if slot.job != "ps"]
        # The work is done, so a timeout now only cuts the grace period short.
        grace = min(self.script.grace, self._deadline - time.monotonic())
        self._deadline = math.inf
        if self._wait(lambda: not self._at_work(others), grace):
            self._wait(lambda: not self._at_work(self.slots), min(grace, _PS_TIMEOUT))
        else:
            self.overdue = self._at_work(others)

    def _at_work(self, slots: Iterable[TaskSlot]) -> list[TaskSlot]:
        return [slot for slot in slots if not _exit_of(slot) and not self._has_joined(slot)]

    def _has_joined(self, slot: TaskSlot) -> bool:
        return slot in self._statuses and self._statuses[slot].joined

    def _wait(self, condition: Callable[[], object], seconds: float, despite_failure: bool = False) -> bool:
        """Waits for the condition, or for a failure. Returns False if `seconds` passed first."""

        def is_over() -> bool:
            met = condition()  # before the poll: no exit that it saw may go unexamined
            self._poll()
            if self._abort:
                raise self._abort
            if met or (self._failures and not despite_failure):
                return True
            if time.monotonic() > self._deadline and not self._failures:
                raise self._timeout_error()
            return False

        return threads.wait_until(is_over, seconds, _POLL)

    def _poll(self) -> None:
        last_poll, self._last_poll = self._last_poll, time.time()
        for slot in self.slots:
            exit = _exit_of(slot)
            if status := Status.read(slot.status_path):
                self._statuses[slot] = status
            if slot not in self._failures:
                if status and status.code:
                    self._failures[slot] = status
                elif exit and exit.code != 0 and not (exit.code is None and status and not status.joined):
                    # It may have died at any time since the last poll, and so before the errors that this caused.
                    self._failures[slot] = Status(time=last_poll)
            if (state := self.state(slot)) != self._announced.get(slot):
                self._announced[slot] = state
                slot.announce()

    def _failure_error(self) -> RunError:
        first, *later = sorted(self._failures, key=lambda slot: self._failures[slot].time)
        status = self._failures[first]
        exit = Exit(status.code) if status.code else _exit_of(first)
        assert exit
        lines = [f"{first.name} failed ({exit}).", _shortened(status.error) or first.log.last_lines(0)]
        if later:
            lines.append(f"Also failed: {_names(later)}")
        if stopped := [slot for slot in self._stopped if slot not in self._failures]:
            lines.append(f"Stopped: {_names(stopped)}")
        code, scope = exit.code or 1, Scope.TF1_SCRIPT if self.script.tf1 else Scope.TF2_SCRIPT
        hint = hint_for(status.error + first.log.last_lines(0, lines=40), scope)
        return RunError("\n".join(filter(None, lines)), hint or "", code if code > 0 else 128 - code)

    def _timeout_error(self) -> RunError:
        busy = self._at_work(self.slots) or [slot for slot in self.slots if not _exit_of(slot)]
        groups = analyze.group_stacks(self.stack_targets())
        return RunError(
            f"The run passed its timeout of {self.script.timeout:g} s, and was stopped. Unfinished: {_names(busy)}"
            + "".join(f"\n{analyze.describe([group])}" for group in groups if group.threads),
            "If it needs longer, give a larger --timeout.",
            _TIMED_OUT,
        )


def _exit_of(slot: TaskSlot) -> Exit | None:
    return slot.instance.process.exit


def _names(slots: Iterable[TaskSlot]) -> str:
    return abbreviate(slot.name for slot in slots)


def _shortened(traceback: str) -> str:
    lines = traceback.rstrip().splitlines()
    if len(lines) > _LINES_OF_TRACEBACK:
        half = _LINES_OF_TRACEBACK // 2
        lines[half:-half] = [f"  … {len(lines) - 2 * half:,} more lines"]
    return "\n".join(line[:2000] for line in lines)

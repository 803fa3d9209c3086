"""The lives of a cluster's processes: start, death, restart and stop."""

from __future__ import annotations

import functools
import threading
import time
import warnings
from collections.abc import Callable, Collection, Sequence
from concurrent import futures

from .._client.client import client
from .._engine.protocol import EXPOSED
from .._errors import Error
from .._launch.local import launcher
from .._launch.process import Process
from .._spec.names import abbreviate, task_of
from .._util import events, threads
from .._util.text import listing
from .._watchdog.client import watchdog
from .members import Life, TaskSlot
from .membership import Membership
from .monitor import watch
from .plan import Plan

_START_TIMEOUT = 180
_START_TIMEOUT_PER_TASK = 10
# A death is shown after the detach, so that local work succeeds from then on; but no later than this.
_DETACH_TIMEOUT = 0.7
_RECONNECT_TIMEOUT = 15


class Supervisor:
    """`start`, `restart`, `kill` and `stop` block, and belong on a thread that gets no KeyboardInterrupt."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.slots = plan.slots
        self.membership = Membership(self.slots.values(), plan.site)
        self.stopping = threading.Event()
        self.on_death: Callable[[TaskSlot, str], None] = lambda slot, exit_reason: None
        self._site = plan.site
        self._lock = threading.RLock()
        self._controller: Process | None = None
        self._released = False
        self._recoveries: set[futures.Future[None]] = set()

    def start(self) -> None:
        with self._lock:
            try:
                self._start()
            except BaseException:
                self.stop()
                raise

    def _start(self) -> None:
        events.publish(events.StartProgressed("Loading TensorFlow"))
        self.plan.allocate(self._raise_if_cancelled)
        launcher.prepare(self.plan.controller_environment)
        opened = threads.in_background("import", client.open)  # beside the fork server's own import
        watchdog.handlers.update(resumed=self._report_resumed, killed=self._record_sacrifice)
        slots = list(self.slots.values())
        self._launch(slots)
        events.publish(events.StartProgressed("Connecting the notebook"))
        self._wait(opened.done)
        opened.result()
        addresses = {slot.name: slot.port.address for slot in slots}
        if not self._site.is_local:
            client.reach_out(self._site.notebook_host, self._site.peers, addresses.values())
        client.cluster = addresses
        self._attach(slots)
        threads.spawn("monitor", watch, slots, self.stopping)
        if exposure := self._site.exposure():
            events.publish(events.Notice(exposure))
        if not client.restricted or (not exposure and any(EXPOSED in slot.log.text() for slot in slots)):
            warnings.warn(
                "This platform can't keep TensorFlow's ports to this host (that needs Linux 5.7 or later). "
                "Anyone who reaches them can run code as you: use a firewall, or a network that you trust.",
                stacklevel=1,
            )

    def restart(self, slots: Sequence[TaskSlot]) -> None:
        with self._lock:
            self._end([slot.instance for slot in slots], "was restarted")
            self._raise_if_cancelled()
            for slot in slots:
                slot.instance.fix_hint = ""
                slot.instance, slot.claimed_until = Life(slot.name, slot.port.address), None
                slot.announce()
            try:
                self._launch(slots)
                self._attach(slots)
            except BaseException:
                self._end([slot.instance for slot in slots], "failed to start", revivable=True)
                raise

    def kill(self, slots: Sequence[TaskSlot]) -> None:
        self._end([slot.instance for slot in slots], "was killed (SIGKILL)", revivable=True)

    def stop(self, exit_reason: str = "was stopped") -> None:
        if not self.stopping.is_set():
            client.cluster = {}
        self.stopping.set()
        self._kill([slot.instance for slot in list(self.slots.values())], exit_reason)  # frees a stuck start
        with self._lock:
            if self._released:
                return
            self._released = True
            try:
                self._end([slot.instance for slot in self.slots.values()], exit_reason)
            finally:
                for slot in self.slots.values():
                    slot.instance.fix_hint = ""
                client.cluster = {}  # again, in case a start was just setting it
                client.withdraw()
                launcher.kill(filter(None, [self._controller]))
                self.plan.release()
                launcher.rest()

    def await_recovery(self) -> None:
        """Lets tfnb finish what it does about a fault, before new work meets the cluster half repaired."""
        threads.wait_until(lambda: not self._recoveries, _RECONNECT_TIMEOUT)
        self.membership.catch_up()

    # Starting

    def _launch(self, slots: Sequence[TaskSlot]) -> None:
        are_ready = self._site.launcher.prepare(self.plan.environment)
        self._ensure_controller_launched()
        if not are_ready() and not self._site.is_local:
            events.publish(events.StartProgressed("Loading TensorFlow on the hosts"))
        self._wait(are_ready)
        for slot in slots:
            self._raise_if_cancelled()
            self._launch_task(slot)
        self._connect()

        def keep_waiting(answered: set[str]) -> None:
            self._check_starting(slots, deadline)
            if len(answered) != shown[-1]:
                shown.append(len(answered))
                events.publish(events.StartProgressed(f"Starting tasks: {len(answered)} of {len(slots)} ready"))

        shown = [-1]
        deadline = time.monotonic() + _START_TIMEOUT + _START_TIMEOUT_PER_TASK * len(slots)
        self.plan.engines.greet([slot.instance.engine for slot in slots], keep_waiting)

    def _launch_task(self, slot: TaskSlot) -> None:
        instance = slot.instance
        instance.output_start = slot.log.size()
        instance.catch_up = functools.partial(self._site.catch_up, slot.name)
        instance.process = self._site.launcher.start(
            self.plan.task_program(slot), lambda process: self._task_changed(slot, instance, process)
        )

    def _ensure_controller_launched(self) -> None:
        self._wait(launcher.prepare(self.plan.controller_environment))
        if not self._controller or self._controller.exit:
            self._controller = launcher.start(self.plan.controller_program(), self._controller_changed)

    def _connect(self) -> None:
        self._wait(lambda: self._check_controller() or self.plan.engines.controller_listens())
        self.plan.engines.connect()

    def _attach(self, slots: Sequence[TaskSlot]) -> None:
        import tensorflow as tf

        for slot in slots:
            slot.instance.serving = True
        try:
            self.membership.update()
        except tf.errors.OpError as error:
            raise Error(f"The notebook could not connect to the tasks: {error.message}", "Try again.") from None
        self._check_starting(slots)
        self._site.catch_up()
        devices = [device.name for device in tf.config.list_logical_devices()]
        for slot in slots:
            slot.devices = [name.rpartition("device:")[2] for name in devices if task_of(name) == slot.name]
            slot.instance.output_start = slot.claimed_until = slot.log.size()
            slot.instance.ready = True
            slot.announce()

    def _wait(self, condition: Callable[[], object]) -> None:
        if not threads.wait_until(lambda: self._raise_if_cancelled() or condition(), _START_TIMEOUT, 0.01):
            raise Error(f"The start made no progress for {_START_TIMEOUT} s.", "Check the host's load, and try again.")

    def _raise_if_cancelled(self) -> bool:
        if self.stopping.is_set():
            raise Error("The cluster was stopped.", "Start one with: %tfcluster start 2 1")
        return False

    def _check_controller(self) -> bool:
        if self._controller and self._controller.exit:
            last_lines = "\n".join(self.plan.controller_log.read_text(errors="replace").splitlines()[-8:])
            raise Error(f"ipyparallel's controller died ({self._controller.exit}):\n{last_lines}", "Try again.")
        return False

    def _check_starting(self, slots: Sequence[TaskSlot], deadline: float | None = None) -> None:
        self._raise_if_cancelled()
        self._check_controller()
        for slot in slots:
            if slot.instance.exit_reason:
                raise Error(
                    f"{slot.name} {slot.instance.exit_reason} while it started. Its last output:\n"
                    + (slot.log.last_lines(slot.instance.output_start) or "    (none)"),
                    "Check any --env settings, and try again.",
                )
        if deadline and time.monotonic() > deadline:
            late = abbreviate(slot.name for slot in slots)
            raise Error(f"Not all of {late} came up in time.", "Check the host's load, or start fewer tasks.")

    # Ending

    def _kill(self, instances: Collection[Life], exit_reason: str, revivable: bool = False) -> None:
        for instance in instances:
            seal(instance, exit_reason, revivable)
        self._site.launcher.kill(instance.process for instance in instances if instance.process)

    def _end(self, instances: Collection[Life], exit_reason: str, revivable: bool = False) -> None:
        self._kill(instances, exit_reason, revivable)
        try:
            self.membership.update()
        finally:
            for instance in instances:
                self._bury(instance)

    def _bury(self, instance: Life) -> None:
        instance.gone = True
        if call := instance.call:
            call.lose(instance.exit_reason or "has ended")
        self.on_death(self.slots[instance.name], instance.exit_reason or "has ended")
        self.slots[instance.name].announce()

    def _recover(self, work: Callable[[], None]) -> None:
        future = threads.in_background("recovery", work)
        self._recoveries.add(future)
        future.add_done_callback(self._recoveries.discard)

    def _task_changed(self, slot: TaskSlot, instance: Life, process: Process) -> None:
        if not process.exit:
            self.membership.note_freezing()
        elif seal(instance, f"died ({process.exit})", revivable=True) and instance.serving:
            instance.fix_hint = process.exit.fix_hint or instance.fix_hint
            self._recover(lambda: self._mourn(slot, instance))

    def _mourn(self, slot: TaskSlot, instance: Life) -> None:
        futures.wait([threads.in_background("detach", self.membership.update)], _DETACH_TIMEOUT)
        watchdog.await_messages()  # one of them may hold the true cause
        lines = [f"{instance.name} {instance.exit_reason}."]
        if lost := client.variables and client.variables.names_on(instance):
            lines.append(f"Variables lost with it: {listing(lost)}.")
        if not instance.call:  # else the cell's own error says the rest
            if last_lines := slot.log.last_lines(instance.output_start):
                lines += ["Its last output:", last_lines]
            lines.append(instance.fix_hint)
        if len(lines) > 1:
            events.publish(events.Notice("\n".join(lines)))
        self._bury(instance)

    def _report_resumed(self, name: str) -> None:
        events.publish(events.Notice(f"{name} was paused, and was resumed so that the interrupt could take effect."))

    def _record_sacrifice(self, name: str) -> None:
        slot = self.slots[name]
        instance = slot.instance
        # The report of its death may come first; this is the truer one.
        first = seal(instance, "", revivable=True)
        instance.exit_reason = "did not respond, and was killed because nothing else would free the kernel"
        if first:
            self._recover(lambda: self._mourn(slot, instance))

    def _controller_changed(self, process: Process) -> None:
        if process.exit and not self.stopping.is_set():
            self._recover(lambda: self._replace_controller(process))

    def _replace_controller(self, dead: Process) -> None:
        for slot in self.slots.values():
            if call := slot.instance.call:
                call.interrupt()
                call.lose("lost touch with the notebook, and was interrupted,")
        with self._lock:
            if self.stopping.is_set():
                return
            news = f"ipyparallel's controller died ({dead.exit})"
            try:
                self._ensure_controller_launched()
                self._connect()
                self._regain_engines()
                events.publish(events.Notice(f"{news} and was replaced. Tasks keep their variables and names."))
            except Error as error:
                if not self.stopping.is_set():
                    events.publish(events.Notice(f"{news}. {error}"))

    def _regain_engines(self) -> None:
        deadline = time.monotonic() + _RECONNECT_TIMEOUT
        instances = [slot.instance for slot in self.slots.values() if not slot.instance.exit_reason]
        self.membership.resume(instances)

        def keep_waiting(answered: set[str]) -> None:
            self._raise_if_cancelled()
            if time.monotonic() > deadline:
                silent = abbreviate(instance.name for instance in instances if instance.engine not in answered)
                raise Error(f"{silent} does not answer the new one.", f"Run: %tfcluster restart {silent}")

        self.plan.engines.greet([instance.engine for instance in instances], keep_waiting)


def seal(instance: Life, exit_reason: str, revivable: bool) -> bool:
    """Records how the life ended, unless that is known. Returns whether this was news."""
    if instance.exit_reason:
        return False
    instance.fix_hint = f"Bring it back with: %tfcluster restart {instance.name}" if revivable else ""
    instance.exit_reason = exit_reason
    return True

"""Starts, restarts and stops a cluster's tasks, and handles their deaths."""

import contextlib
import threading
import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent import futures
from typing import Any

import psutil

from .._client.client import client
from .._client.keras_choice import use_legacy_keras
from .._errors import Error
from .._launch import directory, idle
from .._launch.backend import Backend, Process, Status
from .._launch.group import ProcessGroup
from .._launch.tasks import TaskInstance, TaskSlot
from .._spec.names import abbreviate_by, names_of, task_of
from .._spec.options import ClusterOptions
from .._spec.shape import Shape
from .._switch.client import SwitchReplaced, switch
from .._switch.servers import Access
from .._util import call_logged, events, listing, log, processes, threads
from .._watchdog.client import KilledByWatchdog, watchdog
from .engines import Engines, require_starting
from .executor import Executor
from .failure_text import restart_hint
from .membership import Membership

# A death is shown after the detach, so that local work succeeds from then on; but no later than this.
_DETACH_TIMEOUT = 0.7
_RECOVERY_TIMEOUT = 15


class Supervisor:
    """The owner of a cluster's processes, on any back end.

    `start`, `restart`, `kill` and `stop` block, and belong on a thread that gets no KeyboardInterrupt. `engines`
    and `executor` are None if the back end's processes are not tfnb's own.
    """

    def __init__(self, backend: Backend, shape: Shape, options: ClusterOptions) -> None:
        self.shape, self.options = shape, options
        self.group = ProcessGroup(backend, options.env, self._on_process_change, is_direct=options.direct)
        self.slots = self.group.slots
        self.membership = Membership(self.slots.values())
        self.engines: Engines | None = None
        self.executor: Executor | None = None
        self.stop_reason = ""  # completes "The cluster ...", if its user did not stop it
        self._backend = backend
        self._lock = threading.RLock()
        self._is_closed = False
        self._switch: psutil.Process | None = None
        self._recoveries: set[futures.Future[Any]] = set()
        self._unsubscribe = events.subscribe(self._on_event)

    def start(self) -> None:
        with self._lock:
            try:
                self._start()
            except BaseException:
                self.stop()
                raise

    def _start(self) -> None:
        backend = self._backend
        log.info("Starting %s %s on %s", self.shape, self.options.flags(), type(backend).__name__)
        if backend.owns_processes:
            events.publish(events.Progressed("Loading TensorFlow"))
        self.group.open()
        if backend.owns_processes:
            directory.publish_changes()
            self.engines = Engines(self.group, self.shape, self.options, self._on_controller_change)
            self.executor = Executor(self.group, self.engines.client, self.await_recovery)
            self.engines.prepare()
        opened = threads.in_background("import", client.open)  # beside the fork server's own import
        slots = list(self.slots.values())
        self._launch(slots)
        events.publish(events.Progressed("Connecting the notebook"))
        self.group.wait(opened.done)
        opened.result()
        addresses = {slot.name: slot.address for slot in slots}
        if not backend.is_local:
            peers, users = list(backend.peers), list(backend.users)
            access = Access(host=backend.notebook_host, peers=peers, users=users, sidecar=backend.sidecar)
            client.open_remote_access(access, addresses.values())
        client.cluster, client.network = addresses, self.group.network
        self._attach(slots)
        self.group.monitor(usage=True)
        if backend.owns_processes:
            idle.watch(self.group, self._stop_with_notice)
        self._watch_switch()
        if notice := backend.exposure_notice(self.options.direct):
            events.notify(notice)
        if warning := self.exposure_warning():
            warnings.warn(warning, stacklevel=1)

    def exposure_warning(self) -> str:
        """Who can reach the ports on this host, if the platform can't close them; else empty."""
        slots = self.slots.values() if self._backend.is_local else ()
        statuses = filter(None, (Status.read(slot.status_path) for slot in slots))
        return next(filter(None, [*(status.exposure for status in statuses), client.exposure]), "")

    def _watch_switch(self) -> None:
        """Tells the watchdog of the present switch, or of none once the cluster stops."""
        former, network = self._switch, self.group.network
        self._switch = switch.process if network and not self.group.stopping.is_set() else None
        if former:
            watchdog.unwatch(former.pid)
        if network and self._switch:
            watchdog.watch(self._switch, address=network.control)

    def restart(self, slots: Sequence[TaskSlot]) -> None:
        with self._lock:
            # All that can refuse comes first, while the tasks still have their variables.
            running = [slot.name for slot in slots if not slot.instance.exit_reason]
            self._backend.require_room([slot.name for slot in slots], running)
            if self._backend.is_local:
                self.group.wait(self.group.prepare())
            self._end([slot.instance for slot in slots], "was restarted")
            self.group.raise_if_cancelled()
            for slot in slots:
                _renew(slot)
            try:
                self._launch(slots)
                self._attach(slots)
            except BaseException:
                self._end([slot.instance for slot in slots], "failed to start", restartable=True)
                raise

    def kill(self, slots: Sequence[TaskSlot]) -> None:
        self._end([slot.instance for slot in slots], "was killed (SIGKILL)", restartable=True)

    def _stop_with_notice(self, reason: str) -> None:
        self.stop_reason = reason
        lost = [name for slot in self.slots.values() for name in _variables_on(slot.instance)]
        lines = [f"The cluster {reason}.", *([f"Variables lost with it: {listing(lost)}."] if lost else [])]
        events.notify("\n".join([*lines, "Run the cell with %tfcluster start again, and then the cells that need it."]))
        self.stop()

    def stop(self) -> None:
        if not self.group.stopping.is_set():
            client.cluster = {}
        self.group.stopping.set()
        reason = self.stop_reason or ("was stopped" if self._backend.owns_processes else "was detached")
        self._kill([slot.instance for slot in list(self.slots.values())], reason)  # frees a stuck start
        with self._lock:
            if self._is_closed:
                return
            self._is_closed = True
            try:
                self._end([slot.instance for slot in self.slots.values()], reason)
            finally:
                for slot in self.slots.values():
                    slot.instance.fix_hint = ""
                client.cluster, client.network = {}, None  # again, in case a start was just setting it
                self._watch_switch()
                client.close_remote_access()
                self._unsubscribe()
                if self.engines:
                    self.engines.close()
                self.group.close()
                use_legacy_keras(False)

    def await_recovery(self) -> None:
        """Lets tfnb finish what it does about a fault, before new work meets the cluster half repaired."""
        threads.wait_until(lambda: not self._recoveries, _RECOVERY_TIMEOUT)
        if self.engines and {live.directory for live in self.membership.live()} - {processes.working_directory()}:
            threads.uninterrupted("chdir", self._follow_directory)  # the change was made in native code
        client.prepare_for_work(live for live in self.membership.live() if not live.process.is_paused())

    def _follow_directory(self) -> None:
        instances, here = self.membership.live(), processes.working_directory()
        if here and (busy := names_of(i for i in instances if i.busy and i.directory != here)):
            events.notify(f"The code that is running on {busy} now resolves relative paths in {here}.")
        is_any_paused = any(instance.process.is_paused() for instance in instances)
        with self.membership.all_running() if is_any_paused else contextlib.nullcontext():
            self.group.follow_directory(instances)

    # Starting

    def _launch(self, slots: Sequence[TaskSlot]) -> None:
        if self.engines:
            self.engines.launch(slots)
        else:
            for slot in slots:
                self.group.launch(slot)

    def _attach(self, slots: Sequence[TaskSlot]) -> None:
        import tensorflow as tf

        for slot in slots:
            slot.instance.serving = True
        try:
            self.membership.update()
        except tf.errors.OpError as error:
            raise Error(f"The notebook could not connect to the tasks: {error.message}", "Try again.") from None
        require_starting(self.group, slots)
        self._backend.flush_logs()
        if problem := gpu_problem(slots):
            if self.options.gpus:
                raise problem
            events.notify(str(problem))  # nobody asked for the GPUs, so the cluster is still of use
        devices = [device.name for device in tf.config.list_logical_devices()]
        for slot in slots:
            slot.devices = [name.rpartition("device:")[2] for name in devices if task_of(name) == slot.name]
            slot.instance.output_start = slot.claimed_until = slot.log.size()
            slot.instance.ready = True
            slot.announce()

    # Ending

    def _kill(self, instances: Collection[TaskInstance], reason: str, restartable: bool = False) -> None:
        for instance in instances:
            instance.set_exit_reason(reason, restart_hint(instance.name) if restartable else "")
        self.group.kill(instances)

    def _end(self, instances: Collection[TaskInstance], reason: str, restartable: bool = False) -> None:
        self._kill(instances, reason, restartable)
        try:
            self.membership.update()
        finally:
            for instance in instances:
                self._mark_dead(instance)

    def _mark_dead(self, instance: TaskInstance) -> None:
        log.info("%s %s", instance.name, instance.exit_reason)
        instance.gone = True
        if self.executor:
            self.executor.task_ended(instance)
        self.slots[instance.name].announce()

    # Faults

    def _recover(self, work: Callable[..., None], *args: object) -> None:
        future = threads.in_background("recovery", lambda: call_logged(work, *args))
        self._recoveries.add(future)
        future.add_done_callback(self._recoveries.discard)

    def _on_process_change(self, instance: TaskInstance, process: Process) -> None:
        slot = self.slots[instance.name]
        if not (exit := process.exit):
            self.membership.note_pauses()
        elif reason := self.group.record.stop_request():  # `tfnb stop` got no answer in time, and killed it
            instance.set_exit_reason(reason)
        elif instance.set_exit_reason(exit.reason, exit.fix_hint or restart_hint(slot.name)) and instance.serving:
            self._recover(self._handle_death, slot, instance)
            threads.spawn("return", self._reattach_if_back, slot)

    def _on_event(self, event: events.Event) -> None:
        if isinstance(event, directory.DirectoryChanged) and self.engines:
            threads.uninterrupted("chdir", self._follow_directory)
        elif isinstance(event, SwitchReplaced):
            self._watch_switch()
        elif isinstance(event, KilledByWatchdog) and (slot := self.slots.get(event.task)):
            instance = slot.instance
            reason = "did not respond, and was killed because nothing else would free the kernel"
            if instance.set_exit_reason(reason, restart_hint(slot.name)):
                self._recover(self._handle_death, slot, instance)
            instance.exit_reason = reason  # the report of its death may have come first; this is the true cause

    def _handle_death(self, slot: TaskSlot, instance: TaskInstance) -> None:
        threads.spawn("detach", self.membership.update).join(_DETACH_TIMEOUT)
        watchdog.drain()  # one of its messages may hold the true cause
        lines = [f"{instance.name} {instance.exit_reason}."]
        if lost := _variables_on(instance):
            lines.append(f"Variables lost with it: {listing(lost)}.")
        if not instance.busy:  # else the cell's own error says the rest
            if last_lines := slot.log.last_lines(instance.output_start):
                lines += ["Its last output:", last_lines]
            lines.append(instance.fix_hint)
        if len(lines) > 1:
            events.notify("\n".join(lines))
        self._mark_dead(instance)

    def _reattach_if_back(self, slot: TaskSlot) -> None:
        """Attaches a lost task again, if its back end sees it return by itself."""
        lost = slot.instance
        try:
            if not self._backend.await_return(slot.name, self.group.stopping):
                return
            threads.wait_until(lambda: lost.gone, _RECOVERY_TIMEOUT)
            with self._lock:
                self.group.raise_if_cancelled()
                _renew(slot)
                self._launch([slot])
                client.admit(slot.instance)
                self._attach([slot])
            events.notify(f"{slot.name} answers again, and the notebook is connected to it.")
        except Error as error:
            if self.group.stopping.is_set():
                return
            instance = _renew(slot) if slot.instance is lost else slot.instance
            reason = f"answers again, but can't be used: {error.cause.splitlines()[0].rstrip('.')}"
            if instance.set_exit_reason(reason, "Connect afresh, with: %tfcluster connect SOURCE --replace"):
                self.group.kill([instance])
                self._recover(self._handle_death, slot, instance)

    def _on_controller_change(self, process: Process) -> None:
        if process.exit and not self.group.stopping.is_set() and not self.group.record.stop_request():
            self._recover(self._replace_controller, process)

    def _replace_controller(self, dead: Process) -> None:
        assert self.engines and self.executor
        self.executor.abandon_requests("lost touch with the notebook, and was interrupted,")
        with self._lock:
            if self.group.stopping.is_set():
                return
            death = f"ipyparallel's controller died ({dead.exit})"
            try:
                self.membership.resume([slot.instance for slot in self.slots.values()])
                self.engines.replace_controller(_RECOVERY_TIMEOUT)
                events.notify(f"{death} and was replaced. Tasks keep their variables and names.")
            except Error as error:
                if not self.group.stopping.is_set():
                    events.notify(f"{death}. {error}")


def _renew(slot: TaskSlot) -> TaskInstance:
    """Gives the slot a new instance."""
    slot.instance.fix_hint = ""
    slot.earlier_instances.add(slot.instance)
    slot.instance, slot.claimed_until = TaskInstance(slot.name, slot.address), None
    slot.announce()
    return slot.instance


def gpu_problem(slots: Iterable[TaskSlot]) -> Error | None:
    """Why tasks can't use all the GPUs that they were given."""
    statuses = {slot.name: Status.read(slot.status_path) for slot in slots}
    shortfalls = {name: status.gpu_shortfall for name, status in statuses.items() if status and status.gpu_shortfall}
    if not shortfalls:
        return None
    groups = abbreviate_by({name: cause for name, (cause, _) in shortfalls.items()}).items()
    causes = [f"{names if names in shortfalls else f'Each of {names}'} {cause}" for cause, names in groups]
    return Error("\n".join(causes), next(iter(shortfalls.values()))[1])


def _variables_on(instance: TaskInstance) -> list[str]:
    return client.variables.names_on(instance) if client.variables else []

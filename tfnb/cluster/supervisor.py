"""The lives of a cluster's processes: start, death, restart and stop."""

from __future__ import annotations

import functools
import threading
import time
import warnings
from collections.abc import Callable, Collection, Sequence
from concurrent import futures

from .. import events, threads
from ..errors import Error, listing
from ..guardian.handle import guardian
from ..launch.interface import Process
from ..launch.local import launcher
from ..link.client import link
from ..spec.names import abbreviate, task_of
from ..task.config import EXPOSED
from .attachment import Attachment
from .members import Life, Member
from .monitor import watch
from .plan import Plan

_START_TIMEOUT = 180
_START_TIMEOUT_PER_TASK = 10
# A death is shown after the detach, so that local work succeeds from then on; but no later than this.
_DETACH_PATIENCE = 0.7
_RECONNECT_TIMEOUT = 15


class Supervisor:
    """`start`, `restart`, `kill` and `stop` block, and belong on a thread that gets no KeyboardInterrupt."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.members = plan.members
        self.attachment = Attachment(self.members.values(), plan.site)
        self.stopping = threading.Event()
        self.on_death: Callable[[Member, str], None] = lambda member, fate: None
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
        self.plan.allocate(self._check_wanted)
        launcher.prepare(self.plan.controller_environment)
        opened = threads.in_background("import", link.open)  # beside the fork server's own import
        guardian.handlers.update(resumed=self._report_resumed, killed=self._record_sacrifice)
        members = list(self.members.values())
        self._launch(members)
        events.publish(events.StartProgressed("Connecting the notebook"))
        self._wait(opened.done)
        opened.result()
        addresses = {member.name: member.port.address for member in members}
        if not self._site.is_local:
            link.reach_out(self._site.notebook_host, self._site.peers, addresses.values())
        link.cluster = addresses
        self._attach(members)
        threads.spawn("monitor", watch, members, self.stopping)
        if exposure := self._site.exposure():
            events.publish(events.Notice(exposure))
        if not link.confined or (not exposure and any(EXPOSED in member.log.text() for member in members)):
            warnings.warn(
                "This platform can't keep TensorFlow's ports to this host (that needs Linux 5.7 or later). "
                "Anyone who reaches them can run code as you: use a firewall, or a network that you trust.",
                stacklevel=1,
            )

    def restart(self, members: Sequence[Member]) -> None:
        with self._lock:
            self._end([member.life for member in members], "was restarted")
            self._check_wanted()
            for member in members:
                member.life.remedy = ""
                member.life, member.claimed_until = Life(member.name, member.port.address), None
                member.announce()
            try:
                self._launch(members)
                self._attach(members)
            except BaseException:
                self._end([member.life for member in members], "failed to start", revivable=True)
                raise

    def kill(self, members: Sequence[Member]) -> None:
        self._end([member.life for member in members], "was killed (SIGKILL)", revivable=True)

    def stop(self, fate: str = "was stopped") -> None:
        if not self.stopping.is_set():
            link.cluster = {}
        self.stopping.set()
        self._kill([member.life for member in list(self.members.values())], fate)  # frees a stuck start
        with self._lock:
            if self._released:
                return
            self._released = True
            try:
                self._end([member.life for member in self.members.values()], fate)
            finally:
                for member in self.members.values():
                    member.life.remedy = ""
                link.cluster = {}  # again, in case a start was just setting it
                link.withdraw()
                launcher.kill(filter(None, [self._controller]))
                self.plan.release()
                launcher.rest()

    def await_recovery(self) -> None:
        """Lets tfnb finish what it does about a fault, before new work meets the cluster half repaired."""
        threads.wait_until(lambda: not self._recoveries, _RECONNECT_TIMEOUT)
        self.attachment.catch_up()

    # Starting

    def _launch(self, members: Sequence[Member]) -> None:
        are_ready = self._site.launcher.prepare(self.plan.environment)
        self._ensure_controller_launched()
        if not are_ready() and not self._site.is_local:
            events.publish(events.StartProgressed("Loading TensorFlow on the hosts"))
        self._wait(are_ready)
        for member in members:
            self._check_wanted()
            self._launch_task(member)
        self._connect()

        def keep_waiting(answered: set[str]) -> None:
            self._check_starting(members, deadline)
            if len(answered) != shown[-1]:
                shown.append(len(answered))
                events.publish(events.StartProgressed(f"Starting tasks: {len(answered)} of {len(members)} ready"))

        shown = [-1]
        deadline = time.monotonic() + _START_TIMEOUT + _START_TIMEOUT_PER_TASK * len(members)
        self.plan.engines.greet([member.life.engine for member in members], keep_waiting)

    def _launch_task(self, member: Member) -> None:
        life = member.life
        life.output_start = member.log.size()
        life.catch_up = functools.partial(self._site.catch_up, member.name)
        life.process = self._site.launcher.start(
            self.plan.task_program(member), lambda process: self._task_changed(member, life, process)
        )

    def _ensure_controller_launched(self) -> None:
        self._wait(launcher.prepare(self.plan.controller_environment))
        if not self._controller or self._controller.exit:
            self._controller = launcher.start(self.plan.controller_program(), self._controller_changed)

    def _connect(self) -> None:
        self._wait(lambda: self._check_controller() or self.plan.engines.controller_listens())
        self.plan.engines.connect()

    def _attach(self, members: Sequence[Member]) -> None:
        import tensorflow as tf

        for member in members:
            member.life.serving = True
        try:
            self.attachment.update()
        except tf.errors.OpError as error:
            raise Error(f"The notebook could not connect to the tasks: {error.message}", "Try again.") from None
        self._check_starting(members)
        self._site.catch_up()
        devices = [device.name for device in tf.config.list_logical_devices()]
        for member in members:
            member.devices = [name.rpartition("device:")[2] for name in devices if task_of(name) == member.name]
            member.life.output_start = member.claimed_until = member.log.size()
            member.life.ready = True
            member.announce()

    def _wait(self, condition: Callable[[], object]) -> None:
        if not threads.wait_until(lambda: self._check_wanted() or condition(), _START_TIMEOUT, 0.01):
            raise Error(f"The start made no progress for {_START_TIMEOUT} s.", "Check the host's load, and try again.")

    def _check_wanted(self) -> bool:
        if self.stopping.is_set():
            raise Error("The cluster was stopped.", "Start one with: %tfcluster start 2 1")
        return False

    def _check_controller(self) -> bool:
        if self._controller and self._controller.exit:
            last_lines = "\n".join(self.plan.controller_log.read_text(errors="replace").splitlines()[-8:])
            raise Error(f"ipyparallel's controller died ({self._controller.exit}):\n{last_lines}", "Try again.")
        return False

    def _check_starting(self, members: Sequence[Member], deadline: float | None = None) -> None:
        self._check_wanted()
        self._check_controller()
        for member in members:
            if member.life.fate:
                raise Error(
                    f"{member.name} {member.life.fate} while it started. Its last output:\n"
                    + (member.log.last_words(member.life.output_start) or "    (none)"),
                    "Check any --env settings, and try again.",
                )
        if deadline and time.monotonic() > deadline:
            late = abbreviate(member.name for member in members)
            raise Error(f"Not all of {late} came up in time.", "Check the host's load, or start fewer tasks.")

    # Ending

    def _kill(self, lives: Collection[Life], fate: str, revivable: bool = False) -> None:
        for life in lives:
            seal(life, fate, revivable)
        self._site.launcher.kill(life.process for life in lives if life.process)

    def _end(self, lives: Collection[Life], fate: str, revivable: bool = False) -> None:
        self._kill(lives, fate, revivable)
        try:
            self.attachment.update()
        finally:
            for life in lives:
                self._bury(life)

    def _bury(self, life: Life) -> None:
        life.gone = True
        if call := life.call:
            call.lose(life.fate or "has ended")
        self.on_death(self.members[life.name], life.fate or "has ended")
        self.members[life.name].announce()

    def _recover(self, work: Callable[[], None]) -> None:
        future = threads.in_background("recovery", work)
        self._recoveries.add(future)
        future.add_done_callback(self._recoveries.discard)

    def _task_changed(self, member: Member, life: Life, process: Process) -> None:
        if not process.exit:
            self.attachment.note_freezing()
        elif seal(life, f"died ({process.exit})", revivable=True) and life.serving:
            life.remedy = process.exit.remedy or life.remedy
            self._recover(lambda: self._mourn(member, life))

    def _mourn(self, member: Member, life: Life) -> None:
        futures.wait([threads.in_background("detach", self.attachment.update)], _DETACH_PATIENCE)
        guardian.await_messages()  # one of them may hold the true cause
        lines = [f"{life.name} {life.fate}."]
        if lost := link.variables and link.variables.names_on(life):
            lines.append(f"Variables lost with it: {listing(lost)}.")
        if not life.call:  # else the cell's own error says the rest
            if last_words := member.log.last_words(life.output_start):
                lines += ["Its last output:", last_words]
            lines.append(life.remedy)
        if len(lines) > 1:
            events.publish(events.Notice("\n".join(lines)))
        self._bury(life)

    def _report_resumed(self, name: str) -> None:
        events.publish(events.Notice(f"{name} was paused, and was resumed so that the interrupt could take effect."))

    def _record_sacrifice(self, name: str) -> None:
        member = self.members[name]
        life = member.life
        # The report of its death may come first; this is the truer one.
        first = seal(life, "", revivable=True)
        life.fate = "did not respond, and was killed because nothing else would free the kernel"
        if first:
            self._recover(lambda: self._mourn(member, life))

    def _controller_changed(self, process: Process) -> None:
        if process.exit and not self.stopping.is_set():
            self._recover(lambda: self._replace_controller(process))

    def _replace_controller(self, dead: Process) -> None:
        for member in self.members.values():
            if call := member.life.call:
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
        lives = [member.life for member in self.members.values() if not member.life.fate]
        self.attachment.resume(lives)

        def keep_waiting(answered: set[str]) -> None:
            self._check_wanted()
            if time.monotonic() > deadline:
                silent = abbreviate(life.name for life in lives if life.engine not in answered)
                raise Error(f"{silent} does not answer the new one.", f"Run: %tfcluster restart {silent}")

        self.plan.engines.greet([life.engine for life in lives], keep_waiting)


def seal(life: Life, fate: str, revivable: bool) -> bool:
    """Records how the life ended, unless that is known. Returns whether this was news."""
    if life.fate:
        return False
    life.remedy = f"Bring it back with: %tfcluster restart {life.name}" if revivable else ""
    life.fate = fate
    return True

"""A set of processes beside the cluster, with ports, logs and a scratch folder of their own."""

from __future__ import annotations

import atexit
import os
import secrets
import shutil
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .._cluster.plan import working_directory
from .._errors import Error
from .._launch import capacity
from .._launch.backend import Site
from .._launch.output import OutputLog
from .._launch.process import Exit, Process, Program
from .._spec.names import split_name
from .._util import threads
from .._watchdog.client import watchdog

START_TIMEOUT = 180

_undismissed: list[Crew] = []


class Hand:
    """One task of a crew."""

    def __init__(self, name: str, scratch: Path, logs: Path, site: Site) -> None:
        stem = name.replace(":", "-")
        self.name = name
        self.job, self.index = split_name(name)
        self.note_path = scratch / f"{stem}.json"
        log = logs / f"{stem}.log"
        try:
            log.write_bytes(b"")
        except OSError as error:
            raise Error(f"{log} can't be written: {error.strerror}.", "Use another folder.") from None
        self.port = site.reserve(name)
        self.log = OutputLog(log)
        self.process: Process | None = None
        self.on_change: Callable[[], None] = lambda: None  # called on the launcher's thread

    @property
    def exit(self) -> Exit | None:
        return self.process.exit if self.process else None


class Crew:
    """Whoever makes one must `dismiss` it. Each step runs to its end, even if the caller is interrupted."""

    def __init__(self, site: Site, env: Mapping[str, str]) -> None:
        capacity.require_memory(site)
        self.scratch = Path(tempfile.gettempdir()) / f"tfnb-{secrets.token_hex(4)}"
        self.hands: list[Hand] = []
        # A killed task can't remove its temporary files, AutoGraph's among them.
        self.environment = site.environment({"TMPDIR": str(self.scratch / "tmp"), **env})
        self.site = site
        self._launcher = site.launcher
        self.is_ready: Callable[[], bool] = lambda: False  # whether `launch` would now be quick
        self._lock = threading.Lock()
        self._stopped = False

    @property
    def hosts(self) -> dict[str, list[str]]:
        jobs = dict.fromkeys(hand.job for hand in self.hands)
        return {job: [hand.port.address for hand in self.hands if hand.job == job] for job in jobs}

    def allocate(self, logs: Path | None = None) -> None:
        """Also begins what is slow in the launcher, such as loading TensorFlow."""

        def allocate() -> None:
            if self._stopped:
                return
            watchdog.guard_directory(str(self.scratch))  # first, so that no moment is left in which it could leak
            _undismissed.append(self)
            self.scratch.mkdir(mode=0o700)
            (self.scratch / "tmp").mkdir()
            # The fork server outlives this crew's folder.
            self.is_ready = self._launcher.prepare(self.environment | {"TMPDIR": tempfile.gettempdir()})
            for name in self.site.tasks:
                self.hands.append(Hand(name, self.scratch, logs or self.scratch, self.site))

        self._step(allocate)

    def launch(self, hand: Hand, module: str, settings: dict[str, Any], env: Mapping[str, str]) -> None:
        def launch() -> None:
            if not self._stopped:
                cwd, scratch = working_directory() or str(self.scratch), str(self.scratch)
                variables = self.environment | dict(env)
                log, note = str(hand.log.path), str(hand.note_path)
                program = Program(module, settings, variables, cwd, log, scratch, hand.name, note=note)
                hand.process = self._launcher.start(program, lambda _: hand.on_change())

        self._step(launch)

    def kill(self, hands: Sequence[Hand]) -> None:
        """Ends their processes, and the children of those."""
        if running := [hand.process for hand in hands if hand.process and not hand.exit]:
            self._launcher.kill(running)

    def stop(self) -> None:
        """Ends every process. The logs stay."""
        self._step(self._stop)

    def dismiss(self) -> None:
        self._step(self._dismiss)

    def _step(self, work: Callable[[], None]) -> None:
        def locked() -> None:
            with self._lock:
                work()

        threads.result_of(threads.in_background("crew", locked))

    def _stop(self) -> None:
        self._stopped = True
        self.kill(self.hands)

    def _dismiss(self) -> None:
        self._stop()
        if self not in _undismissed:
            return
        _undismissed.remove(self)
        for hand in self.hands:
            hand.port.release()
            hand.log.close()
        shutil.rmtree(self.scratch, ignore_errors=True)
        watchdog.release_directory(str(self.scratch))
        self._launcher.rest()


@atexit.register
def _dismiss_at_exit(owner: int = os.getpid()) -> None:
    if os.getpid() == owner:  # not in a child that the user forked
        for crew in list(_undismissed):
            crew._dismiss()

"""Keeps the kernel attached to exactly the live tasks, and lets tasks pause without blocking that."""

from __future__ import annotations

import signal
import threading
from collections.abc import Collection, Iterable

from .. import threads
from ..launch.site import Site
from ..link.client import link
from .members import Life, Member

_SIGNAL_PATIENCE = 2


class Attachment:
    def __init__(self, members: Collection[Member], site: Site) -> None:
        self._site = site
        self._members = members
        self._lock = threading.RLock()
        self._freezing = threading.RLock()  # never held for long, so the launcher's thread may take it
        self._thawed: set[Life] | None = None  # while an update is under way

    def _live(self) -> list[Life]:
        return [life for member in self._members if (life := member.life).serving and not life.fate]

    def update(self) -> None:
        """An update calls every task, so paused ones run for its few milliseconds.

        Detaching them instead would lose their variables.
        """
        with self._lock:
            thawed: set[Life] = set()
            with self._freezing:
                self._thawed = thawed
            try:
                self.note_freezing()
                link.attach(self._live)
            finally:
                with self._freezing:
                    self._thawed = None
                    self._freeze_for_their_pause(thawed)

    def _freeze_for_their_pause(self, lives: Collection[Life]) -> None:
        _freeze(lives)
        for life in lives:
            # The timer fires once, and may have found the task still running.
            if life.process and self._site.pause_is_over(life.process):
                life.signal(signal.SIGCONT)
        self.note_freezing()

    def catch_up(self) -> None:
        link.catch_up(life for life in self._live() if not (life.process and life.process.is_frozen()))

    def note_freezing(self) -> None:
        """Some task may have frozen or thawed, at tfnb's request or at someone else's."""
        with self._freezing:
            for member in self._members:
                life = member.life
                if not life.process:
                    continue
                frozen = life.process.is_frozen()
                if self._thawed is not None:
                    if frozen:
                        self._thawed.add(life)
                        life.signal(signal.SIGCONT)
                elif frozen != life.paused:
                    life.paused = frozen
                    if not frozen:
                        self._site.resume_later(life.process, None)
                    member.announce()

    def pause(self, lives: Collection[Life], seconds: float) -> None:
        with self._lock:
            # In this order, since another thread's call to a frozen task can hold the GIL.
            for life in lives:
                if life.process:
                    self._site.resume_later(life.process, seconds)
            self._freeze_for_their_pause(lives)

    def resume(self, lives: Collection[Life]) -> None:
        with self._lock:
            for life in lives:
                life.signal(signal.SIGCONT)
            self.note_freezing()


def _freeze(lives: Iterable[Life]) -> None:
    processes = [life.process for life in lives if life.process]
    for process in processes:
        process.signal(signal.SIGSTOP)
    threads.wait_until(lambda: all(p.exit or p.is_frozen() for p in processes), _SIGNAL_PATIENCE, 0.001)

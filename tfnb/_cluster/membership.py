"""Keeps the kernel attached to exactly the live tasks, and lets tasks pause without blocking that."""

from __future__ import annotations

import signal
import threading
from collections.abc import Collection, Iterable

from .._client.client import client
from .._launch.backend import Site
from .._util import threads
from .members import Life, TaskSlot

_SIGNAL_TIMEOUT = 2


class Membership:
    def __init__(self, slots: Collection[TaskSlot], site: Site) -> None:
        self._site = site
        self._slots = slots
        self._lock = threading.RLock()
        self._freezing = threading.RLock()  # never held for long, so the launcher's thread may take it
        self._thawed: set[Life] | None = None  # while an update is under way

    def _live(self) -> list[Life]:
        return [instance for slot in self._slots if (instance := slot.instance).serving and not instance.exit_reason]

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
                client.attach(self._live)
            finally:
                with self._freezing:
                    self._thawed = None
                    self._freeze_for_their_pause(thawed)

    def _freeze_for_their_pause(self, instances: Collection[Life]) -> None:
        _freeze(instances)
        for instance in instances:
            # The timer fires once, and may have found the task still running.
            if instance.process and self._site.pause_is_over(instance.process):
                instance.signal(signal.SIGCONT)
        self.note_freezing()

    def catch_up(self) -> None:
        client.catch_up(
            instance for instance in self._live() if not (instance.process and instance.process.is_frozen())
        )

    def note_freezing(self) -> None:
        """Some task may have frozen or thawed, at tfnb's request or at someone else's."""
        with self._freezing:
            for slot in self._slots:
                instance = slot.instance
                if not instance.process:
                    continue
                frozen = instance.process.is_frozen()
                if self._thawed is not None:
                    if frozen:
                        self._thawed.add(instance)
                        instance.signal(signal.SIGCONT)
                elif frozen != instance.paused:
                    instance.paused = frozen
                    if not frozen:
                        self._site.resume_later(instance.process, None)
                    slot.announce()

    def pause(self, instances: Collection[Life], seconds: float) -> None:
        with self._lock:
            # In this order, since another thread's call to a frozen task can hold the GIL.
            for instance in instances:
                if instance.process:
                    self._site.resume_later(instance.process, seconds)
            self._freeze_for_their_pause(instances)

    def resume(self, instances: Collection[Life]) -> None:
        with self._lock:
            for instance in instances:
                instance.signal(signal.SIGCONT)
            self.note_freezing()


def _freeze(instances: Iterable[Life]) -> None:
    processes = [instance.process for instance in instances if instance.process]
    for process in processes:
        process.signal(signal.SIGSTOP)
    threads.wait_until(lambda: all(p.exit or p.is_frozen() for p in processes), _SIGNAL_TIMEOUT, 0.001)

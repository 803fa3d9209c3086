"""Names a pause or a cut when the notebook waits during it, since a call that is held up by one says nothing."""

import threading
import time
import traceback
from collections.abc import Collection, Iterable

from .._client.client import client
from .._launch.network import cut_words
from .._launch.tasks import TaskInstance, TaskSlot, pause_words
from .._spec.names import names_of
from .._util import events, threads
from .._util.frames import PACKAGE_FOLDER, innermost_frames, is_users

_POLL = 0.1
_SILENT_WAIT = 1.0
_IDLE_SHARE_OF_A_CORE = 0.5


def paused_among(slots: Iterable[TaskSlot]) -> list[TaskInstance]:
    return [slot.instance for slot in slots if slot.instance.paused and not slot.instance.exit_reason]


def obstacle_words(slots: Iterable[TaskSlot]) -> str:
    """The sentences that name a pause of these tasks or else a cut, and how to end it; empty if there is neither."""
    return pause_words(paused) if (paused := paused_among(slots)) else cut_words(client.network)


class PauseReporter:
    """A thread that watches the main thread for as long as any task is paused or cut off."""

    def __init__(self, slots: Collection[TaskSlot]) -> None:
        self._slots = slots
        self._running = threading.Lock()

    def start(self) -> None:
        """Begins to watch, unless it does already."""
        if obstacle_words(self._slots) and self._running.acquire(blocking=False):
            threads.spawn("pauses", self._watch)

    def _watch(self) -> None:
        place, told, since, used = None, False, 0.0, 0.0
        try:
            while obstacle_words(self._slots):
                before, paused = time.monotonic(), paused_among(self._slots)
                cuts = client.network.describe_cuts() if client.network else []
                time.sleep(_POLL)
                now, here = time.monotonic(), _waiting_place()
                # After a call that held the GIL, when nothing could be said in time.
                if now - before > _SILENT_WAIT and paused and not any(i.process.is_paused() for i in paused):
                    events.notify(f"The notebook waited while {names_of(paused)} was paused.")
                elif now - before > _SILENT_WAIT and cuts and not cut_words(client.network):
                    events.notify(f"The notebook waited for the end of a cut: {'; '.join(cuts)}.")
                if here != place or time.process_time() - used > _IDLE_SHARE_OF_A_CORE * _SILENT_WAIT:
                    place, told, since, used = here, told and here == place, now, time.process_time()
                elif here and not told and now - since > _SILENT_WAIT and (words := obstacle_words(self._slots)):
                    told = True
                    events.notify(f"The notebook is waiting, and {words}")
        finally:
            self._running.release()
        self.start()  # a pause may have begun since the last look


def _waiting_place() -> tuple[int, int] | None:
    """The user's instruction that the main thread is at, if that is a call into TensorFlow or tfnb."""
    is_inside = False
    for frame, _ in traceback.walk_stack(innermost_frames().get(threading.main_thread().ident or 0)):
        file = frame.f_code.co_filename
        if is_users(file) or frame.f_code.co_name == "<module>":
            return (id(frame), frame.f_lasti) if is_inside else None
        if frame.f_code.co_name == "_prompt":
            return None  # it waits for the user
        is_inside = is_inside or "/tensorflow/" in file or file.startswith(PACKAGE_FOLDER)
    return None

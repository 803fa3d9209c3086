"""Turns what has no event of its own, growing logs and resource usage, into events."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence

from .._util import events
from .members import TaskSlot

_OUTPUT_INTERVAL = 0.025
_USAGE_INTERVAL = 1.0


def watch(slots: Sequence[TaskSlot], stopping: threading.Event) -> None:
    sizes = {slot.name: slot.log.size() for slot in slots}
    sample_due = 0.0
    while not stopping.wait(_OUTPUT_INTERVAL):
        for slot in slots:
            if (size := slot.log.size()) != sizes[slot.name]:
                sizes[slot.name] = size
                events.publish(events.OutputWritten(slot.name))
        if time.monotonic() >= sample_due:
            sample_due = time.monotonic() + _USAGE_INTERVAL
            for slot in slots:
                slot.usage = slot.instance.process.usage() if slot.instance.process else None
            events.publish(events.UsageSampled())

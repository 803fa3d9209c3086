"""Turns what has no event of its own, growing logs and resource usage, into events."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence

from .. import events
from .members import Member

_OUTPUT_INTERVAL = 0.025
_USAGE_INTERVAL = 1.0


def watch(members: Sequence[Member], stopping: threading.Event) -> None:
    sizes = {member.name: member.log.size() for member in members}
    sample_due = 0.0
    while not stopping.wait(_OUTPUT_INTERVAL):
        for member in members:
            if (size := member.log.size()) != sizes[member.name]:
                sizes[member.name] = size
                events.publish(events.OutputWritten(member.name))
        if time.monotonic() >= sample_due:
            sample_due = time.monotonic() + _USAGE_INTERVAL
            for member in members:
                member.usage = member.life.process.usage() if member.life.process else None
            events.publish(events.UsageSampled())

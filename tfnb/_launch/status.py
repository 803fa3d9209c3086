"""What a script's process tells the run of itself, before its exit can.

A run that sees no notes still ends rightly, by exits and the grace period; only later.
"""

from __future__ import annotations

import contextlib
import json
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Status:
    joined: bool = False  # it waits in server.join(), which never returns
    status: int = 0  # its code has ended with this exit status
    error: str = ""  # the traceback
    time: float = field(default_factory=time.time)  # the one clock that hosts share

    def write(self, path: Path) -> None:
        with contextlib.suppress(OSError):
            path.write_text(json.dumps(asdict(self)))

    @classmethod
    def read(cls, path: Path) -> Status | None:
        try:
            return cls(**json.loads(path.read_text()))
        except (OSError, ValueError):  # none yet, or half written
            return None

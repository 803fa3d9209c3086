"""What a task is told when it starts. It crosses to the task's process as JSON."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

EXPOSED = "tfnb: this task's port is open to other hosts"
FREED = "tfnb ended the collectives of all workers:"  # marks an error as only an effect of another


@dataclass(frozen=True)
class TaskConfig:
    name: str
    is_chief: bool
    servers: dict[str, list[str]]
    ring: dict[str, list[str]]  # the second set of ports, as in TF_CONFIG
    cpus: int
    threads: int | None
    engine_uuid: str
    connection: dict[str, Any]
    profile_dir: str

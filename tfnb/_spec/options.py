"""What every task of a cluster is started with."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .._errors import Error
from .hosts import Destination

MAX_CPUS = 64
MAX_THREADS = 1024
MAX_GPUS = 64


@dataclass(frozen=True)
class ClusterOptions:
    cpus: int = 1
    threads: int | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    legacy_keras: bool = False
    gpus: int | None = None  # for each worker
    destination: Destination = field(default_factory=Destination)

    @classmethod
    def checked(
        cls,
        cpus: Any,
        threads: Any,
        env: Mapping[Any, Any] | None,
        legacy_keras: bool,
        gpus: Any = None,
        destination: Destination | None = None,
    ) -> ClusterOptions:
        return cls(
            cpus=_whole_number("cpus", cpus, MAX_CPUS),
            threads=None if threads is None else _whole_number("threads", threads, MAX_THREADS),
            env=_environment(env or {}),
            legacy_keras=bool(legacy_keras),
            gpus=None
            if gpus is None
            else _whole_number("gpus", int(gpus) if isinstance(gpus, bool) else gpus, MAX_GPUS, least=0),
            destination=destination or Destination(),
        )

    def __str__(self) -> str:
        """As on a magic's line, but without the variables' values, which may be secrets."""
        flags = [f"--cpus {self.cpus}"] if self.cpus != 1 else []
        flags += [f"--threads {self.threads}"] if self.threads else []
        flags += ["--legacy-keras"] if self.legacy_keras else []
        flags += [] if self.gpus is None else [f"--gpus {self.gpus}"]
        return " ".join(filter(None, [*flags, *(f"--env {name}=..." for name in self.env), str(self.destination)]))


def _whole_number(option: str, value: Any, most: int, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise Error(f"{option} is {value!r}.", f"Give a whole number from {least} to {most}, as in: --{option} 2")
    return int(value)


def _environment(env: Any) -> dict[str, str]:
    if not isinstance(env, Mapping):
        raise Error(f"env is {env!r}.", 'Give a dict, as in: env={"NAME": "value"}')
    for name, value in env.items():
        if not isinstance(name, str) or not name or "=" in name or "\0" in f"{name}{value}":
            raise Error(f"{name!r} can't be set in an environment.", "Write it as in: --env NAME=value")
        if name == "TF_CONFIG":
            raise Error("tfnb gives each task a TF_CONFIG of its own.", "See it with: %tfcluster config")
    return {name: str(value) for name, value in env.items()}

"""What every task of a cluster is started with, and the checks of such arguments."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from .._errors import Error
from .counts import is_number, is_whole_number

DEFAULT_GRACE = 10.0  # seconds that a script's other tasks may outlast its chief
# A blocked op, such as a dequeue, holds one of these; with one a core, two of them deadlock a laptop's task.
INTER_OP_THREADS = 16
_MAX_CPUS, _MAX_THREADS, _MAX_GPUS = 64, 1024, 64
_LONGEST_WAIT = 10_000_000


@dataclass(frozen=True)
class ClusterOptions:
    """The options of `start` that apply wherever the tasks run."""

    cpus: int = 1
    threads: int | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    legacy_keras: bool = False
    gpus: int | None = None  # for each worker
    direct: bool = False

    @classmethod
    def checked(cls, cpus: Any, threads: Any, env: Any, legacy_keras: bool, gpus: Any, direct: bool) -> Self:
        return cls(
            cpus=_whole_number("cpus", cpus, _MAX_CPUS),
            threads=None if threads is None else _whole_number("threads", threads, _MAX_THREADS),
            env=checked_environment(env, "See it with: %tfcluster config"),
            legacy_keras=bool(legacy_keras),
            gpus=checked_gpus(gpus),
            direct=bool(direct),
        )

    def flags(self) -> list[str]:
        """The options as on a magic's line, but without the variables' values, which may be secrets."""
        flags = [f"--cpus {self.cpus}"] if self.cpus != 1 else []
        flags += [f"--threads {self.threads}"] if self.threads else []
        flags += ["--legacy-keras"] if self.legacy_keras else []
        flags += ["--direct"] if self.direct else []
        flags += [] if self.gpus is None else [f"--gpus {self.gpus}"]
        return flags + [f"--env {name}=..." for name in self.env]


def checked_gpus(gpus: Any) -> int | None:
    return None if gpus is None else _whole_number("gpus", int(gpus) if isinstance(gpus, bool) else gpus, _MAX_GPUS, 0)


def checked_environment(env: Any, tf_config_fix: str) -> dict[str, str]:
    if not isinstance(env := env or {}, Mapping):
        raise Error(f"env is {env!r}.", 'Give a dict, as in: env={"NAME": "value"}')
    for name, value in env.items():
        if not isinstance(name, str) or not name or "=" in name or "\0" in f"{name}{value}":
            raise Error(f"{name!r} can't be set in an environment.", "Write it as in: --env NAME=value")
        if name == "TF_CONFIG":
            raise Error("tfnb gives each task a TF_CONFIG of its own.", tf_config_fix)
    return {name: str(value) for name, value in env.items()}


def require_seconds(what: str, value: Any) -> None:
    if not is_number(value) or not 0 < float(value) < _LONGEST_WAIT:
        raise Error(f"The {what} is {value!r}.", "Give a number of seconds above 0, such as 30.")


def _whole_number(option: str, value: Any, most: int, least: int = 1) -> int:
    if not is_whole_number(value) or not least <= int(value) <= most:
        raise Error(f"{option} is {value!r}.", f"Give a whole number from {least} to {most}, as in: --{option} 2")
    return int(value)

"""What a run is asked to do, checked before any process starts."""

from __future__ import annotations

import importlib.util
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._client.keras_choice import require_legacy_keras
from .._cluster.executor import require_seconds
from .._errors import Error
from .._spec.names import split_name
from .._spec.options import ClusterOptions
from .._spec.shape import Shape
from .._util.text import did_you_mean

DEFAULT_GRACE = 10.0
_JOBS_WITH_HOSTS = ("ps", "worker", "chief", "master")
PLACEHOLDERS = ("job", "index", "hosts", *(f"{job}_hosts" for job in _JOBS_WITH_HOSTS))
_NAMES = "|".join(PLACEHOLDERS)
_PLACEHOLDER = re.compile(rf"\{{(?P<escaped>\{{(?:{_NAMES})\}})\}}|\{{(?P<name>{_NAMES})\}}")


@dataclass(frozen=True)
class Script:
    shape: Shape
    path: str  # as it was given
    source: bytes
    args: Sequence[str]
    tf1: bool
    env: Mapping[str, str]
    timeout: float | None
    grace: float
    logs: Path | None
    gpus: int | None = None

    @classmethod
    def checked(
        cls,
        shape: Any,
        path: Any,
        args: Any,
        *,
        tf1: bool,
        legacy_keras: bool,
        env: Mapping[str, object] | None,
        timeout: float | None,
        grace: float,
        logs: str | os.PathLike[str] | None,
        gpus: int | None = None,
    ) -> Script:
        shape = _shape_of(shape)
        if not isinstance(path, str | os.PathLike):
            raise Error(f"The script is {path!r}.", "Give the path of a Python file.")
        path = os.path.expanduser(path)  # noqa: PTH111 (Path would drop the ./ that sys.argv[0] should keep)
        if timeout is not None:
            require_seconds("timeout", timeout)
        if grace != 0:
            require_seconds("grace period", grace)
        variables = _keras_choice(tf1, legacy_keras) | _variables(env)
        gpus = ClusterOptions.checked(1, None, None, legacy_keras=False, gpus=gpus).gpus
        return cls(shape, path, _source_of(path), _words(args), tf1, variables, timeout, grace, _folder(logs), gpus)

    @property
    def plotting_backend(self) -> str:
        """The user's own choice, if any. A kernel's backend needs a kernel, and a window would hold up the run."""
        chosen = {**os.environ, **self.env}.get("MPLBACKEND", "")
        return chosen if chosen and not re.search("inline|ipympl|widget", chosen) else "agg"

    def argv(self, task: str, hosts: Mapping[str, Sequence[str]]) -> list[str]:
        """`hosts` has the addresses of each job."""
        job, index = split_name(task)
        values = {"job": job, "index": str(index), "hosts": ",".join(a for listed in hosts.values() for a in listed)}
        values |= {f"{name}_hosts": ",".join(hosts.get(name, ())) for name in _JOBS_WITH_HOSTS}
        filled = (_PLACEHOLDER.sub(lambda found: found["escaped"] or values[found["name"]], arg) for arg in self.args)
        return [self.path, *filled]


def _shape_of(shape: Any) -> Shape:
    try:
        return Shape.of(shape) if isinstance(shape, Mapping) else Shape.parse(str(shape))
    except Error as error:
        raise Error(str(error).replace("%tfcluster start ", "")) from None


def _source_of(path: str) -> bytes:
    file = Path(path)
    if file.suffix == ".ipynb":
        raise Error(f"{path} is a notebook.", f"Make a script of it with: jupyter nbconvert --to script {path}")
    if not os.path.isfile(path):  # noqa: PTH113 (Path raises on a name that is too long)
        nearby = [str(other) for other in file.parent.glob("*.py")] if os.path.isdir(file.parent) else []  # noqa: PTH112
        raise Error(
            f"There is no file {path!r}.{did_you_mean(path, nearby)}",
            "Give the path of a Python script, from the current folder. In a notebook, %%writefile makes one.",
        )
    try:
        return file.read_bytes()
    except OSError as error:
        raise Error(f"{path} can't be read: {error.strerror}.", "Check its permissions.") from None


def _words(args: Any) -> list[str]:
    if isinstance(args, str | bytes) or not isinstance(args, Iterable):
        raise Error(f"args is {args!r}.", 'Give a list, as in: ["--steps", "100"]')
    return [str(arg) for arg in args]


def _variables(env: Mapping[str, object] | None) -> dict[str, str]:
    if isinstance(env, Mapping) and "TF_CONFIG" in env:
        raise Error("tfnb gives each task a TF_CONFIG of its own.", "Describe the cluster with the run's shape.")
    return dict(ClusterOptions.checked(1, None, env, legacy_keras=False).env)


def _keras_choice(tf1: bool, legacy_keras: bool) -> dict[str, str]:
    if legacy_keras:
        require_legacy_keras()
    # Most TensorFlow 1 programs need no Keras, but tf.layers and tf.nn.rnn_cell live there.
    return {"TF_USE_LEGACY_KERAS": "1"} if legacy_keras or (tf1 and importlib.util.find_spec("tf_keras")) else {}


def _folder(logs: str | os.PathLike[str] | None) -> Path | None:
    if logs is None:
        return None
    folder = Path(logs).expanduser().absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"The folder {logs} can't be made: {error.strerror}.", "Give --logs another path.") from None
    return folder

"""What a run is asked to do: its arguments, and what the script sets for TensorFlow before it imports it."""

import ast
import importlib.util
import os
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .._client.keras_choice import require_legacy_keras
from .._errors import Error
from .._launch.environment import is_read_at_import
from .._spec.names import split_name
from .._spec.options import checked_environment, checked_gpus, require_seconds
from .._spec.shape import Shape
from .._util import did_you_mean

_JOBS_WITH_HOSTS = ("ps", "worker", "chief", "master")
PLACEHOLDERS = ("job", "index", "hosts", *(f"{job}_hosts" for job in _JOBS_WITH_HOSTS))
_NAMES = "|".join(PLACEHOLDERS)
_PLACEHOLDER = re.compile(rf"\{{(?P<escaped>\{{(?:{_NAMES})\}})\}}|\{{(?P<name>{_NAMES})\}}")

_LIBRARIES = ("tensorflow", "keras", "tf_keras")
# Often set for each task, and read only when the runtime starts.
_READ_LATER = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "GRPC_FAIL_FAST")
_ENVIRON = ("os.environ", "environ")


class Script:
    """The checked arguments of `run_script`."""

    def __init__(
        self,
        shape: Any,
        path: Any,
        args: Any,
        tf1: bool,
        legacy_keras: bool,
        env: Mapping[str, object] | None,
        timeout: float | None,
        grace: float,
        logs: str | os.PathLike[str] | None,
        gpus: int | None,
    ) -> None:
        self.shape = Shape.of(shape, "") if isinstance(shape, Mapping) else Shape.parse(str(shape), "")
        if not isinstance(path, str | os.PathLike):
            raise Error(f"The script is {path!r}.", "Give the path of a Python file.")
        self.path: str = os.path.expanduser(path)  # noqa: PTH111 (Path would drop the ./ that sys.argv[0] should keep)
        if timeout is not None:
            require_seconds("timeout", timeout)
        if grace != 0:
            require_seconds("grace period", grace)
        self.tf1, self.timeout, self.grace = tf1, timeout, grace
        self.env = _keras_choice(tf1, legacy_keras)
        self.env |= checked_environment(env, "Describe the cluster with the run's shape.")
        self.gpus = checked_gpus(gpus)
        self.source = _source_of(self.path)
        if isinstance(args, str | bytes) or not isinstance(args, Iterable):
            raise Error(f"args is {args!r}.", 'Give a list, as in: ["--steps", "100"]')
        self.args = [str(arg) for arg in args]
        self.logs = _folder(logs)

    @property
    def plotting_backend(self) -> str:
        """Matplotlib's backend: the user's own, or else agg, since a window would hold up the run."""
        chosen = {**os.environ, **self.env}.get("MPLBACKEND", "")
        return chosen if chosen and not re.search("inline|ipympl|widget", chosen) else "agg"

    def argv(self, task: str, hosts: Mapping[str, Sequence[str]]) -> list[str]:
        """The task's command line. `hosts` has the addresses of each job."""
        job, index = split_name(task)
        values = {"job": job, "index": str(index), "hosts": ",".join(a for listed in hosts.values() for a in listed)}
        values |= {f"{name}_hosts": ",".join(hosts.get(name, ())) for name in _JOBS_WITH_HOSTS}
        filled = (_PLACEHOLDER.sub(lambda found: found["escaped"] or values[found["name"]], arg) for arg in self.args)
        return [self.path, *filled]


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


def settings_before_import(source: bytes, environment: Mapping[str, str]) -> dict[str, str] | None:
    """The variables that the script sets to plain text; None if only running it would tell.

    A forked task has imported TensorFlow before the script's first line, which is too late for them.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(source).body
    except (SyntaxError, ValueError):
        return {}  # the tasks will say so, as Python does
    found: dict[str, str] = {}
    for statement in statements:
        if _imports_tensorflow(statement):
            break
        match statement:
            case ast.Assign([ast.Subscript(owner, ast.Constant(str(name)))], ast.Constant(str(value))) if (
                ast.unparse(owner) in _ENVIRON
            ):
                found[name] = value
            case ast.Expr(
                ast.Call(ast.Attribute(owner, "setdefault"), [ast.Constant(str(name)), ast.Constant(str(value))])
            ) if ast.unparse(owner) in _ENVIRON:
                found.setdefault(name, environment.get(name, value))
            case _ if _may_set_one(statement):
                return None
    return {name: value for name, value in found.items() if _matters(name)}


def _matters(name: str) -> bool:
    # Python and the linker have read theirs before any script runs.
    return is_read_at_import(name) and name not in _READ_LATER and not name.startswith(("PYTHON", "LD_", "MALLOC_"))


def _imports_tensorflow(statement: ast.stmt) -> bool:
    match statement:
        case ast.Import(aliases):
            return any(alias.name.partition(".")[0] in _LIBRARIES for alias in aliases)
        case ast.ImportFrom(str(module)):
            return module.partition(".")[0] in _LIBRARIES
    return False


def _may_set_one(statement: ast.stmt) -> bool:
    nodes = list(ast.walk(statement))
    words = [node.value for node in nodes if isinstance(node, ast.Constant)]
    words += [node.arg for node in nodes if isinstance(node, ast.keyword)]
    return any(isinstance(word, str) and word.isidentifier() and _matters(word) for word in words)

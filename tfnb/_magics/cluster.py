"""``%tfcluster``."""

import argparse
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from .. import _launchers
from .._cluster.api import connect, current, start
from .._cluster.cluster import DEFAULT_PAUSE
from .._errors import Error
from .._inspection import logs, stack
from .._spec.command import Command, Completes, Option, assignment, seconds, whole_number
from .._spec.names import NOTEBOOK, names_of
from .._util import did_you_mean
from .._views.dashboard import config_text, show_dashboard
from .._views.live import progress
from .._views.output import show_last, show_logs
from .._views.stacks import show_stacks
from .._views.task_cells import reporting_interrupt
from . import line
from .base import Invocation, magic

Handler = Callable[[argparse.Namespace], None]

_INLINE_JSON = re.compile(r"(?P<command>\s*connect\s+)(?P<json>\{\s*\".*\})(?P<rest>[^{}]*)", re.DOTALL)
_SOURCES = "Give a file, a variable of the notebook, or one of the environment, as in: %tfcluster connect config.json"
_subcommands: dict[str, tuple[Command, Handler]] = {}


def _subcommand(word: str, arguments: str, summary: str, *options: Option, **rest: Any) -> Callable[[Handler], None]:
    completes = Completes.TASKS if "TASK" in arguments else Completes.NOTHING
    completes = Completes.TASKS_OR_NOTEBOOK if NOTEBOOK in arguments else completes
    command = Command(f"%tfcluster {word}", arguments, summary, options, completes=completes, **rest)
    return lambda handler: _subcommands.update({word: (command, handler)})


def _gpu_count(text: str) -> int:
    if "," in text:
        raise argparse.ArgumentTypeError(f"give a count; to choose GPUs, add --env CUDA_VISIBLE_DEVICES={text}")
    return whole_number(text)


def _user_id(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a user's number; if it is the SOURCE, put it first")
    return int(text)


_REPLACE = Option("--replace", "stop another running cluster first")


@_subcommand(
    "start",
    "SHAPE",
    "start tasks, and attach the notebook to them",
    _REPLACE,
    Option("--cpus N", "logical CPU devices a task", type=whole_number, default=1),
    Option("--threads N", "threads for the inside of an op", type=whole_number),
    Option("--gpus [N]", "GPUs for each worker, given in turn; a ps sees none", type=_gpu_count, nargs="?", const=1),
    Option("--env K=V", "an environment variable for the tasks; may be repeated", type=assignment, action="append"),
    Option("--legacy-keras", "tf.keras is Keras 2, from the package tf-keras"),
    Option("--direct", "no switch: a little faster, and open to the host's other users"),
    *_launchers.options(),
)
def _start(given: argparse.Namespace) -> None:
    plain = {name: getattr(given, name) for name in ("replace", "cpus", "threads", "gpus", "legacy_keras", "direct")}
    with progress():
        cluster = start(given.text, env=dict(given.env or ()), **plain, **_launchers.arguments(given))
    show_dashboard(cluster)


@_subcommand(
    "connect",
    "[SOURCE]",
    "attach to running servers: a TF_CONFIG, a file, a variable or a $VARIABLE",
    Option("--only TASKS", "leave out the others", nargs="+"),
    Option(
        "--sidecar [UID]",
        "let in the calls that this pod's Istio sidecar passes on",
        type=_user_id,
        nargs="?",
        const=True,
    ),
    _REPLACE,
)
def _connect(given: argparse.Namespace) -> None:
    source = _source(given.text, given.namespace)
    with progress():
        only = given.only and " ".join(given.only)
        cluster = connect(source, only=only, replace=given.replace, sidecar=given.sidecar)
    show_dashboard(cluster)


@_subcommand("status", "", "the dashboard; also with no command", at_most=0)
def _status(_: argparse.Namespace) -> None:
    show_dashboard(current())


@_subcommand("stop", "", "end the tasks", at_most=0, usage_note=" (or, to end only some tasks, %tfcluster kill TASKS)")
def _stop(_: argparse.Namespace) -> None:
    try:
        cluster = current()
    except Error:
        print("No cluster is running.")
        return
    cluster.stop()
    names = names_of(cluster.tasks)
    print(f"Detached from {names}, which keep running." if cluster.is_external else f"Stopped {names}.")


@_subcommand("last", "", "the panes and curves of the latest run again, as after a page's reload", at_most=0)
def _last(_: argparse.Namespace) -> None:
    show_last()


@_subcommand("logs", "[TASKS] [notebook]", "output so far, start-up noise included")
def _logs(given: argparse.Namespace) -> None:
    show_logs(logs(given.text) if given.text else logs())


@_subcommand("config", "[TASK]", "addresses, and the TF_CONFIG of task cells")
def _config(given: argparse.Namespace) -> None:
    print(config_text(current(), current().select(given.text) if given.text else None))


@_subcommand("stack", "[TASKS]", "where each task is right now")
def _stack(given: argparse.Namespace) -> None:
    show_stacks(stack(given.text or "all"))


@_subcommand("kill", "TASKS", "SIGKILL, as if the machine had failed", at_least=1)
def _kill(given: argparse.Namespace) -> None:
    current().kill(given.text)
    killed = names_of(current().select(given.text))
    print(f"Killed {killed}. For a fresh process, run: %tfcluster restart {killed}")


@_subcommand(
    "pause",
    "TASKS",
    "freeze them for a while",
    Option("--for S", "seconds", dest="seconds", type=seconds, default=DEFAULT_PAUSE),
    at_least=1,
)
def _pause(given: argparse.Namespace) -> None:
    current().pause(given.text, given.seconds)
    print(f"Paused {names_of(current().select(given.text))} for {given.seconds:g} s.")


@_subcommand("resume", "[TASKS]", "end a pause")
def _resume(given: argparse.Namespace) -> None:
    tasks = current().select(given.text or "all")
    paused = names_of([task for task in tasks if task.state == "paused"])
    current().resume(tasks)
    print(f"Resumed {paused}." if paused else "No such task is paused.")


@_subcommand("restart", "[TASKS]", "a fresh process with the same name and address")
def _restart(given: argparse.Namespace) -> None:
    tasks = current().select(given.text or "all")
    with progress():
        current().restart(tasks)
    print(f"Restarted {names_of(tasks)}.")


@_subcommand("interrupt", "[TASKS]", "KeyboardInterrupt in the running code")
def _interrupt(given: argparse.Namespace) -> None:
    tasks = current().select(given.text or "all")
    with reporting_interrupt(current(), tasks):
        current().interrupt(tasks)


@magic("%tfcluster", subcommands=[command for command, _ in _subcommands.values()])
def tfcluster(call: Invocation) -> None:
    """Start, inspect, break and stop a TensorFlow cluster.

    SHAPE is the numbers of workers and parameter servers, or job=count for any jobs. TASKS: worker, worker:1,
    worker:0,2, worker:0-3, all, /job:ps/task:0, or several with spaces between.

        %tfcluster start 2 1
        %tfcluster start chief=1 worker=2 ps=1
    """
    word, *words = line.split(_with_json_quoted(call.line), call.namespace) or ["status"]
    if word not in _subcommands:
        meant = f" Did you mean: start {call.line.strip()}?" if word.isdigit() else did_you_mean(word, _subcommands)
        raise Error(f"%tfcluster has no command {word!r}.{meant}", f"Its commands are: {', '.join(_subcommands)}")
    command, handler = _subcommands[word]
    handler(argparse.Namespace(**vars(command.parse(words)), namespace=call.namespace))


def _with_json_quoted(text: str) -> str:
    """The line, with quotes around a TF_CONFIG that is pasted after ``connect``, so that it keeps its own."""
    if not (found := _INLINE_JSON.fullmatch(text)):
        return text
    escaped = found["json"].replace("'", "\\u0027")
    return f"{found['command']}'{escaped}'{found['rest']}"


def _source(text: str, namespace: Mapping[str, Any]) -> Any:
    if text in namespace:
        if namespace[text] is None:
            raise Error(f"`{text}` is None.", _SOURCES)
        return namespace[text]
    name = text.removeprefix("$")
    if name and (not name.isidentifier() or (name == text and Path(text[:255]).is_file())):
        return text
    name = "TF_CONFIG" if name in ("", "env") else name
    if name not in os.environ:
        missing = f"The environment has no {name}." if name != text else f"No file or variable is called {name}."
        raise Error(missing, _SOURCES)
    return os.environ[name]

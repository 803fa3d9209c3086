"""Chooses the subcommand, and turns its ending into an exit status."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from .._errors import Error, require_supported_platform
from .._util.text import did_you_mean
from .._version import __version__
from . import lessons

_MISUSE = 2
_HELP = """\
Usage: tfnb run SHAPE [OPTIONS] SCRIPT [ARGS]
       tfnb lessons [FOLDER]

`run` runs an unchanged distributed TensorFlow program: a process for each task, each with a TF_CONFIG.

  tfnb run 2 1 train.py --steps 100
  tfnb run master=1 worker=2 ps=1 --tf1 old.py --job_name={job} --task_index={index}

SHAPE is the numbers of workers and parameter servers, or job=count for any jobs.
In ARGS, {job}, {index}, {hosts}, {ps_hosts} and {worker_hosts} are filled in for each task.

  --tf1           `import tensorflow` gives TensorFlow 1's API
  --legacy-keras  tf.keras is Keras 2, whose fit works under the strategies
  --env K=V       an environment variable for the tasks; may be repeated
  --timeout S     stop everything after S seconds
  --grace S       how long workers may outlast the chief (10 seconds unless told)
  --logs DIR      keep each task's whole output there

The exit status is that of the first task to fail, or 124 after a timeout.

`lessons` copies the course's notebooks into FOLDER (tfnb-lessons unless told). It overwrites no file."""


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if words in ([], ["help"]) or {"-h", "--help"} & set(words[:2]):
        print(_HELP)
        return 0 if words else _MISUSE
    if words == ["--version"]:
        print(f"tfnb {__version__}")
        return 0
    try:
        require_supported_platform()
        commands = {"run": _run, "lessons": lessons.copy}
        if words[0] not in commands:
            raise Error(f"There is no command {words[0]!r}.{did_you_mean(words[0], commands)}", "See: tfnb --help")
        commands[words[0]](words[1:])
    except Error as error:
        print(f"tfnb: {error}", file=sys.stderr)
        return getattr(error, "exit_status", _MISUSE)
    except KeyboardInterrupt:
        print("tfnb: Interrupted. Every task was stopped.", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    return 0


def _run(words: list[str]) -> None:
    from .._magics.run_line import parse_run
    from .._scripts.run import ScriptRun
    from .._views.console import relayed

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:  # not under nohup
            signal.signal(number, _exit)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    with ScriptRun(parse_run("tfnb run", words)) as run, relayed(run):
        run.execute()


def _exit(number: int, _: object) -> NoReturn:
    sys.exit(128 + number)

"""The ``tfnb`` command."""

import dataclasses
import os
import shlex
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from ._errors import Error, require_supported_platform
from ._lessons import copy_lessons
from ._magics.run_line import RUN, run_arguments
from ._spec.command import Command, Option
from ._util import did_you_mean
from ._version import __version__

_MISUSE = 2
_EXIT_STATUS = "The exit status is that of the first task to fail, or 124 after a timeout."
_RUN = dataclasses.replace(RUN, name="tfnb run", doc=RUN.doc.replace(RUN.name, "tfnb run") + _EXIT_STATUS)
_LESSONS = Command(
    "tfnb lessons",
    "[FOLDER]",
    "Copy the course's notebooks into FOLDER (tfnb-lessons unless told). No file is overwritten.",
    [Option("--student", "leave out the solutions and the outputs")],
    at_most=1,
)
_EXPORT = Command(
    "tfnb export",
    "NOTEBOOK FOLDER",
    "Write the notebook into FOLDER as train.py, with files for Slurm and Kubernetes. No edit is overwritten.",
    [
        Option("--shape SHAPE", "the job's tasks, such as 8 or '8 2', if not the notebook's", nargs="+"),
        Option("--image NAME", "the container's image, in the Kubernetes manifest"),
    ],
    at_least=2,
    at_most=2,
)
_DOCTOR = Command(
    "tfnb doctor",
    "",
    "Check this machine with a real cluster, and say how many students fit. Exits with 1 if tfnb won't work.",
    at_most=0,
)
_PS = Command("tfnb ps", "", "List your running clusters, or everyone's for root, by their kernel's PID.", at_most=0)
_STOP = Command("tfnb stop", "PID", "End that kernel's cluster, and tell its notebook why.", at_most=1)
_COMMANDS = (_LESSONS, _DOCTOR, _RUN, _EXPORT, _PS, _STOP)


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if words in ([], ["help"]) or {"-h", "--help"} & set(words[:2]):
        print(_help(words[0] if words else ""))
        return 0 if words else _MISUSE
    if words == ["--version"]:
        print(f"tfnb {__version__}")
        return 0
    try:
        require_supported_platform()
        commands: dict[str, Callable[[list[str]], int | None]] = {
            _RUN.word: _run,
            _EXPORT.word: _export,
            _LESSONS.word: _copy_lessons,
            _DOCTOR.word: _doctor,
            _PS.word: _ps,
            _STOP.word: _stop,
        }
        if words[0] not in commands:
            raise Error(f"There is no command {words[0]!r}.{did_you_mean(words[0], commands)}", "See: tfnb --help")
        return commands[words[0]](words[1:]) or 0
    except Error as error:
        print(f"tfnb: {error}", file=sys.stderr)
        return getattr(error, "exit_status", _MISUSE)
    except KeyboardInterrupt:
        print(f"tfnb: Interrupted.{' Every task was stopped.' * (words[0] == _RUN.word)}", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE


def _help(word: str) -> str:
    """That of the command with that word, or else of all."""
    chosen = [command for command in _COMMANDS if command.word == word] or _COMMANDS
    overview = f"The commands are: {', '.join(command.name for command in _COMMANDS)}."
    return "\n\n\n".join([overview, *(command.help("Usage: ") for command in chosen)])


def _run(words: list[str]) -> None:
    from ._scripts.run import run_script, shown_with
    from ._views.console import printed

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:  # not under nohup
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    with shown_with(printed):
        run_script(**run_arguments(_RUN, words))


def _export(words: list[str]) -> None:
    from ._export.api import export

    given = _EXPORT.parse(words)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    print(export(*given.words, shape=given.shape and " ".join(given.shape), image=given.image))


def _doctor(words: list[str]) -> int:
    from ._admin.doctor import examine

    _DOCTOR.parse(words)
    works = examine(lambda check: print(check, flush=True))
    print("\ntfnb works here." if works else "\ntfnb won't work here until the failures above are mended.")
    return 0 if works else 1


def _ps(words: list[str]) -> None:
    from ._admin import clusters

    _PS.parse(words)
    print(clusters.table())


def _stop(words: list[str]) -> None:
    from ._admin import clusters

    print(clusters.stop(clusters.owner_with(_STOP.parse(words).text)))


def _copy_lessons(words: list[str]) -> None:
    given = _LESSONS.parse(words)
    folder = Path(given.text or "tfnb-lessons").expanduser()
    for line in copy_lessons(folder, for_students=given.student):
        print(line)
    print(f"Open them with: jupyter lab {shlex.quote(str(folder))}")

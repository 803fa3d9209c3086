"""The words after ``%tfrun`` or ``tfnb run``."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .._errors import Error
from .._scripts.script import DEFAULT_GRACE, Script
from . import line as lines

_TAKE_A_VALUE = ("--env", "--timeout", "--grace", "--logs", "--gpus")
# Wider than a valid shape, so that a mistake in one is not taken for the script's name.
_PART_OF_SHAPE = re.compile(r"[-+]?[0-9][0-9.,]*|[^\s/.]*=[^/]*(?<!\.py)")


def parse_run(command: str, words: Sequence[str]) -> Script:
    """Whatever follows the script's name is the script's own, even if tfnb has an option like it."""
    flags = "[--tf1] [--legacy-keras] [--env K=V] [--gpus N] [--timeout S] [--grace S] [--logs DIR]"
    parser = lines.Parser(f"{command} SHAPE {flags} SCRIPT [ARGS]")
    parser.add_argument("--tf1", action="store_true")
    parser.add_argument("--legacy-keras", action="store_true")
    parser.add_argument("--env", type=lines.assignment, action="append", default=[])
    parser.add_argument("--timeout", type=lines.seconds)
    parser.add_argument("--grace", type=lines.seconds, default=DEFAULT_GRACE)
    parser.add_argument("--logs")
    parser.add_argument("--gpus", type=lines.whole_number)
    ours, theirs = _split(words)
    options = vars(parser.parse(ours))
    example = f"As in: {command} 2 1 train.py, for two workers and a parameter server"
    if not theirs:
        raise Error("The script is missing.", example)
    if not options.pop("words"):
        raise Error(f"The cluster's shape is missing before {theirs[0]}.", example)
    if re.fullmatch(r"python[0-9.]*", theirs[0]):
        raise Error(f"{command} starts Python by itself.", f"Leave out the word {theirs[0]}.")
    options["env"] = dict(options["env"])
    return Script.checked(options.pop("text"), theirs[0], theirs[1:], **options)


def _split(words: Sequence[str]) -> tuple[list[str], list[str]]:
    at = 0
    while at < len(words) and words[at] != "--":
        if not words[at].startswith("-") and not _PART_OF_SHAPE.fullmatch(words[at]):
            return list(words[:at]), list(words[at:])
        at += 2 if words[at] in _TAKE_A_VALUE else 1
    return list(words[:at]), list(words[at + 1 :])

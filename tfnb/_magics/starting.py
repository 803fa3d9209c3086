"""The lines of ``%tfcluster start`` and ``%tfcluster connect``, as arguments of the Python calls."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._errors import Error
from . import line as lines

_SLURM_OPTIONS = ("nodes", "partition", "time", "account")
_INLINE_JSON = re.compile(r"(?P<command>\s*connect\s+)(?P<json>\{\s*\".*\})(?P<rest>[^{}]*)", re.DOTALL)
_SOURCES = "Give a file, a variable of the notebook, or one of the environment, as in: %tfcluster connect config.json"


def start_arguments(words: list[str]) -> dict[str, Any]:
    parser = lines.Parser(
        "%tfcluster start SHAPE [--replace] [--cpus N] [--threads N] [--gpus [N]] [--env K=V] [--legacy-keras]\n"
        "  [--hosts A,B | --launcher slurm [--nodes N] [--partition P] [--time T] [--account A] [--slurm K=V]] "
        "[--python PATH]"
    )
    parser.add_argument("--replace", action="store_true")
    parser.add_argument("--legacy-keras", action="store_true")
    parser.add_argument("--cpus", type=lines.whole_number, default=1)
    parser.add_argument("--threads", type=lines.whole_number)
    parser.add_argument("--gpus", type=_gpu_count, nargs="?", const=1)
    parser.add_argument("--env", type=lines.assignment, action="append", default=[])
    parser.add_argument("--hosts", action="append")
    parser.add_argument("--slurm", action="append", default=[])
    for name in ("launcher", "python", *_SLURM_OPTIONS):
        parser.add_argument(f"--{name}")
    given = vars(parser.parse(words))
    slurm = dict(option.partition("=")[::2] for option in given["slurm"])
    slurm |= {name: given[name] for name in _SLURM_OPTIONS if given[name] is not None}
    plain = ("replace", "legacy_keras", "cpus", "threads", "gpus", "hosts", "launcher", "python")
    return {name: given[name] for name in plain} | {"workers": given["text"], "env": dict(given["env"]), "slurm": slurm}


def _gpu_count(text: str) -> int:
    if "," in text:
        raise argparse.ArgumentTypeError(f"give a count; to choose GPUs, add --env CUDA_VISIBLE_DEVICES={text}")
    return lines.whole_number(text)


def with_json_quoted(line: str) -> str:
    """A TF_CONFIG may be pasted after ``connect``, and its quotes are its own."""
    if not (found := _INLINE_JSON.fullmatch(line)):
        return line
    text = found["json"].replace("'", "\\u0027")
    return f"{found['command']}'{text}'{found['rest']}"


def connect_arguments(words: list[str], namespace: Mapping[str, Any]) -> dict[str, Any]:
    parser = lines.Parser("%tfcluster connect [FILE | VARIABLE | $VARIABLE] [--only TASKS] [--replace]")
    parser.add_argument("--replace", action="store_true")
    parser.add_argument("--only", nargs="+")
    given = parser.parse(words)
    only = given.only and " ".join(given.only)
    return {"source": _source(given.text, namespace), "only": only, "replace": given.replace}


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

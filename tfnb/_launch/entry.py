"""The first steps of a launched process, forked or spawned."""

from __future__ import annotations

import importlib
import json
import os
import sys
import tempfile

from .._stacks.channel import StackChannel
from . import allocator
from .process import Program


class OrderlyExit(SystemExit):
    """Ends a forked process as Python ends any other: threads are joined, and atexit and destructors run."""


def main() -> None:
    run(Program(**json.load(sys.stdin)))


def run(program: Program) -> None:
    nothing = os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)
    os.environ.clear()
    os.environ.update(program.environment)
    tempfile.tempdir = None  # it was cached before TMPDIR changed
    os.chdir(program.cwd)
    allocator.tune_program(program.module)
    if program.task:
        StackChannel(program.scratch, os.getpid()).open()
    importlib.import_module(program.module).run(program.settings)

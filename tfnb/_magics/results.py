"""What the measuring magics share: ``-o NAME``, and showing the kept result again."""

from __future__ import annotations

import argparse
import keyword
from collections.abc import Callable
from typing import Any


def add_result_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", dest="result", type=_python_name)


def _python_name(text: str) -> str:
    if not text.isidentifier() or keyword.iskeyword(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a Python name")
    return text


def display_with(shell: Any, kind: type, show: Callable[[Any], None]) -> None:
    """Results are plain data that know nothing of views, so IPython is told how to show them."""
    shell.display_formatter.ipython_display_formatter.for_type(kind, show)

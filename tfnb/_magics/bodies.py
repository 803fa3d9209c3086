"""Running the body of a cell magic in the notebook, under the line numbers that the user sees."""

from __future__ import annotations

import sys
import traceback
from typing import Any

from .._util import cells
from .base import cell_number


def first_line() -> int:
    """The line on which the running magic stands: not the first, if it is inside another's body."""
    stack = traceback.walk_stack(sys._getframe())
    return next((line for frame, line in stack if frame.f_code.co_name == "<module>"), 1)


def run_body(shell: Any, magic: str, body: str) -> Any:
    __tracebackhide__ = True
    padded = "\n" * (first_line() - 1) + body
    return cells.execute(shell, padded, magic, lambda source: shell.compile.cache(source, cell_number(shell)))

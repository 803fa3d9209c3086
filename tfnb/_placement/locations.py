"""Finds the line of the user's code that a stack comes from."""

import ast
import contextlib
import functools
import linecache
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from types import FrameType

from .._util import cells
from .._util.frames import innermost_frames, is_users
from .entries import DefinitionLine, SourceLocation

StackEntry = tuple[str, int, str]  # file, line and function


@functools.lru_cache(maxsize=4096)
def _is_user_source(file: str) -> bool:
    """Whether the file is the user's, and has source to point at."""
    return is_users(file) and "__autograph_generated_file" not in file and bool(linecache.getlines(file))


def is_in_keras(frames: Sequence[StackEntry]) -> bool:
    """Whether Keras, not the user's own line, asked for the op. Stacks have their outermost frame first."""
    for file, _, _ in reversed(frames):
        if _is_user_source(file):
            return False
        if "keras/" in file:
            return True
    return False


class SourceLocator:
    """The map from stacks to lines of the traced cell, and to the user's lines that those led to.

    The traced cell is the body that a magic runs inside the frame `entry`, or else the ``with`` block in that frame.
    """

    def __init__(self, entry: FrameType) -> None:
        self._entry = entry
        self._file, self._first_line = entry.f_code.co_filename, entry.f_lineno
        # A magic inside a magic compiles its body under another name, with the same line numbers.
        self._files = {self._file}
        self._locations: dict[tuple[int | None, StackEntry | None], SourceLocation] = {}
        self._defined_again: dict[StackEntry, bool] = {}
        self._blocks_thread, self._thread = threading.get_ident(), threading.local()

    @contextlib.contextmanager
    def continuing(self, stack: Sequence[StackEntry]) -> Iterator[None]:
        """Has this thread's stacks begin with that of the thread that gave it the work."""
        self._thread.outer = stack
        try:
            yield
        finally:
            del self._thread.outer

    @property
    def is_in_scheduled_call(self) -> bool:
        return hasattr(self._thread, "outer")

    def stack(self) -> list[StackEntry]:
        """The running frames, from the traced block inwards."""
        own = self._up_to_the_block(sys._getframe(1))
        if self.is_in_scheduled_call:
            return [*self._thread.outer, *own]
        if threading.get_ident() != self._blocks_thread:  # a strategy's, for which the block waits
            return [*self._up_to_the_block(innermost_frames().get(self._blocks_thread)), *own]
        return own

    def _up_to_the_block(self, frame: FrameType | None) -> list[StackEntry]:
        frames = []
        while frame:
            frames.append(self.describe(frame, frame.f_lineno))
            frame = None if frame is self._entry else frame.f_back
        return frames[::-1]

    def describe(self, frame: FrameType, line: int) -> StackEntry:
        code = frame.f_code
        if code.co_name == "<module>" and frame.f_back and frame.f_back.f_code is cells.execute.__code__:
            self._files.add(code.co_filename)
        return code.co_filename, line, code.co_name

    def locate(self, frames: Sequence[StackEntry]) -> SourceLocation:
        line, elsewhere = None, None
        for frame in reversed(frames):
            if _is_user_source(frame[0]) and (frame[0] in self._files or self._is_defined_again(frame)):
                line = frame[1]
                break
            if elsewhere is None and _is_user_source(frame[0]):
                elsewhere = frame
        if (line, elsewhere) not in self._locations:
            definition = elsewhere and DefinitionLine(*elsewhere, linecache.getline(*elsewhere[:2]).strip())
            self._locations[line, elsewhere] = SourceLocation(line, definition)
        return self._locations[line, elsewhere]

    def _is_defined_again(self, frame: StackEntry) -> bool:
        """Whether the traced cell has the same line in a function of the same name, as when a cell is run again.

        AutoGraph takes equal code for the same function, and reports the lines of the first that it has converted.
        """
        if frame not in self._defined_again:
            file, line, function = frame
            definition = re.compile(rf"\s*def {re.escape(function)}\(")
            self._defined_again[frame] = any(
                linecache.getline(own, line) == linecache.getline(file, line)
                and any(map(definition.match, linecache.getlines(own)[:line]))
                for own in list(self._files)
            )
        return self._defined_again[frame]

    def mentions(self, pattern: str) -> bool:
        return any(
            re.search(pattern, "".join(linecache.getlines(file))) for file in self._files if _is_user_source(file)
        )

    def source(self, also: Iterable[int | None]) -> dict[int, str]:
        """The ``with`` block's lines and those in `also`, by number. Empty for a magic, which knows its own cell."""
        if not _is_user_source(self._file):
            return {}
        lines = linecache.getlines(self._file)
        numbers = {*self._block(lines), *filter(None, also)}
        return {number: lines[number - 1].rstrip() for number in sorted(numbers) if number <= len(lines)}

    def _block(self, lines: list[str]) -> range:
        try:
            statements = [node for node in ast.walk(ast.parse("".join(lines))) if isinstance(node, ast.With)]
        except SyntaxError:  # the file has changed since it was loaded
            statements = []
        spans = (range(node.lineno, (node.end_lineno or node.lineno) + 1) for node in statements)
        return min((span for span in spans if self._first_line in span), key=len, default=range(0))

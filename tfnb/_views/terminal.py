"""A small terminal emulator for colours and progress bars, in bounded memory."""

from __future__ import annotations

import html
import itertools
import re
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

MAX_COLUMNS = 2000

_TOKEN = re.compile(
    r"(?P<text>[^\x00-\x08\x0a-\x1f\x7f]+)"
    r"|\x1b\[(?P<arguments>[0-?]*)[ -/]*(?P<command>[@-~])"
    r"|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[ -/]*[0-~]"
    r"|(?P<control>[\x00-\x1f\x7f])"
)
_UNFINISHED_ESCAPE = re.compile(r"\x1b(?:\[[0-?]{0,64}[ -/]{0,4}|\][^\x07\x1b\n]{0,512}\x1b?|[ -/]{0,4})\Z")

# Mid-tones: a terminal's own black and white would vanish in one theme or the other.
_BASIC = ("#7d7d7d", "#e0464b", "#1f9d55", "#b8860b", "#3b82e6", "#b85cd6", "#12969e", "#8c8c8c")
_CUBE = (0, 95, 135, 175, 215, 255)
_FLAGS = {1: "bold", 2: "faint", 3: "italic", 4: "underline"}
_FLAGS_OFF = {22: ("bold", "faint"), 23: ("italic",), 24: ("underline",)}


class Style(NamedTuple):
    """An ANSI text style, shown as CSS that reads on light and dark backgrounds."""

    colour: str | None = None
    background: str | None = None
    bold: bool = False
    faint: bool = False
    italic: bool = False
    underline: bool = False

    def after(self, codes: list[int]) -> Style:
        """This style after a Select Graphic Rendition sequence."""
        fields, rest = self._asdict(), list(codes)
        while rest:
            code = rest.pop(0)
            layer = "background" if code // 10 in (4, 10) else "colour"
            if code == 0:
                fields = PLAIN._asdict()
            elif code in _FLAGS:
                fields[_FLAGS[code]] = True
            elif code in _FLAGS_OFF:
                fields |= dict.fromkeys(_FLAGS_OFF[code], False)
            elif code in (38, 48):
                fields[layer] = _take_extended_colour(rest)
            elif code // 10 in (3, 4, 9, 10):
                fields[layer] = _BASIC[code % 10] if code % 10 < 8 else None
        return Style(**fields)

    def css(self) -> str:
        rules = [
            self.colour and f"color:{self.colour}",
            self.background and f"background-color:{self.background}55",
            self.bold and "font-weight:bold",
            self.faint and "opacity:.7",
            self.italic and "font-style:italic",
            self.underline and "text-decoration:underline",
        ]
        return ";".join(rule for rule in rules if isinstance(rule, str))


PLAIN = Style()


def _take_extended_colour(codes: list[int]) -> str | None:
    length = {5: 2, 2: 4}.get(codes[0], 1) if codes else 1
    taken, codes[:] = [min(code, 255) for code in codes[:length]], codes[length:]
    match taken:
        case [5, index] if index < 16:
            return _BASIC[index % 8]
        case [5, index] if index < 232:
            channels = [_CUBE[(index - 16) // step % 6] for step in (36, 6, 1)]
        case [5, index]:
            channels = [8 + 10 * (index - 232)] * 3
        case [2, red, green, blue]:
            channels = [red, green, blue]
        case _:
            return None
    return "#" + bytes(channels).hex()


@dataclass
class Line:
    """One line of a terminal, with a style for each character."""

    characters: str = ""
    styles: list[Style] = field(default_factory=list)
    overflow: int = 0  # characters that did not fit

    def write(self, column: int, text: str, style: Style) -> None:
        fitting = text[: max(0, MAX_COLUMNS - column)]
        self.overflow = max(self.overflow, column + len(text) - MAX_COLUMNS)
        if fitting:
            end = column + len(fitting)
            self.styles += [PLAIN] * (column - len(self.styles))
            self.characters = self.characters[:column].ljust(column) + fitting + self.characters[end:]
            self.styles[column:end] = [style] * len(fitting)

    def erase_from(self, column: int) -> None:
        self.characters, self.styles, self.overflow = self.characters[:column], self.styles[:column], 0

    @property
    def _ellipsis(self) -> str:
        return f"… ({self.overflow:,} more characters)" if self.overflow else ""

    def text(self) -> str:
        return self.characters.rstrip() + self._ellipsis

    def html(self) -> str:
        spans, at = [], 0
        for style, run in itertools.groupby(self.styles):
            end = at + len(list(run))
            text = html.escape(self.characters[at:end], quote=False)
            spans.append(text if style == PLAIN else f'<span style="{style.css()}">{text}</span>')
            at = end
        return "".join(spans) + self._ellipsis


class Terminal:
    """A terminal emulator that keeps the last `height` lines of what it is fed."""

    def __init__(self, height: int) -> None:
        self.height = height
        self.scrolled = 0  # lines that have left the top
        self._lines: deque[Line] = deque([Line()])
        self._row = self._column = 0
        self._style = PLAIN
        self._unfinished_escape = ""

    @property
    def lines(self) -> list[Line]:
        lines = list(self._lines)
        return lines if lines[-1].characters else lines[:-1]

    @property
    def finished_lines(self) -> list[Line]:
        return list(self._lines)[: self._row]

    def skip(self, line_breaks: int) -> None:
        """Scrolls as if text with that many line breaks had been fed, without reading it."""
        if line_breaks:
            self.scrolled += self._row + line_breaks
            self._lines, self._row = deque([Line()]), 0
        self._column, self._unfinished_escape = 0, ""

    def feed(self, text: str) -> None:
        text = self._unfinished_escape + text
        if (excess := text.count("\n") - self.height) > 0:
            text = text.split("\n", excess)[-1]
            self.skip(excess)
        unfinished = _UNFINISHED_ESCAPE.search(text, max(0, len(text) - 600))
        text, self._unfinished_escape = (text[: unfinished.start()], unfinished[0]) if unfinished else (text, "")
        for token in _TOKEN.finditer(text):
            if token["text"]:
                self._write(token["text"])
            elif token["command"]:
                self._command(token["command"], token["arguments"])
            elif token["control"]:
                self._control(token["control"])

    def _write(self, text: str) -> None:
        if "\t" in text:
            indent = self._column % 8
            text = (" " * indent + text).expandtabs()[indent:]
        self._lines[self._row].write(self._column, text, self._style)
        self._column += len(text)

    def _control(self, character: str) -> None:
        if character == "\b":
            self._column = max(0, self._column - 1)
        elif character == "\r":
            self._column = 0
        elif character == "\n":
            self._row, self._column = self._row + 1, 0
            if self._row == len(self._lines):
                self._lines.append(Line())
            if len(self._lines) > self.height + 1:
                self._lines.popleft()
                self._row, self.scrolled = self._row - 1, self.scrolled + 1

    def _command(self, command: str, arguments: str) -> None:
        if not re.fullmatch(r"[0-9;]{0,64}", arguments):
            return
        numbers = [int(number or 0) for number in arguments.split(";")]
        steps = min(max(1, numbers[0]), MAX_COLUMNS)
        if command == "m":
            self._style = self._style.after(numbers)
        elif command == "K" and numbers[0] != 1:
            self._lines[self._row].erase_from(self._column if numbers[0] == 0 else 0)
        elif command in "AFBE":
            row = self._row + (-steps if command in "AF" else steps)
            self._row = min(max(0, row), len(self._lines) - 1)
            self._column = 0 if command in "FE" else self._column
        elif command in "CDG":
            self._column = {"C": self._column + steps, "D": max(0, self._column - steps), "G": steps - 1}[command]

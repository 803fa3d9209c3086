"""ANSI text styles, as CSS that reads on light and dark backgrounds."""

from __future__ import annotations

from typing import NamedTuple

# Mid-tones: a terminal's own black and white would vanish in one theme or the other.
_BASIC = ("#7d7d7d", "#e0464b", "#1f9d55", "#b8860b", "#3b82e6", "#b85cd6", "#12969e", "#8c8c8c")
_CUBE = (0, 95, 135, 175, 215, 255)
_FLAGS = {1: "bold", 2: "faint", 3: "italic", 4: "underline"}
_FLAGS_OFF = {22: ("bold", "faint"), 23: ("italic",), 24: ("underline",)}


class Style(NamedTuple):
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

"""A link's rate and delay: as users write them, and as views show them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from .._errors import Error
from .._util import duration_text
from .counts import is_number

_NUMBER = r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?) ?"
# "mb/s" and "MB" are left out, since people mean both bits and bytes by them.
_RATE = re.compile(
    _NUMBER + r"(?P<prefix>(?i:[kmgt]?))(?:(?P<bytes>B/s|Bps)|(?i:bits?(?:/s)?)|bps|(?<![mgt])b/s)", re.ASCII
)
_DELAY = re.compile(_NUMBER + r"(?P<unit>s|ms|us|[µμ]s)")
_PREFIXES = {"T": 1e12, "G": 1e9, "M": 1e6, "k": 1e3, "": 1.0}
_LOWEST_RATE, _HIGHEST_RATE, _LONGEST_DELAY = 1e3, 1e13, 3600
_RATE_FIX = "Write a rate as in: 100Mbit, 1Gbit or 125MB/s"
_DELAY_FIX = "Write a delay as in: 0.5ms, 200us or 1s"


@dataclass(frozen=True)
class LinkSettings:
    """A task's link: its rate in bits a second, and its delay in seconds. 0 stands for no limit, and no delay."""

    rate: float = 0.0
    delay: float = 0.0

    @classmethod
    def checked(cls, bandwidth: Any, latency: Any) -> Self:
        return cls(0.0 if bandwidth is None else _rate(bandwidth), 0.0 if latency is None else _delay(latency))

    @classmethod
    def parse(cls, text: Any) -> Self:
        """From ``RATE[,DELAY]``, or a delay alone."""
        if not isinstance(text, str):
            raise Error(f"The network is {text!r}.", 'Give a rate and a delay as text, as in: "1Gbit,0.5ms"')
        return cls.checked(*rate_and_delay([text]))

    def __bool__(self) -> bool:
        return bool(self.rate or self.delay)

    def __str__(self) -> str:
        parts = [self.rate and rate_text(self.rate), self.delay and f"a delay of {duration_text(self.delay)}"]
        return " and ".join(part for part in parts if part) or "full speed"


def rate_and_delay(words: Iterable[str]) -> tuple[str | None, str | None]:
    """Sorts words into a rate and a delay, of which one may be missing. A comma may stand between them."""
    found: dict[str, str] = {}
    for word in filter(None, map(str.strip, ",".join(words).split(","))):
        kind = "delay" if _DELAY.fullmatch(word) else "rate"
        if kind == "rate" and not _RATE.fullmatch(word):
            raise Error(f"{word!r} is neither a rate nor a delay.", f"{_RATE_FIX}. {_DELAY_FIX}")
        if kind in found:
            raise Error(f"There are two {kind}s, {found[kind]} and {word}.", "Give one of each, as in: 1Gbit,0.5ms")
        found[kind] = word
    if not found:
        raise Error("No rate or delay was given.", f"{_RATE_FIX}. {_DELAY_FIX}")
    return found.get("rate"), found.get("delay")


def rate_text(bits: float) -> str:
    prefix = next((prefix for prefix, scale in _PREFIXES.items() if bits >= 0.9995 * scale), "")
    return f"{bits / _PREFIXES[prefix]:.3g} {prefix}bit/s"


def _rate(value: Any) -> float:
    if isinstance(value, str) and (match := _RATE.fullmatch(value.strip())):
        scale = _PREFIXES[match["prefix"].upper().replace("K", "k")]
        bits = float(match["number"]) * scale * (8 if match["bytes"] else 1)
    elif is_number(value):
        bits = float(value)
    else:
        raise Error(f"{value!r} is not a rate.", _RATE_FIX)
    if not _LOWEST_RATE <= bits <= _HIGHEST_RATE:
        raise Error(f"The rate {value!r} is not between 1kbit and 10Tbit.", f"{_RATE_FIX}. For no traffic, use a cut.")
    return bits


def _delay(value: Any) -> float:
    if isinstance(value, str) and (match := _DELAY.fullmatch(value.strip())):
        seconds = float(match["number"]) / {"s": 1, "ms": 1e3}.get(match["unit"], 1e6)
    elif is_number(value):
        seconds = float(value)
    else:
        raise Error(f"{value!r} is not a delay.", _DELAY_FIX)
    if not 0 <= seconds <= _LONGEST_DELAY:
        raise Error(f"The delay {value!r} is not between 0 and {_LONGEST_DELAY} s.", _DELAY_FIX)
    return seconds

"""Numbers that users give, and lists of numbers of tasks, such as ``1,2,4`` or ``1-64``."""

import numbers
import re

from .._errors import Error

MOST_COUNT = 10_000

_PART = re.compile(r"([0-9]{1,9})(?:\s*-\s*([0-9]{1,9}))?")
_FIX = "Write numbers as in: 16, or 1,2,4, or 1-64"


def is_number(value: object) -> bool:
    """Whether it is a real number, NumPy's included, and not a bool."""
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def is_whole_number(value: object) -> bool:
    return is_number(value) and isinstance(value, numbers.Integral)


def parse_counts(text: str) -> list[int]:
    counts: list[int] = []
    for part in text.strip().removesuffix(",").split(","):
        if not (match := _PART.fullmatch(part.strip())):
            raise Error(f"{text!r} is not a list of numbers.", _FIX)
        first, last = int(match[1]), int(match[2] or match[1])
        if last < first:
            raise Error(f"The range {part.strip()} is empty.", _FIX)
        if last > MOST_COUNT:
            raise Error(f"{last:,} tasks are too many.", f"Give at most {MOST_COUNT:,}.")
        counts += range(first, last + 1)
    return counts

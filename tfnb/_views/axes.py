"""The limits and the ticks of a curve's axis, for any finite numbers."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .markup import round_step

_PLAIN = range(-3, 5)  # the powers of ten that are written out
_SUFFIXES = {3: "k", 6: "M", 9: "G"}
_MARGIN = 0.05
_FINEST = 1e-9  # values that differ by less, relatively, are drawn as equal


@dataclass(frozen=True)
class Axis:
    """An axis in units of a power of ten, since matplotlib overflows near the largest and the smallest floats."""

    power: int
    low: float
    high: float
    ticks: dict[float, str]  # with their labels

    def scaled(self, values: Any) -> Any:
        return _in_units(values, self.power)


def _in_units(values: Any, power: int) -> Any:
    return values / 10.0 ** (power // 2) / 10.0 ** (power - power // 2)  # at once, the unit could itself overflow


def axis_for(values: Any, most_ticks: int, counts: bool = False) -> Axis:
    """The axis that holds the finite `values`. One that `counts`, as of steps, has labels such as 20k."""
    finite = values[np.isfinite(values)]
    if not len(finite):
        return Axis(0, 0, 1, {})
    largest = float(np.abs(finite).max())
    power = math.floor(math.log10(largest)) if largest else 0
    if counts and 4 <= power < 12:
        power, suffix = power // 3 * 3, _SUFFIXES[power // 3 * 3]
    else:
        power, suffix = (0, "") if power in _PLAIN else (power, f"e{power}")
    low, high = (float(_in_units(value, power)) for value in (finite.min(), finite.max()))
    least_step = 10.0**-power if counts and power >= 0 and (finite == finite.round()).all() else 0
    is_flat = high - low <= _FINEST * max(abs(low), abs(high))
    margin = (abs(high) * 2 * _MARGIN or 0.5) if is_flat else (high - low) * _MARGIN
    low, high = low - margin, high + margin
    step = round_step(max((high - low) / most_ticks, least_step))
    decimals = max(0, -math.floor(math.log10(step) + _FINEST))
    marks = [count * step for count in range(math.ceil(low / step), math.floor(high / step) + 1)]
    labels = [f"{mark:,.{decimals}f}{suffix}".replace("-", "\N{MINUS SIGN}") if mark else "0" for mark in marks]
    return Axis(power, low, high, dict(zip(marks, labels, strict=True)))

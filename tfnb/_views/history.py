"""The dashboard's short histories of CPU and memory."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable

from .._launch.process import Usage
from .._util.text import size_text
from .markup import colour_of

_SAMPLES = 40  # one a second, and one a pixel
_HEIGHT = 14
# The top of the scale is never below these, so that an idle task's noise stays flat.
_LEAST_CPU_PERCENT = 100
_LEAST_MEMORY = 250_000_000


class History:
    def __init__(self, task: str) -> None:
        self._colour = colour_of(task)
        self._samples: deque[Usage | None] = deque(maxlen=_SAMPLES)

    def add(self, usage: Usage | None) -> None:
        self._samples.append(usage)

    def cells(self, now: Usage | None) -> list[str]:
        samples = list(self._samples)
        cpu = self._sparkline("CPU", (usage.cpu_percent if usage else 0 for usage in samples), _LEAST_CPU_PERCENT)
        memory = self._sparkline("Memory", (usage.memory_bytes if usage else 0 for usage in samples), _LEAST_MEMORY)
        figures = (f"{now.cpu_percent:.0f}%", size_text(now.memory_bytes)) if now else ("", "")
        return [
            f'<td class="tfnb-figure">{line}<span>{figure}</span></td>'
            for line, figure in zip((cpu, memory), figures, strict=True)
        ]

    def _sparkline(self, what: str, samples: Iterable[float], least_top: float) -> str:
        values = list(samples)
        top, first = max([least_top, *values]), _SAMPLES - len(values)
        bars = "".join(f"V{_HEIGHT - 1 - round(value / top * (_HEIGHT - 1))}h1" for value in values)
        return (
            f'<svg width="{_SAMPLES}" height="{_HEIGHT}" role="img" aria-label="{what}, the last {_SAMPLES} seconds">'
            f'<path fill="{self._colour}" d="M{first} {_HEIGHT}{bars}V{_HEIGHT}z"/></svg>'
        )

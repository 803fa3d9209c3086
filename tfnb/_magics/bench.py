"""``%tfbench``."""

from __future__ import annotations

import argparse
from typing import Any

from IPython.core.magic import line_magic, magics_class, needs_local_scope, no_var_expand

from .._bench import measure
from .._bench.rates import Rates
from .._views.rates import bench_progress, show_rates
from . import line as lines
from .base import TfnbMagics
from .results import add_result_option, display_with


@magics_class
class BenchMagics(TfnbMagics):
    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        display_with(shell, Rates, show_rates)

    @no_var_expand
    @needs_local_scope
    @line_magic
    def tfbench(self, line: str, local_ns: dict[str, Any] | None = None) -> None:
        """Measure how fast a vector is added to a variable: on one task, and from one task to another.

        ::

            %tfbench [SOURCE [DESTINATION]] [--sizes MB,MB,...] [--rounds N] [-o NAME]
            %tfbench worker:0 ps:0 --sizes 1,10,100

        By default the vector is on the first task, and the variable on the first ps, or else on the next task.
        The rates are in MB/s, beside those of a bare socket between the same two tasks.
        """
        parser = lines.Parser("%tfbench [SOURCE [DESTINATION]] [--sizes MB,MB,...] [--rounds N] [-o NAME]")
        add_result_option(parser)
        parser.add_argument("--sizes", type=_megabytes, nargs="+")
        parser.add_argument("--rounds", type=lines.whole_number, default=measure.DEFAULT_ROUNDS)
        given = parser.parse(self._words(line, local_ns), at_most=2)
        sizes = [size for word in given.sizes for size in word] if given.sizes else measure.DEFAULT_SIZES
        source, destination = [*given.words, None, None][:2]
        with bench_progress() as report:
            result = measure.measure(source, destination, sizes, given.rounds, report)
        if given.result:
            self.shell.user_ns[given.result] = result
        show_rates(result)


def _megabytes(text: str) -> list[float]:
    try:
        return [float(part.upper().removesuffix("MB")) for part in text.split(",") if part]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size in MB, such as 0.5 or 1,10,100") from None

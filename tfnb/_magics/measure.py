"""``%%tfprofile``, ``%tfforecast`` and ``%tfbench``."""

import argparse
from typing import Any

from .._bench.measure import DEFAULT_ROUNDS, DEFAULT_SIZES, bench
from .._errors import Error
from .._forecast.api import forecast
from .._profile.record import DEFAULT_LIMIT, profile
from .._spec.command import Completes, Option, is_python_name, seconds, whole_number
from .._spec.network import rate_and_delay
from .._util import did_you_mean
from .._views.cell_outputs import show
from .._views.forecast import forecast_view
from .._views.live import progress
from .._views.profile import show_profile
from .._views.rates import show_rates
from .base import Invocation, magic


def _python_name(text: str) -> str:
    if not is_python_name(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a Python name")
    return text


_OUTPUT = Option("-o NAME", "keep the result under that name", "--output", type=_python_name)


@magic(
    "%%tfprofile [TASKS]",
    _OUTPUT,
    Option("--limit S", "the most seconds to record", type=seconds, default=DEFAULT_LIMIT),
    completes=Completes.TASKS,
)
def tfprofile(call: Invocation) -> Any:
    """Run this cell, and show one timeline of the notebook and the tasks: compute, transfers and waiting.

    To profile a task cell, put this line above its %%tftask line. NAME.save("trace.json") exports a kept profile
    for Perfetto.

        %%tfprofile
        for _ in range(50):
            coordinator.schedule(step)
        coordinator.join()
    """
    __tracebackhide__ = True
    given, result = call.parse(), None
    try:
        with profile(given.text or None, limit=given.limit) as result:
            return call.run_body()
    finally:
        if result and result.tasks:
            call.keep(given.output, result)
            show_profile(result)


@magic(
    "%tfforecast PROFILE",
    Option("--workers COUNTS", "such as 16, 1,2,4 or 1-64; by default up to 64"),
    Option("--ps COUNTS", "the numbers of parameter servers to compare with all-reduce; by default 1,2,4"),
    Option("--network RATE[,DELAY]", "each task's link, such as 10Gbit,0.1ms; by default that of the profile"),
    _OUTPUT,
    at_least=1,
    at_most=1,
    completes=Completes.NOTEBOOK_NAMES,
)
def tfforecast(call: Invocation) -> None:
    """Estimate how fast profiled training runs on other clusters, whose tasks each have a machine of their own.

    PROFILE is the name of a %%tfprofile of some steps of training, under either strategy.

        %tfforecast profile --workers 1-64 --ps 1,2,4 --network 10Gbit,0.1ms
    """
    __tracebackhide__ = True
    given = call.parse()
    if given.text not in call.namespace:
        raise Error(
            f"The notebook has no name {given.text!r}.{did_you_mean(given.text, call.namespace)}",
            "Keep a profile of some steps of training under a name: %%tfprofile -o profile",
        )
    rate, delay = (None, None) if given.network is None else rate_and_delay([given.network])
    result = forecast(call.namespace[given.text], workers=given.workers, ps=given.ps, bandwidth=rate, latency=delay)
    call.keep(given.output, result)
    show(*forecast_view(result))


def _megabytes(text: str) -> list[float]:
    try:
        return [float(part.upper().removesuffix("MB")) for part in text.split(",") if part]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size in MB, such as 0.5 or 1,10,100") from None


@magic(
    "%tfbench [SOURCE [DESTINATION]]",
    Option("--sizes MB,MB,...", "the vector's sizes", type=_megabytes, nargs="+"),
    Option("--rounds N", "the fewest timings of each", type=whole_number, default=DEFAULT_ROUNDS),
    _OUTPUT,
    at_most=2,
    completes=Completes.TASKS,
)
def tfbench(call: Invocation) -> None:
    """Measure how fast a vector is added to a variable: on one task, and from one task to another.

    By default the vector is on the first worker, and the variable on the first ps, or else on the next task. The
    rates are in MB/s, beside those of a bare socket between the same two tasks.

        %tfbench worker:0 ps:0 --sizes 1,10,100
    """
    given = call.parse()
    sizes = [size for word in given.sizes for size in word] if given.sizes else DEFAULT_SIZES
    with progress(in_terminal=False):
        rates = bench(*given.words, sizes=sizes, rounds=given.rounds)
    call.keep(given.output, rates)
    show_rates(rates)

"""Forecasts from profiles on a small cluster, beside real runs of the same training under ``%tfnet``.

python -m benchmarks.forecast
"""

import contextlib
import statistics
from typing import NamedTuple

from .common import figure, goal_text, print_table
from .processes import Process


class Setting(NamedTuple):
    """A cluster to forecast. With no servers, it trains with all-reduce."""

    model: str
    workers: int
    servers: int
    bandwidth: str
    latency: str
    is_from_the_other_strategy: bool = False


# Each is slow enough to leave the two cores time, since a forecast gives every task a machine of its own.
SETTINGS = (
    Setting("dense", 1, 1, "1Gbit", "0.5ms"),
    Setting("dense", 2, 1, "200Mbit", "1ms"),
    Setting("dense", 4, 2, "100Mbit", "2ms"),
    Setting("dense", 6, 4, "50Mbit", "5ms"),
    Setting("dense", 8, 1, "200Mbit", "0.5ms"),
    Setting("embedding", 1, 2, "100Mbit", "0.2ms"),
    Setting("embedding", 3, 3, "500Mbit", "20ms"),
    Setting("embedding", 4, 1, "50Mbit", "10ms"),
    Setting("embedding", 8, 4, "20Mbit", "2ms"),
    Setting("dense", 2, 0, "100Mbit", "1ms"),
    Setting("dense", 4, 0, "200Mbit", "5ms"),
    Setting("dense", 8, 0, "50Mbit", "2ms"),
    Setting("embedding", 3, 0, "50Mbit", "0.5ms"),
    Setting("embedding", 6, 0, "100Mbit", "10ms"),
    Setting("dense", 3, 0, "50Mbit", "1ms", is_from_the_other_strategy=True),
    Setting("embedding", 5, 1, "20Mbit", "5ms", is_from_the_other_strategy=True),
)
HEADINGS = ("Model", "Workers", "Servers", "Network", "Bottleneck", "Forecast", "Measured", "Error")


def compare(settings: tuple[Setting, ...]) -> None:
    rows, errors = [], []
    with contextlib.ExitStack() as stack:
        client = stack.enter_context(Process())
        forecasts = [client.call("forecast_workloads.forecast", *setting) for setting in settings]
        seconds = client.call("forecast_workloads.seconds_for_a_thousand")
        for setting, (estimate, bottleneck) in zip(settings, forecasts, strict=True):
            measured = client.call("forecast_workloads.measure", *setting[:5])
            errors.append(100 * abs(estimate / measured - 1))
            servers = f"{setting.servers or 'all-reduce'}{'*' * setting.is_from_the_other_strategy}"
            network = f"{setting.bandwidth}, {setting.latency}"
            figures = figure(estimate), figure(measured), f"{estimate / measured - 1:+.0%}"
            rows.append((setting.model, setting.workers, servers, network, bottleneck, *figures))
    print_table(HEADINGS, rows)
    median, worst = statistics.median(errors), max(errors)
    print(f"\nThe median error is {median:.1f}% ({goal_text(median, 10, unit='%')}), ", end="")
    print(f"and the worst {worst:.1f}% ({goal_text(worst, 25, unit='%')}).")
    print(f"A forecast of 1 to 1,000 workers takes {seconds:.2f} s ({goal_text(seconds, 1, unit=' s')}).")


def main() -> None:
    compare(SETTINGS)


if __name__ == "__main__":
    main()

"""A step of Keras 3's ``fit`` under each strategy, beside tf-keras's; and a step with a large embedding table.

python -m benchmarks.fit [--rounds N]
"""

import argparse
import contextlib
import statistics
from functools import partial

from .common import COMPARISON, Row, compared, goal_text, in_turns, print_table
from .processes import tfnb_client

UNREPAIRED = "unrepaired Keras 3, in a custom loop"


def fit_rows(rounds: int) -> list[Row]:
    with contextlib.ExitStack() as stack:
        clients = {"keras": tfnb_client(stack, "2 1"), "tf_keras": tfnb_client(stack, "2 1", TF_USE_LEGACY_KERAS="1")}
        contenders = {}
        for package, client in clients.items():
            step = ("fit_workloads.fit_milliseconds", package)
            contenders["ParameterServerStrategy", package] = partial(client.call, *step, True)
            contenders["MultiWorkerMirroredStrategy", package] = partial(client.call, "on_workers", *step, False)
        in_turns(1, contenders)
        times = in_turns(rounds, contenders)
    return [
        compared(
            f"A `fit` step under `{name}`", times[name, "keras"], "tf-keras", times[name, "tf_keras"], "ms", at_most=1
        )
        for name in ("ParameterServerStrategy", "MultiWorkerMirroredStrategy")
    ]


def table_rows(rounds: int) -> list[Row]:
    with contextlib.ExitStack() as stack:
        ours, unrepaired = tfnb_client(stack, "2 1"), tfnb_client(stack, "2 1", TFNB_PATCH_KERAS="0")
        contenders = {
            "`fit`": partial(ours.call, "fit_workloads.table_step", 1, 200),
            "`fit` with `steps_per_execution=10`": partial(ours.call, "fit_workloads.table_step", 10, 200),
            "a custom loop": partial(ours.call, "fit_workloads.table_step", None, 200),
            UNREPAIRED: partial(unrepaired.call, "fit_workloads.table_step", None, 20),
        }
        in_turns(1, contenders)
        samples = in_turns(rounds, contenders)
    (peer_rates, peer_percents), rows = zip(*samples.pop(UNREPAIRED), strict=True), []
    for name, found in samples.items():
        rates, percents = zip(*found, strict=True)
        rows.append(
            compared(f"A table of 1,000,000 by 16, in {name}", rates, UNREPAIRED, peer_rates, "steps/s", at_least=10)
        )
        moved, peers = statistics.median(percents), f"the same peer: {statistics.median(peer_percents):.0f}%"
        rows.append(("The share of it that a step moves", f"{moved:.2f}%", peers, "", goal_text(moved, 1, unit="%")))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    rounds = parser.parse_args().rounds
    print_table(COMPARISON, fit_rows(rounds) + table_rows(rounds))


if __name__ == "__main__":
    main()

"""Task cells, their output, pushes and pulls, in a real kernel beside ipyparallel's own.

python -m benchmarks.cells [--rounds N]
"""

import argparse
import re
import statistics
import time
from functools import partial

from tests.support.kernel import Kernel

from .common import COMPARISON, compared, goal_text, in_turns, print_table, spread
from .start import seconds_for

ARRAY = "import numpy as np; array = np.arange(25_000_000, dtype='int32')"
STOCK = (
    "import ipyparallel; cluster = ipyparallel.Cluster(n=3, log_level=50); client = cluster.start_and_connect_sync()"
)
PRINTS = """%%tftask worker:0
import random, time
for _ in range(20):
    time.sleep(random.uniform(0.1, 0.2))
    print("at", time.time())
time.sleep(0.3)
"""
CONTESTS = [
    ("An empty `%%tftask` on 3 tasks, with its view", "%%tftask\npass", "`%%px`", "%%px\npass", 10, 1.5),
    (
        "`%tfpush` of a 100 MB array",
        "%tfpush array --to worker:0",
        "ipyparallel's push",
        "client[0].push({'array': array}, block=True);",
        1,
        1,
    ),
    (
        "`%tfpull` of a 100 MB array",
        "%tfpull array --from worker:0",
        "ipyparallel's pull",
        "array = client[0].pull('array', block=True)",
        1,
        1,
    ),
]


def milliseconds_for(kernel: Kernel, cell: str, count: int) -> list[float]:
    return [1000 * seconds_for(kernel, cell) for _ in range(count)]


def print_delays(kernel: Kernel) -> list[float]:
    """From each print until a front end has a state of the widget that shows it."""
    cell, delays = kernel.begin(PRINTS), {}

    def note_new_lines() -> bool:
        for stamp in re.findall(r"at (\d+\.\d+)", "".join(cell.widget_html[-1:])):
            delays.setdefault(stamp, 1000 * (time.time() - float(stamp)))
        return cell.done

    kernel.wait(note_new_lines, "the cell to end")
    assert len(delays) == 20, cell.text
    return list(delays.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    rows = []
    with Kernel() as ours, Kernel() as stock:
        try:
            ours.run(f"%load_ext tfnb\n%tfcluster start 3\n{ARRAY}")
            stock.run(f"{STOCK}\n{ARRAY}")
            for measure, our_cell, peer, their_cell, count, limit in CONTESTS:
                cells = {ours: our_cell, stock: their_cell}
                contenders = {kernel: partial(milliseconds_for, kernel, cell, count) for kernel, cell in cells.items()}
                in_turns(1, contenders)
                times = in_turns(rounds, contenders)
                rows.append(compared(measure, times[ours], peer, times[stock], "ms", at_most=limit))
        finally:
            stock.execute("cluster.stop_cluster_sync()")
        delays = print_delays(ours)
    goal = goal_text(statistics.median(delays), 100, unit=" ms")
    rows.insert(1, ("From `print` on a task to the widget's update", spread(delays, "ms"), "", "", goal))
    print_table(COMPARISON, rows)


if __name__ == "__main__":
    main()

"""What an idle cluster with a live dashboard costs the kernel, beside a kernel with no cluster.

python -m benchmarks.dashboard [--seconds S]
"""

import argparse
import time

from tests.support.kernel import Kernel

from .common import print_table, spread

SHAPES = ("2 1", "12 4")
ROUNDS = 3


def percent_of_a_core(kernel: Kernel, seconds: float) -> float:
    process = kernel.process
    process.cpu_percent()
    deadline = time.monotonic() + seconds
    kernel.wait(lambda: time.monotonic() > deadline, "the time to pass")  # takes the redraws, as a browser would
    return process.cpu_percent()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=5)
    seconds = parser.parse_args().seconds
    rows = []
    with Kernel() as kernel:
        kernel.run("%load_ext tfnb\n%tfcluster start 1\n%tfcluster stop")
        for shape in (None, *SHAPES):
            if shape:
                kernel.run(f"%tfcluster start {shape} --replace")
            samples = [percent_of_a_core(kernel, seconds) for _ in range(ROUNDS)]
            rows.append((f"Dashboard of `start {shape}`" if shape else "No cluster", spread(samples, "%")))
    print_table(("Idle kernel", "Share of a core"), rows)


if __name__ == "__main__":
    main()

"""What many start-stop cycles leave in a real kernel.

python -m benchmarks.cycles [--cycles N]
"""

import argparse

from tests.support.kernel import Kernel

from .common import print_table

CYCLE = [
    "%tfcluster start 2 1",
    "%%tfdevice ps:0\nimport tensorflow as tf\nvariable = tf.Variable(1.0)",
    "%%tftask\nprint(task.name)",
    "%tfcluster stop",
]
WARM_UP = 5


def footprint(kernel: Kernel) -> list[float]:
    kernel.run("import gc; gc.collect();")
    process = kernel.process
    return [process.num_threads(), process.num_fds(), process.memory_info().rss / 1e6]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cycles", type=int, default=100)
    cycles = parser.parse_args().cycles
    readings = []
    with Kernel() as kernel:
        kernel.run("%load_ext tfnb")
        for count in (WARM_UP, cycles):
            for cell in CYCLE * count:
                kernel.run(cell)
            readings.append(footprint(kernel))
    rows = [
        (name, f"{before:.0f}", f"{after:.0f}", f"{(after - before) / cycles:+.2f}")
        for name, before, after in zip(("Threads", "Descriptors", "Resident MB"), *readings, strict=True)
    ]
    print_table(("Kernel", f"After {WARM_UP} cycles", f"After {cycles} more", "A cycle"), rows)


if __name__ == "__main__":
    main()

"""Whether a large cluster always starts, and in time linear in its size.

python -m benchmarks.scale [--tasks N] [--rounds N]
"""

import argparse
import time

from tests.support.kernel import Kernel

from .common import COMPARISON, compared, print_table

SMALL = 16
EVERY_TASK_WORKS = """
import tensorflow as tf, tfnb
for task in tfnb.current().tasks:
    with tf.device(task.device):
        variable = tf.Variable(task.index)
    assert variable.numpy() == task.index and variable.device.startswith(task.device + "/")
assert set(tfnb.current().run("task.index").values()) == set(range({count}))
"""


def milliseconds_a_task(kernel: Kernel, count: int) -> float | None:
    began = time.perf_counter()
    failure = kernel.execute(f"%tfcluster start {count}").error
    elapsed = time.perf_counter() - began
    failure = failure or kernel.execute(EVERY_TASK_WORKS.format(count=count)).error
    kernel.run("%tfcluster stop")
    return None if failure else 1000 * elapsed / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=10)
    arguments = parser.parse_args()
    tasks, rounds = arguments.tasks, arguments.rounds
    small, large = [], []
    with Kernel() as kernel:
        kernel.run("%load_ext tfnb\n%tfcluster start 1\n%tfcluster stop")
        for _ in range(rounds):
            large += filter(None, [milliseconds_a_task(kernel, tasks)])
            small += filter(None, [milliseconds_a_task(kernel, SMALL)])
    verdict = f"all: {'met' if len(large) == rounds else 'missed'}"
    rows = [(f"Starts of {tasks} tasks in which every task works", f"{len(large)} of {rounds}", "", "", verdict)]
    if large and small:
        rows.append(compared(f"Time a task in a start of {tasks}", large, f"of {SMALL}", small, "ms", at_most=1.25))
    print_table(COMPARISON, rows)


if __name__ == "__main__":
    main()

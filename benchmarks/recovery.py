"""How soon a real kernel has its prompt back after Interrupt, and how soon it knows of a death.

python -m benchmarks.recovery [--rounds N]
"""

import argparse
import statistics
import time

from tests.support.kernel import Cell, Kernel

from .common import print_table, spread

PRELUDE = """
%load_ext tfnb
%tfcluster start 2 1
import os, time, tensorflow as tf, tfnb
spin = tf.function(lambda x: tf.while_loop(lambda i: i >= 0, lambda i: [i * 1.0], [x]))
with tfnb.device("ps:0"):
    variable = tf.Variable(1.0)
with tf.Graph().as_default():
    dequeue = tf.queue.FIFOQueue(1, tf.int32).dequeue()
    session = tf.compat.v1.Session(tfnb.current()["worker:0"].target)
"""
BLOCKED = {
    "`time.sleep`, with no cluster involved": "time.sleep(600)",
    "A dequeue on an empty remote queue": "with tfnb.device('ps:0'): tf.queue.FIFOQueue(1, tf.int32).dequeue()",
    "An endless remote `tf.while_loop`": "with tfnb.device('worker:0'): spin(tf.ones(()))",
    "`Session.run`": "session.run(dequeue)",
    "An op on a frozen task": "tfnb.current().pause('ps', 600); variable.numpy()",
    "A new function on a frozen task": "tfnb.current().pause('ps', 600); tf.function(lambda: variable + 1)()",
}
DEATH = """
task = tfnb.current()["worker:1"]
began = time.perf_counter()
os.kill(task.pid, 9)
while task.state != "dead": time.sleep(0.001)
noticed = time.perf_counter() - began
%tfcluster restart worker:1
"""


def until_prompt(kernel: Kernel, cell: Cell) -> float:
    began = time.perf_counter()
    kernel.interrupt(cell)
    elapsed = time.perf_counter() - began
    assert cell.error["ename"] == "KeyboardInterrupt", cell.text
    return elapsed


def once_showing(kernel: Kernel, code: str, text: str) -> Cell:
    cell = kernel.begin(code)
    kernel.wait(lambda: any(text in html for html in cell.widget_html), text)
    return cell


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = range(parser.parse_args().rounds)
    times: dict[str, list[float]] = {}
    with Kernel() as kernel:
        kernel.run(PRELUDE)
        for name, statement in BLOCKED.items():
            for _ in rounds:
                times.setdefault(name, []).append(until_prompt(kernel, kernel.begin_blocked(statement)))
                kernel.run("%tfcluster resume\nassert variable.numpy() == 1")
        sleeper = "%%tftask\nimport time; print('asleep'); time.sleep(600)"
        times["A task cell"] = [until_prompt(kernel, once_showing(kernel, sleeper, "asleep")) for _ in rounds]
        deaths = [kernel.run(DEATH) and kernel.value("noticed") for _ in rounds]
        start = "%tfcluster start 8 --replace"
        times["A start"] = [until_prompt(kernel, once_showing(kernel, start, "Starting tasks")) for _ in rounds]
    plain = statistics.median(next(iter(times.values())))
    rows = [(name, spread(values), f"{statistics.median(values) / plain:.1f}") for name, values in times.items()]
    print_table(("Interrupting", "Until the prompt", "Times the first row"), rows)
    print(f"\nFrom SIGKILL of a task until it is detached and shown as dead: {spread(deaths)}")


if __name__ == "__main__":
    main()

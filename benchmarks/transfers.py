"""Transfers beside hand-started servers and a bare socket; what the allocator and the safe mode cost.

python -m benchmarks.transfers [--rounds N]
"""

import argparse
import contextlib
from functools import partial

from .common import COMPARISON, Row, compared, in_turns, print_table
from .processes import Process, plain_client, tfnb_client

IDLE_SECONDS = 5


def allocator_costs(ours: Process, untuned: Process, rounds: int) -> list[Row]:
    rows, peer = [], "`TFNB_ALLOCATOR=off`"
    for kind, measure in (("small", "800 small ops in 16 parallel chains"), ("large", "Two large convolutions")):
        times = in_turns(rounds, {c: partial(c.call, "compute_milliseconds", kind, 8) for c in (ours, untuned)})
        rows.append(compared(f"{measure}, on a task", times[ours], peer, times[untuned], "ms"))
    for client in (ours, untuned):
        client.begin("megabytes_kept", IDLE_SECONDS)
    moments = ("at the peak of `%tfbench --sizes 100`", f"{IDLE_SECONDS} s after it")
    for moment, kept, theirs in zip(moments, ours.result(), untuned.result(), strict=True):
        rows.append((f"A task's extra memory {moment}", f"{kept:.0f} MB", f"{peer}: {theirs:.0f} MB", "", ""))
    return rows


def additions(workload: str, way: str, rounds: int) -> list[Row]:
    """In fresh processes: what another workload left in a plain server's heap keeps freed memory there by accident."""
    with contextlib.ExitStack() as stack:
        ours, everywhere = (tfnb_client(stack, "2", TFNB_ALLOCATOR=value) for value in ("tasks", "all"))
        plain, peer = plain_client(stack, worker=2).begin("connect"), "plain servers"
        for client in (ours, everywhere, plain):
            client.result()
        rates = in_turns(rounds, {c: partial(c.call, workload, False, 3) for c in (ours, plain)})
        measure = f"Adding 100 MB across two workers, with {way}"
        rows = [
            compared(measure, rates[ours], peer, rates[plain], "MB/s", at_least=2.5),
            compared("The same", rates[ours], "a bare socket", ours.call("socket_rates", rounds), "MB/s"),
        ]
        rates = in_turns(rounds, {c: partial(c.call, workload, True, 2) for c in (ours, everywhere, plain)})
        for client, measure in ((ours, "The same, fetched"), (everywhere, "Fetched, with `TFNB_ALLOCATOR=all`")):
            rows.append(compared(measure, rates[client], peer, rates[plain], "MB/s", at_least=2))
    return rows


def costs(rounds: int) -> list[Row]:
    with contextlib.ExitStack() as stack:
        ours, untuned = (tfnb_client(stack, "2", TFNB_ALLOCATOR=value) for value in ("tasks", "off"))
        plain = plain_client(stack, worker=2).begin("connect")
        for client in (ours, untuned, plain):
            client.result()
        times = in_turns(2 * rounds, {c: partial(c.call, "eager_op_milliseconds", 100) for c in (ours, plain)})
        safety = compared("An eager remote op, in the safe mode", times[ours], "a plain client", times[plain], "ms")
        return [safety, *allocator_costs(ours, untuned, rounds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    rows = additions("session_rates", "`Session.run`", rounds) + additions("function_rates", "a `tf.function`", rounds)
    print_table(COMPARISON, rows + costs(rounds))


if __name__ == "__main__":
    main()

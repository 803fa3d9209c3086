"""A training step under each strategy, beside hand-started processes; and what profiling adds to it.

python -m benchmarks.training [--rounds N]
"""

import argparse
import contextlib
import json
import os
from functools import partial

from .common import COMPARISON, compared, in_turns, print_table
from .processes import Process, free_addresses, plain_client, tfnb_client

STEPS = 25
PEER = "hand-started processes"


def plain_ring(stack: contextlib.ExitStack) -> list[Process]:
    jobs = free_addresses(worker=2)
    configs = [json.dumps({"cluster": jobs, "task": {"type": "worker", "index": index}}) for index in range(2)]
    return [stack.enter_context(Process(TF_CONFIG=config)) for config in configs]


def all_reduce_on(workers: list[Process]) -> list[float]:
    for worker in workers:
        worker.begin("all_reduce_milliseconds", STEPS)
    return [worker.result() for worker in workers][-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    rounds = parser.parse_args().rounds
    share = max(1, (os.cpu_count() or 1) // 2)
    with contextlib.ExitStack() as stack:
        ours, ring = tfnb_client(stack, "2 1"), plain_ring(stack)
        fitted = tfnb_client(stack, "2 1", threads=share)
        plain = plain_client(stack, worker=2, ps=1)
        contenders = {
            "ps": partial(ours.call, "parameter_server_milliseconds", STEPS),
            "plain ps": partial(plain.call, "parameter_server_milliseconds", STEPS),
            "profiled": partial(ours.call, "profiled_parameter_server_milliseconds", STEPS),
            "ring": partial(ours.call, "on_workers", "all_reduce_milliseconds", STEPS),
            "plain ring": partial(all_reduce_on, ring),
            "fitted ps": partial(fitted.call, "parameter_server_milliseconds", STEPS),
            "fitted ring": partial(fitted.call, "on_workers", "all_reduce_milliseconds", STEPS),
            "alone": partial(ours.call, "compute_milliseconds", "large", 1),
            "fitted alone": partial(fitted.call, "compute_milliseconds", "large", 1),
        }
        in_turns(1, contenders)
        times = in_turns(rounds, contenders)
    rows = [
        compared("A step under `ParameterServerStrategy`", times["ps"], PEER, times["plain ps"], "ms", at_most=1),
        compared(
            "A step under `MultiWorkerMirroredStrategy`", times["ring"], PEER, times["plain ring"], "ms", at_most=1
        ),
        compared("A parameter-server step under `%%tfprofile`", times["profiled"], "not profiled", times["ps"], "ms"),
    ]
    rows += [
        compared(f"{measure} with `--threads {share}`", times[f"fitted {name}"], "the default", times[name], "ms")
        for name, measure in [
            ("ps", "A parameter-server step"),
            ("ring", "An all-reduce step"),
            ("alone", "Convolutions on one task, while the others idle,"),
        ]
    ]
    print_table(COMPARISON, rows)


if __name__ == "__main__":
    main()

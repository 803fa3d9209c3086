"""Thread counts that fit this host's cores."""

from __future__ import annotations

import os

_FEWEST_QUEUES, _TENSORFLOWS_QUEUES = 4, 64


def fit_to_cores() -> None:
    """Call it before the process starts a server.

    Each server starts 64 threads that wait for its peers' answers, whatever the host, and a worker has two servers.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    queues = min(max(cores, _FEWEST_QUEUES), _TENSORFLOWS_QUEUES)
    os.putenv("TF_GRPC_WORKER_CACHE_QUEUES", os.environ.get("TF_GRPC_WORKER_CACHE_QUEUES", str(queues)))

"""A task's entry point: start the TensorFlow server, then serve the notebook as an engine."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
import tensorflow as tf

from .._net import firewall
from .._spec.names import split_name
from .._tf import errors
from . import engine, requests, tf1, this_task, thread_counts
from .collectives import Ring
from .protocol import EXPOSED, TaskConfig

# A blocked op, such as a dequeue, holds one of these; with one a core, two of them deadlock a laptop's task.
_INTER_OP_THREADS = 16


def run(settings: dict[str, Any]) -> None:
    config = TaskConfig(**settings)
    thread_counts.fit_to_cores()
    sys.argv[:] = [""]
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    np.random.seed()  # a fork copies NumPy's state; Python's own generator reseeds itself
    _configure_eager_runtime(config)
    spec = tf.train.ClusterSpec(config.servers)
    trainers = [f"{job}:{index}" for job, addresses in config.ring.items() for index in range(len(addresses))]
    task = this_task.ThisTask(config.name, config.is_chief, _start_server(config, spec), spec, trainers)
    this_task.become(task)
    requests.begin_ring_round = Ring(config.name, config.ring).begin_round
    firewall.limit_silence(
        [address for jobs in (config.servers, config.ring) for job in jobs.values() for address in job]
    )
    tf1.install()
    errors.on_op_error(lambda *_: None)  # for the sake of plain interrupts
    engine.run(config, {"tf": tf, "task": task})


def _configure_eager_runtime(config: TaskConfig) -> None:
    tf.config.threading.set_inter_op_parallelism_threads(_INTER_OP_THREADS)
    if config.threads:
        tf.config.threading.set_intra_op_parallelism_threads(config.threads)
    if config.cpus > 1:
        logical = [tf.config.LogicalDeviceConfiguration()] * config.cpus
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], logical)


def _start_server(config: TaskConfig, spec: Any) -> Any:
    job, index = split_name(config.name)
    settings = tf.compat.v1.ConfigProto(
        device_count={"CPU": config.cpus},
        inter_op_parallelism_threads=_INTER_OP_THREADS,
        intra_op_parallelism_threads=config.threads or 0,
    )
    # The port is open from here on, but no request is served before start().
    server = tf.distribute.Server(spec, job_name=job, task_index=index, config=settings, start=False)
    if not firewall.restrict(config.servers[job][index]):
        print(EXPOSED)
    server.start()
    return server

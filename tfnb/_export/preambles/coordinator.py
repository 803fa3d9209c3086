"""The beginning of a program whose chief trains, while the other tasks serve it."""

import collections
import contextlib
import os
import socket
import sys
import time
from collections.abc import Iterable
from typing import Any, NoReturn

import tensorflow as tf


class Cluster:
    """The tasks in TF_CONFIG. The chief runs this program, and the others serve it until it ends."""

    WAIT_FOR_START = 900  # seconds that a task waits for the chief to start
    WAIT_FOR_ANSWER = 60  # and for a chief whose host has stopped answering

    def __init__(self, needs: Iterable[str] = ()) -> None:
        resolver = self.resolver()
        self.spec, self.job, self.index = resolver.cluster_spec(), resolver.task_type, resolver.task_id or 0
        self.tasks = [(job, index) for job in self.spec.jobs for index in self.spec.task_indices(job)]
        if not self.job:
            sys.exit("TF_CONFIG does not say which task this is. The top of this file has an example.")
        names = {f"{job}:{index}" for job, index in self.tasks}
        if missing := sorted({"chief:0", f"{self.job}:{self.index}", *needs} - names):
            sys.exit(f"The cluster in TF_CONFIG has no {', '.join(missing)}. Add an address for each.")

    def resolver(self) -> Any:
        return tf.distribute.cluster_resolver.TFConfigClusterResolver()

    def serve(self, cpus: int = 1, threads: int = 0) -> NoReturn:
        """Runs the chief's ops until the chief has gone. The exit status is 0 only if the chief has finished."""
        deadline = time.monotonic() + self.WAIT_FOR_START
        while error := self._call_chief():
            if time.monotonic() > deadline:
                sys.exit(f"The chief has not started at {self.spec.task_address('chief', 0)}: {error}")
            time.sleep(0.2)
        devices = {"CPU": cpus, "GPU": len(tf.config.list_physical_devices("GPU"))}
        config = tf.compat.v1.ConfigProto(device_count=devices, intra_op_parallelism_threads=threads)
        config.inter_op_parallelism_threads = 16  # an op that waits holds one
        server = tf.distribute.Server(self.spec, self.job, self.index, config=config)
        deadline = time.monotonic() + self.WAIT_FOR_ANSWER
        while not isinstance(error, ConnectionRefusedError) and time.monotonic() < deadline:
            time.sleep(0.5)
            if not (error := self._call_chief()):
                deadline = time.monotonic() + self.WAIT_FOR_ANSWER
        device = f"/job:{self.job}/task:{self.index}"
        with tf.Graph().as_default(), tf.device(device):
            session = tf.compat.v1.Session(server.target, config=tf.compat.v1.ConfigProto(device_filters=[device]))
            finished = session.run(tf.raw_ops.QueueSizeV2(handle=self._finish_queue()))
        print("The chief has finished." if finished else "The chief has gone without finishing.", flush=True)
        os._exit(0 if finished else 1)  # a TensorFlow server can't be stopped

    def _call_chief(self) -> OSError | None:
        host, _, port = self.spec.task_address("chief", 0).rpartition(":")
        try:
            socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
        except OSError as error:
            return error
        return None

    def connect(self) -> None:
        """Connects the chief to the other tasks. A variable that was made before would ignore assignments."""
        tf.config.experimental_connect_to_cluster(self.spec, job_name="chief")

    def connect_for_strategy(self) -> None:
        """Connects the chief to the other tasks. A variable that was made before would ignore assignments."""
        # Unlike a plain connection, a strategy's keeps the workers apart, so that each can fail and return alone.
        tf.distribute.ParameterServerStrategy(self.resolver())

    def spread_variables(self, *names: str, by_size: bool = True) -> contextlib.AbstractContextManager[Any]:
        """A scope that gives each new variable to the emptiest of those tasks or jobs, unless a device is named."""
        loads = vars(self).setdefault("_loads", collections.Counter())
        tasks = [(job, index) for job, index in self.tasks if {job, f"{job}:{index}"} & set(names)]
        around = tf.identity(0.0).device

        def create(make_variable: Any, **options: Any) -> Any:
            with tf.init_scope():
                is_placed = options.get("colocate_with") is not None or tf.identity(0.0).device != around
            if is_placed:
                return make_variable(**options)
            job, index = min(tasks, key=lambda task: loads[task, by_size])
            with tf.device(f"/job:{job}/task:{index}/device:CPU:0"):
                variable = make_variable(**options)
            loads[(job, index), True] += (variable.shape.num_elements() or 1) * variable.dtype.size
            loads[(job, index), False] += 1
            return variable

        return tf.variable_creator_scope(create)

    def finish(self) -> None:
        """Tells the other tasks that the work is done. They exit when the chief does."""
        for job, index in self.tasks:
            # A task that has died needs no word.
            with contextlib.suppress(tf.errors.OpError), tf.device(f"/job:{job}/task:{index}/device:CPU:0"):
                tf.raw_ops.QueueEnqueueV2(handle=self._finish_queue(), components=[True])

    def _finish_queue(self) -> Any:
        return tf.raw_ops.FIFOQueueV2(component_types=[tf.bool], shared_name="chief_has_finished")

"""A task's part in MultiWorkerMirroredStrategy. The notebook's part is cluster/ring.py."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from .._errors import Error
from .._net import firewall
from .._spec.names import COLLECTIVE_JOBS, split_name
from .._tf import collectives, context
from . import control
from .protocol import EXPOSED, FREED

# Room for the groups of one strategy, clear of those that a MirroredStrategy numbers from 1.
_GROUP_KEYS_A_STRATEGY = 1000


class Ring:
    def __init__(self, name: str, addresses: dict[str, list[str]]) -> None:
        self._job, self._index = split_name(name)
        self._addresses = addresses
        self._usable = self._job in COLLECTIVE_JOBS and addresses.keys() <= set(COLLECTIVE_JOBS)
        self._lock = threading.Lock()
        self._round = 0
        if self._usable:
            context.wrap_first_initialization(self._start_server)
        collectives.intercept_strategies(self._admit)
        context.intercept_cluster_changes(_refuse_connection, _refuse_connection)
        control.commands.update(abort=self._abort, collectives=collectives.launched)

    def _start_server(self, initialize: Callable[[], None]) -> None:
        """Collective ops can only be enabled before the first op, when nobody knows yet if they are needed."""
        jobs = {job: dict(enumerate(addresses)) for job, addresses in self._addresses.items()}
        with self._lock:
            collectives.enable(jobs, self._job, self._index)
            initialize()
        if not firewall.restrict(jobs[self._job][self._index]):
            print(EXPOSED)

    def _admit(self, resolver: Any) -> int:
        ours = {job: len(addresses) for job, addresses in self._addresses.items()}
        if not self._usable:
            raise Error(
                f"MultiWorkerMirroredStrategy runs on the jobs chief and worker, and this is {self._job} in a "
                f"cluster that trains on {', '.join(ours) or 'nothing'}.",
                "Use a cluster such as: %tfcluster start chief=1 worker=2",
            )
        # Its addresses don't matter, so a TF_CONFIG copied from a tutorial works if the shape is right.
        spec = resolver.cluster_spec()
        asked = {job: spec.num_tasks(job) for job in spec.jobs if job in COLLECTIVE_JOBS}
        if (asked, resolver.task_type, resolver.task_id) != (ours, self._job, self._index):
            raise Error(
                f"The strategy was told that this is {resolver.task_type}:{resolver.task_id} of {asked}, "
                f"but it is {self._job}:{self._index} of {ours}.",
                "Leave TF_CONFIG as tfnb set it, or run the code as a script with %tfrun.",
            )
        context.initialize()
        return control.ask("strategy") * _GROUP_KEYS_A_STRATEGY

    def begin_round(self, number: int) -> None:
        """After a failure, all workers start afresh together, so nothing pairs with a stale collective."""
        with self._lock:
            self._round = number
            if collectives.is_running():
                collectives.renew()
        control.ask("round")

    def _abort(self, round_number: int, reason: str) -> None:
        # The lock is held for long only while the server starts, and then there is nothing to abort.
        if self._lock.acquire(timeout=1):
            try:
                if round_number >= self._round and collectives.is_running():
                    collectives.abort(f"{FREED} {reason}. They work again in the next cell that runs on all workers.")
            finally:
                self._lock.release()


def _refuse_connection(_: object) -> None:
    raise Error(
        "A task cell's variables belong to that task alone: it can't connect to the other tasks.",
        "Make ParameterServerStrategy(tfnb.current().resolver()) in the notebook, or run a script with %tfrun.",
    )

"""``tf.test.create_local_cluster``, with servers that are processes and can be stopped."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Callable
from typing import Any, cast

from .._errors import Error
from .._launch.backend import Site
from .._launch.instance import Incarnation
from .._launch.local import launcher
from .._launch.status import Status
from .._net import sockets
from .._spec.shape import Shape
from .._util import threads
from .crew import START_TIMEOUT, Crew, Hand

# A blocked op, such as a dequeue, holds one of these; with one a core, two of them deadlock a laptop's server.
_INTER_OP_THREADS = 16

_instances: dict[str, Incarnation] = {}  # of every such server, by address


class LocalServer:
    """A ``tf.distribute.Server`` in a process of its own."""

    def __init__(self, crew: Crew, hand: Hand, server_def: Any) -> None:
        self._crew = crew
        self._hand = hand
        self._life = _instances[hand.port.address] = Incarnation(hand.name, hand.port.address)
        self.name = hand.name
        self.target = f"grpc://{hand.port.address}"
        self.server_def = server_def

    @property
    def pid(self) -> int | None:
        return self._hand.process.pid if self._hand.process else None

    @property
    def output(self) -> str:
        """All that the server has written so far, such as the lines of ``tf.print``."""
        return self._hand.log.text()

    def start(self) -> None:
        """Does nothing, as with any server that has started."""

    def stop(self) -> None:
        """Ends the process, as a failed machine would. The last server to stop takes the cluster's files with it."""
        self._life.exit_reason = "was stopped"
        self._crew.kill([self._hand])
        _sessions().free_stranded_calls()
        if all(hand.exit for hand in self._crew.hands):
            self._crew.dismiss()

    def _notice_death(self) -> None:
        if self._hand.exit and not self._life.exit_reason:
            self._life.exit_reason = f"died ({self._hand.exit})"
            threads.spawn("free-sessions", _sessions().free_stranded_calls)

    def __repr__(self) -> str:
        return f"<LocalServer {self.name}{' stopped' if self._hand.exit else ''}>"


class LocalCluster(tuple[list[LocalServer], list[LocalServer]]):
    """The pair ``(workers, ps)``. It also has ``chief``, ``evaluator`` and ``spec``, and is a context manager."""

    spec: Any
    chief: LocalServer | None
    evaluator: LocalServer | None
    _servers: list[LocalServer]
    _crew: Crew

    @property
    def workers(self) -> list[LocalServer]:
        return self[0]

    @property
    def ps(self) -> list[LocalServer]:
        return self[1]

    def stop(self) -> None:
        """Ends every server, and removes the cluster's files."""
        _stop(self._crew, self._servers)

    def __enter__(self) -> LocalCluster:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def create_local_cluster(
    num_workers: int,
    num_ps: int,
    protocol: str = "grpc",
    worker_config: Any = None,
    ps_config: Any = None,
    *,
    has_chief: bool = False,
    has_eval: bool = False,
) -> LocalCluster:
    """Starts TensorFlow servers on this host, a process each, and returns ``(workers, ps)``.

    The arguments are those of ``tf.test.create_local_cluster``. A chief and an evaluator take `worker_config`,
    and are the result's ``chief`` and ``evaluator``. The servers run until ``stop()``, on one of them or on the
    result, or until this process ends. This process is not attached to them: give a ``target`` to a Session.
    """
    counts = {"chief": int(bool(has_chief)), "worker": num_workers, "ps": num_ps, "evaluator": int(bool(has_eval))}
    if all(count == 0 for count in counts.values()):
        raise Error("A cluster needs at least one task.", "Ask for some, as in: create_local_cluster(2, 1)")
    crew = Crew(Site(Shape.of(counts).names, launcher.beside()), {})
    servers: list[LocalServer] = []
    try:
        crew.allocate()
        import tensorflow as tf  # beside the fork server's own import

        if not isinstance(protocol, str | None):
            raise Error(f"The protocol is {protocol!r}.", 'Give its name, such as "grpc".')
        configs = {"worker": _config("worker_config", worker_config), "ps": _config("ps_config", ps_config)}
        spec = tf.train.ClusterSpec(crew.hosts)
        for hand in crew.hands:
            server_def = tf.train.ServerDef(
                cluster=spec.as_cluster_def(),
                job_name=hand.job,
                task_index=hand.index,
                protocol=protocol or "grpc",
                default_session_config=configs.get(hand.job, configs["worker"]),
            )
            servers.append(LocalServer(crew, hand, server_def))
        _start(crew, servers)
    except BaseException:
        crew.dismiss()
        raise
    _sessions()
    for server in servers:
        server._hand.on_change = server._notice_death
    os.environ.update(sockets.proxy_bypass(os.environ))
    jobs = {job: [server for server in servers if server._hand.job == job] for job in counts}
    cluster = LocalCluster((jobs["worker"], jobs["ps"]))
    cluster.chief, cluster.evaluator = (next(iter(jobs[job]), None) for job in ("chief", "evaluator"))
    cluster.spec, cluster._servers, cluster._crew = spec, servers, crew
    return cluster


def _config(argument: str, given: Any) -> Any:
    import tensorflow as tf

    if not isinstance(given, tf.compat.v1.ConfigProto | None):
        raise Error(f"{argument} is {given!r}.", "Give a tf.compat.v1.ConfigProto, or None.")
    config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=_INTER_OP_THREADS)
    if given is not None:
        config.MergeFrom(given)
    return config


def _start(crew: Crew, servers: list[LocalServer]) -> None:
    def is_serving(hand: Hand) -> bool:
        exit, note = hand.exit, Status.read(hand.note_path)
        if exit:
            raise Error(
                f"{hand.name} could not start ({exit}): {note.error if note else hand.log.last_lines(0)}",
                'Check the configs and the protocol. TensorFlow\'s standard builds have only "grpc".',
            )
        return bool(note and note.joined)

    def wait(condition: Callable[[], bool]) -> None:
        if not threads.wait_until(condition, START_TIMEOUT, 0.01):
            raise Error(f"The servers did not start in {START_TIMEOUT} s.", "Check the host's load, and try again.")

    wait(crew.is_ready)
    for server in servers:
        settings = {"server_def": server.server_def.SerializeToString().hex(), "note": str(server._hand.note_path)}
        crew.launch(server._hand, "tfnb._scripts.server_main", settings, {})
    wait(lambda: all(map(is_serving, crew.hands)))
    for hand in crew.hands:
        if exposed := [line for line in hand.log.text().splitlines() if line.startswith("tfnb: ")]:
            warnings.warn(exposed[0].removeprefix("tfnb: "), stacklevel=3)


def _stop(crew: Crew, servers: list[LocalServer]) -> None:
    for server in servers:
        server._life.exit_reason = "was stopped"
    crew.stop()
    _sessions().free_stranded_calls()
    crew.dismiss()


class _NoExplanations:
    def explain(self, *_: object) -> None:
        """The usual ones speak of %tfcluster."""


@functools.cache
def _sessions() -> Any:
    """Without this, a Session that outlives its server hangs for ever, even in its destructor."""
    from .._client.sessions import Sessions

    return Sessions(_instances, cast(Any, _NoExplanations()))

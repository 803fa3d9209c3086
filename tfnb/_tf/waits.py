"""What a thread that is inside TensorFlow could be waiting for, read from its frames."""

from collections.abc import Iterable, Sequence
from types import FrameType
from typing import Any

from tensorflow.python.eager import context

from .._spec.waits import IN_A_QUEUE, Wait
from .sessions import needed_by

_BY_FUNCTION = {
    ("training/server_lib.py", "join"): Wait.JOIN,
    ("training/session_manager.py", "wait_for_session"): Wait.CHIEF,
    ("distribute/collective_all_reduce_strategy.py", "__init__"): Wait.STRATEGY,
    ("eager/remote.py", "connect_to_cluster"): Wait.SERVERS,
    ("client/session.py", "_extend_graph"): Wait.SERVERS,  # its first call makes the session on every task
    # In eager mode, threads of their own run the ops.
    ("distribute/cross_device_ops.py", "_all_reduce_per_replica_values"): Wait.COLLECTIVE,
    ("coordinator/cluster_coordinator.py", "join"): Wait.SCHEDULED,
    ("coordinator/values.py", "_wait_and_maybe_error"): Wait.SCHEDULED,
}
# By the start of an op's type. An idle graph with several of these is most likely held by the first.
_BY_OP = {
    "Collective": Wait.COLLECTIVE,
    "QueueDequeue": Wait.EMPTY_QUEUE,
    "QueueEnqueue": Wait.FULL_QUEUE,
    "AccumulatorTake": Wait.GRADIENTS,
    "ResourceAccumulatorTake": Wait.GRADIENTS,
    "IteratorGetNext": Wait.DATASET,
}


def wait_in(frames: Sequence[FrameType]) -> Wait | None:
    """What the thread with these frames, innermost first, is waiting for; None if that is unknown."""
    places = [(frame.f_code.co_filename, frame.f_code.co_name, frame) for frame in frames]
    for file, function, _ in places:
        for (ending, name), wait in _BY_FUNCTION.items():
            if function == name and file.endswith(ending):
                return wait
    for file, function, frame in places:
        if function == "ensure_initialized" and file.endswith("eager/context.py") and context.get_server_def():
            return Wait.SERVERS  # a connection that was asked for before the first op is made here
        if "/python/ops/gen_" in file:
            return _wait_among([function.title().replace("_", "")])
        if function == "_call_flat" and file.endswith("concrete_function.py"):
            return _wait_among(_op_types(frame.f_locals["self"].graph))
        if function == "_do_run" and file.endswith("client/session.py"):
            return _wait_among(op.type for op in _ops_of_run(frame))
    return None


def endless_wait_in(frames: Sequence[FrameType]) -> tuple[Wait, float] | None:
    """The thread's wait, if only another task can end it; and the seconds between its looks at that task."""
    wait = wait_in(frames)
    by_name = {frame.f_code.co_name: frame for frame in reversed(frames) if "/tensorflow/" in frame.f_code.co_filename}
    if wait is None or wait is Wait.DATASET:
        return None
    if wait is Wait.CHIEF:
        return wait, by_name["wait_for_session"].f_locals["self"]._recovery_wait_secs
    if wait is Wait.COLLECTIVE and not context.context()._collective_ops_server_def:
        return None  # among this process's own devices
    if wait is Wait.COLLECTIVE and by_name.keys() & {"_call_flat", "_do_run"}:
        # The graph may be past its collectives, and wait for input or a GPU. If not, TensorFlow fails it by itself.
        return None
    if wait in IN_A_QUEUE and not ("_do_run" in by_name and _waits_on_shared_queue(by_name["_do_run"])):
        return None
    return wait, 0.0


def is_parked_replica(frames: Sequence[FrameType]) -> bool:
    """Whether the thread is a strategy's replica that waits for the main thread to run a cross-replica call."""
    return any(frame.f_code.co_name == "_merge_call" and "/tensorflow/" in frame.f_code.co_filename for frame in frames)


def _ops_of_run(frame: FrameType) -> set[Any]:
    given = frame.f_locals
    return needed_by([*given["target_list"], *(tensor.op for tensor in given["fetch_list"])])


def _waits_on_shared_queue(frame: FrameType) -> bool:
    """Whether a ``Session.run`` has no time limit, reads no input, and uses only queues that tasks share by name."""
    session, ops = frame.f_locals["self"], _ops_of_run(frame)
    if not session.sess_str or frame.f_locals["options"] or session._config.operation_timeout_in_ms:
        return False
    if any(op.type.startswith(("IteratorGetNext", "Reader", "ReadFile", "PyFunc", "EagerPyFunc")) for op in ops):
        return False
    return all(op.get_attr("shared_name") for op in ops if op.type.endswith(("Queue", "QueueV2")))


def _op_types(graph: Any) -> list[str]:
    called = [node.op for function in list(graph._functions.values()) for node in function.cached_definition.node_def]
    return [*(op.type for op in graph.get_operations()), *called]


def _wait_among(op_types: Iterable[str]) -> Wait | None:
    present = set(op_types)
    return next((wait for start, wait in _BY_OP.items() if any(op.startswith(start) for op in present)), None)

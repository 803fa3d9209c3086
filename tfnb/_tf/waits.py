"""What a thread that is inside TensorFlow could be waiting for, read from its frames."""

from collections.abc import Iterable, Sequence
from types import FrameType
from typing import Any

from .._spec.waits import Wait
from .sessions import needed_by

_BY_FUNCTION = {
    ("training/server_lib.py", "join"): Wait.JOIN,
    ("training/session_manager.py", "wait_for_session"): Wait.CHIEF,
    ("distribute/collective_all_reduce_strategy.py", "__init__"): Wait.STRATEGY,
    # In eager mode, threads of their own run the ops.
    ("distribute/cross_device_ops.py", "_all_reduce_per_replica_values"): Wait.COLLECTIVE,
    ("coordinator/cluster_coordinator.py", "join"): Wait.SCHEDULED,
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
        if "/python/ops/gen_" in file:
            return _wait_among([function.title().replace("_", "")])
        if function == "_call_flat" and file.endswith("concrete_function.py"):
            return _wait_among(_op_types(frame.f_locals["self"].graph))
        if function == "_do_run" and file.endswith("client/session.py"):
            given = frame.f_locals
            wanted = [*given["target_list"], *(tensor.op for tensor in given["fetch_list"])]
            return _wait_among(op.type for op in needed_by(wanted))
    return None


def _op_types(graph: Any) -> list[str]:
    called = [node.op for function in list(graph._functions.values()) for node in function.cached_definition.node_def]
    return [*(op.type for op in graph.get_operations()), *called]


def _wait_among(op_types: Iterable[str]) -> Wait | None:
    present = set(op_types)
    return next((wait for start, wait in _BY_OP.items() if any(op.startswith(start) for op in present)), None)

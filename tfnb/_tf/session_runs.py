"""Watching what one thread's TF1 sessions run."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import tensorflow as tf
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.client.session import BaseSession

from .patching import intercepted
from .tensors import size_of

_DEVICE = re.compile(r"/job:.*/device:\w+:\d+")


@dataclass(frozen=True)
class Run:
    graph: Any
    key: tuple[Any, ...]  # equal for runs that TensorFlow partitions alike
    client_values: dict[str, Any]  # by tensor, fed or fetched
    _trace: Any

    @property
    def partitions(self) -> list[Any]:
        return list(self._trace.partition_graphs)

    @functools.cached_property
    def executions(self) -> dict[str, list[dict[int, int | None]]]:
        """By node: each time it ran, the bytes of its outputs."""
        executions: dict[str, list[dict[int, int | None]]] = {}
        for device in self._trace.step_stats.dev_stats:
            # The profiler's own records come under other names, such as /host:CPU.
            for stats in device.node_stats if _DEVICE.fullmatch(device.device) else ():
                tensors = ((output.slot, output.tensor_description) for output in stats.output)
                sizes = {slot: size_of(tf.TensorShape(t.shape), tf.as_dtype(t.dtype)) for slot, t in tensors if t.dtype}
                executions.setdefault(stats.node_name, []).append(sizes)
        return executions


def watch(ran: Callable[[Run], None], failed: Callable[[Exception, Any], None]) -> AbstractContextManager[None]:
    """`failed` gets the error of a run that raised, and its graph."""

    def do_run(
        original: Any, session: Any, handle: Any, targets: Any, fetches: Any, feeds: Any, options: Any, metadata: Any
    ) -> Any:
        if handle is not None:  # partial_run takes no options
            return original(session, handle, targets, fetches, feeds, options, metadata)
        with contextlib.ExitStack() as stack:
            options = _buffer(stack, _with_tracing(options, is_remote=bool(session.sess_str)))
            metadata = metadata or _buffer(stack, b"")
            try:
                results = original(session, handle, targets, fetches, feeds, options, metadata)
            except tf.errors.OpError as error:
                failed(error, session.graph)
                raise
            trace = tf.compat.v1.RunMetadata.FromString(pywrap_tf_session.TF_GetBuffer(metadata))
        values = {tensor.deref().name: value for tensor, value in feeds.items()}
        values |= {tensor.name: value for tensor, value in zip(fetches, results, strict=True)}
        key = (session, len(feeds), *values, *(op.name for op in targets))
        ran(Run(session.graph, key, values, trace))
        return results

    return intercepted(BaseSession, "_do_run", do_run)


def _with_tracing(buffer: Any, is_remote: bool) -> bytes:
    options = tf.compat.v1.RunOptions.FromString(pywrap_tf_session.TF_GetBuffer(buffer) if buffer else b"")
    # Tasks report nothing below the full level, which also starts their profilers.
    options.trace_level = max(options.trace_level, options.FULL_TRACE if is_remote else options.SOFTWARE_TRACE)
    options.output_partition_graphs = True
    return options.SerializeToString()


def _buffer(stack: contextlib.ExitStack, content: bytes) -> Any:
    buffer = pywrap_tf_session.TF_NewBufferFromString(content) if content else pywrap_tf_session.TF_NewBuffer()
    stack.callback(pywrap_tf_session.TF_DeleteBuffer, buffer)
    return buffer

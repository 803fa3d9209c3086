"""Starting and stopping TensorFlow's profiler, here and in other processes.

Every TensorFlow server answers the profiler's service on its own port, so a profile opens no port and needs no
engine. TensorFlow's client for that service records only for a time that is fixed beforehand.
"""

import contextlib
import secrets
import threading
import time
from typing import Any

import grpc
import tensorflow as tf
from google.protobuf import empty_pb2, unknown_fields
from tensorflow.python.eager import context
from tensorflow.python.profiler.internal import _pywrap_profiler
from tensorflow.tsl.profiler.protobuf import profiler_options_pb2

from .._errors import Error
from .context import release

START_DELAY = 0.02  # a task's profiler begins to record a moment after it is claimed

_EVERY_OP = 3  # lower levels leave out sends, receives and the ends of asynchronous ops
_IN_USE = "Another profiling session active"
# Fields of profiler_service.proto, for which TensorFlow ships no Python classes.
_OPTIONS, _FOLDER, _SESSION, _HOST, _ANSWER_WITH_TRACE = 4, 5, 6, 7, 9  # ProfileRequest
_TRACE = 8  # ProfileResponse
_SESSION_TO_END = 1  # TerminateRequest
_MEMORY_FOLDER = "ram://tfnb"


class NotRecorded(Exception):
    """The error for a task that gave no profile. The message says why, and follows the task's name."""


class Ended(NotRecorded):
    """The error for a task that ended, or lost its connection, while it was profiled."""


def warnings_about_collectives() -> list[str]:
    """The warnings to give about profiling collectives with this TensorFlow, if any.

    Before 2.22, TraceMeRecorder::Consume may write to freed memory for an event that ends on another thread.
    A collective's CompleteParams is such an event, at every level of tracing, so no option avoids it.
    """
    if release() >= (2, 22):
        return []
    return [
        f"The profiler of TensorFlow {tf.__version__} can crash a task that runs collectives. "
        "To be safe, run: pip install 'tensorflow>=2.22'"
    ]


class LocalSession:
    """A recording of this process, which starts at once and ends by itself after `seconds`.

    TensorFlow's binding ignores the level that it is given, so this has no cheap ops and no shapes.
    """

    def __init__(self, seconds: float) -> None:
        self._folder = f"{_MEMORY_FOLDER}/{secrets.token_hex(8)}"
        self._lock = threading.Lock()
        self._trace: bytes | None = None
        self._session = _pywrap_profiler.ProfilerSession()
        try:
            self._session.start(self._folder, {"host_tracer_level": _EVERY_OP, "device_tracer_level": 0})
        except tf.errors.AlreadyExistsError:
            raise Error(
                "TensorFlow's profiler is already running in the notebook, and it records one profile at a time.",
                "End the other one first. If tf.profiler.experimental.start began it: tf.profiler.experimental.stop()",
            ) from None
        self._limit = threading.Timer(seconds, self.stop)
        self._limit.daemon = True
        self._limit.start()

    def stop(self) -> bytes:
        """Ends the recording, and returns the serialized XSpace."""
        self._limit.cancel()
        with self._lock:
            if self._trace is None:
                self._trace = b""
                self._session.export_to_tb()
                for path in tf.io.gfile.glob(f"{self._folder}/plugins/profile/*/*.xplane.pb"):
                    with tf.io.gfile.GFile(path, "rb") as file:
                        self._trace = file.read()
                tf.io.gfile.rmtree(self._folder)
            return self._trace


class RemoteSession:
    """A recording of another process. Its times are this host's, in nanoseconds, and bound the other host's clock."""

    def __init__(self, address: str, device: str) -> None:
        self._device = device
        self._name = secrets.token_hex(8)
        self._channel = grpc.insecure_channel(
            address, [("grpc.max_receive_message_length", -1), ("grpc.use_local_subchannel_pool", 1)]
        )
        self._requests: list[Any] = []
        self.start_sent = self.stop_sent = self.answered = 0

    def start(self, seconds: float, timeout: float) -> None:
        """Starts recording. The service does not say when it has begun, so this asks twice and awaits the refusal."""
        options = profiler_options_pb2.ProfileOptions(
            version=1, host_tracer_level=_EVERY_OP, duration_ms=max(1, round(seconds * 1000))
        )
        texts = {_FOLDER: _MEMORY_FOLDER, _SESSION: self._name, _HOST: "task"}
        request = b"".join(_field(number, text.encode()) for number, text in texts.items())
        request += _field(_OPTIONS, options.SerializeToString()) + bytes([_ANSWER_WITH_TRACE << 3, True])
        refused = threading.Event()
        self.start_sent = time.time_ns()
        self._requests = [self._method("Profile").future(request) for _ in range(2)]
        for sent in self._requests:
            sent.add_done_callback(lambda _: refused.set())
        if not refused.wait(timeout):
            raise NotRecorded(f"did not answer within {timeout:g} s")

    def stop(self, timeout: float) -> bytes:
        """Ends the recording, and returns the serialized XSpace.

        `timeout` is for the first answer only: a long trace takes longer to come.
        """
        self.stop_sent = time.time_ns()
        try:
            self._method("Terminate")(_field(_SESSION_TO_END, self._name.encode()), timeout=timeout)
            # If someone else's profile is running, both were refused.
            best = min(self._requests, key=lambda sent: (sent.exception() is not None, _IN_USE in str(sent.details())))
            answer = best.result()
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                raise NotRecorded(f"did not answer within {timeout:g} s") from None
            if _IN_USE in str(error.details()):
                raise NotRecorded("was already being profiled") from None
            if error.code() == grpc.StatusCode.UNAVAILABLE:
                raise Ended("ended, or its connection was cut") from None
            raise NotRecorded(f"gave no profile ({error.details()})") from None
        except grpc.FutureCancelledError:
            raise NotRecorded("was not waited for") from None
        self.answered = time.time_ns()
        fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(answer))
        return next((field.data for field in fields if field.field_number == _TRACE), None) or self._saved_trace()

    def close(self) -> None:
        """Closes the connection, which makes the service end a recording that still runs."""
        self._channel.close()

    def _method(self, name: str) -> Any:
        return self._channel.unary_unary(f"/tensorflow.ProfilerService/{name}")

    def _saved_trace(self) -> bytes:
        """Reads the trace, with ops, from a file in the server's memory. TensorFlow 2.20 can only save it."""
        path = f"{_MEMORY_FOLDER}/{self._name}/task.xplane.pb"
        with context.eager_mode(), tf.device(f"{self._device}/device:CPU:0"):
            try:
                return tf.io.read_file(path).numpy()
            except tf.errors.OpError as error:
                raise NotRecorded(f"gave no profile ({error.message})") from None
            finally:
                with contextlib.suppress(tf.errors.OpError):
                    tf.io.write_file(path, "")  # no op deletes a file


def _field(number: int, value: bytes) -> bytes:
    assert len(value) < 128  # so that its length takes one byte
    return bytes([number << 3 | 2, len(value)]) + value

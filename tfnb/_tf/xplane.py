"""Reads ops and function calls out of a profiler's XSpace. The names of its events are private to TensorFlow."""

import enum
import math
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.framework import op_def_registry
from tensorflow.tsl.profiler.protobuf import xplane_pb2

_OP = re.compile(r"(?P<name>[^:\s]+):(?P<type>\w+)")
_FUNCTION = re.compile(r"__[a-z]+_(?P<name>.+?)_\d+(?P<part>_partitioned_.*)?")
_ONEDNN_PREFIX = re.compile(r"^_Mkl(?:Native)?_?")
_EXCHANGES = {"_Send": "_Send", "_HostSend": "_Send", "_Recv": "_Recv", "_HostRecv": "_Recv"}
_INPUT = re.compile(r"(?P<dtype>\w+)\[(?P<shape>[\d,]*)\]")
_DTYPES = {"float": "float32", "double": "float64"}  # as C++ spells them


class Input(NamedTuple):
    """The type and shape of one input of an op, as it ran."""

    dtype: Any
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int | None:
        return None if self.dtype == tf.string else math.prod(self.shape) * self.dtype.size


@dataclass(slots=True)
class Event:
    """One run of an op or a function. Times are nanoseconds on the recording process's wall clock."""

    type: str
    name: str
    start: int
    end: int
    key: str = ""  # of a send or a receive: ``source;incarnation;destination;edge;frame``
    call: int = 0  # the same on every task for the parts of one call of a function
    producer: str = ""  # of a receive: the node whose output it is
    consumer: str = ""  # and a node that takes it
    shapes: str = ""  # of the inputs of such a node, or of a collective
    nbytes: int | None = None  # of a receive or a collective, once that has been worked out

    @property
    def inputs(self) -> list[Input | None]:
        """None stands for a resource or a variant."""
        matches = (_INPUT.fullmatch(text) for text in self.shapes[1:-1].split(";")) if self.shapes else ()
        return [match and _input(match["dtype"], match["shape"]) for match in matches]

    @property
    def first_input_bytes(self) -> int | None:
        return next((each and each.nbytes for each in self.inputs), None)


def _input(dtype: str, shape: str) -> Input:
    return Input(tf.as_dtype(_DTYPES.get(dtype, dtype)), tuple(map(int, filter(None, shape.split(",")))))


@dataclass
class Trace:
    """The events that one process recorded."""

    start: int = 0
    stop: int = 0
    ops: list[Event] = field(default_factory=list)
    functions: list[Event] = field(default_factory=list)
    remote_calls: list[Event] = field(default_factory=list)  # ops, functions and session steps that others ran
    parts: set[str] = field(default_factory=set)  # the functions that were called elsewhere, and partly ran here
    traced: set[str] = field(default_factory=set)  # the tf.functions that were traced meanwhile
    calls: dict[int, str] = field(default_factory=dict)  # the runtime's name of the function, by `Event.call`

    def shift(self, nanoseconds: int) -> None:
        self.start += nanoseconds
        self.stop += nanoseconds
        for event in (*self.ops, *self.functions, *self.remote_calls):
            event.start += nanoseconds
            event.end += nanoseconds


class _Role(enum.Enum):
    """The kinds of raw event that the reader uses."""

    OP = enum.auto()
    ASYNC_START = enum.auto()  # inside an op's event, which then covers only the launch
    ASYNC_DONE = enum.auto()
    DISPATCH = enum.auto()
    LOCAL_OP = enum.auto()  # this or the next is inside a dispatch, unless another process runs the op
    LOCAL_FUNCTION = enum.auto()
    WRAPPED_OP = enum.auto()  # the only trace of an eager op that runs on the caller's thread
    EXECUTOR = enum.auto()  # the ops of what it runs have events of their own
    FUNCTION_PART = enum.auto()  # of a function that another process called
    OPS_OF_A_CALL = enum.auto()  # around a thread's next few ops
    SESSION_STEP = enum.auto()
    PYTHON_CALL = enum.auto()


_ROLES = {
    "ExecutorState::ProcessAsync::Start": _Role.ASYNC_START,
    "ExecutorState::ProcessAsync::Done": _Role.ASYNC_DONE,
    "EagerExecute": _Role.DISPATCH,
    "KernelAndDeviceFunc::Run": _Role.WRAPPED_OP,
    "KernelAndDeviceFunc::RunAsync": _Role.EXECUTOR,
    "FunctionRun": _Role.EXECUTOR,
    "ExecutorState::Process": _Role.OPS_OF_A_CALL,
}


def read(serialized: bytes) -> Trace:
    planes = {plane.name: plane for plane in xplane_pb2.XSpace.FromString(serialized).planes}
    trace = Trace()
    if (environment := planes.get("Task Environment")) is not None:
        facts = _Stats(environment)
        trace.start = facts.get(environment, "profile_start_time") or 0
        trace.stop = facts.get(environment, "profile_stop_time") or 0
    if (host := planes.get("/host:CPU")) is not None:
        _Reader(host, trace).read()
    return trace


class _Stats:
    """A lookup by name of the stats, or attributes, of one plane and its events."""

    def __init__(self, plane: Any) -> None:
        self._texts = {number: about.name for number, about in plane.stat_metadata.items()}
        self._numbers = {text: number for number, text in self._texts.items()}

    def get(self, owner: Any, name: str) -> Any:
        number = self._numbers.get(name)
        for stat in owner.stats:
            if stat.metadata_id == number:
                kind = stat.WhichOneof("value")
                return self._texts[stat.ref_value] if kind == "ref_value" else getattr(stat, kind)
        return None


class _Reader:
    """A parser that fills a `Trace` from the raw events of a host's plane."""

    def __init__(self, plane: Any, trace: Trace) -> None:
        self._plane = plane
        self._trace = trace
        self._stats = _Stats(plane)
        self._meanings: dict[int, tuple[_Role, str, str] | None] = {}
        self._launched: dict[int, Event] = {}
        self._done: dict[int, int] = {}
        self._raw_ops: list[tuple[Event, Any]] = []

    def read(self) -> None:
        for line in self._plane.lines:
            self._read_thread(line)
        for link, op in self._launched.items():
            op.end = max(op.start, self._done.get(link, self._trace.stop))
        # Only these few ops' shapes are read, since that takes long.
        consumers = {op.consumer for op in self._trace.ops}
        for op, raw in self._raw_ops:
            if op.name in consumers or op.type.startswith("Collective"):
                op.shapes = self._stats.get(raw, "shape") or ""

    def _read_thread(self, line: Any) -> None:
        trace, meanings, origin = self._trace, self._meanings, self._trace.start + line.timestamp_ns
        op: Event | None = None
        dispatches: list[tuple[Any, int, int]] = []
        previous: _Role | None = None
        eager_type, call = "", 0
        unstarted: tuple[str, Event] | None = None  # a function whose executor has not shown its call's number yet
        for raw in line.events:  # in the order that they began
            if (number := raw.metadata_id) not in meanings:
                meanings[number] = self._meaning(raw)
            if not (meaning := meanings[number]):
                continue
            role, kind, name = meaning
            if role is _Role.OPS_OF_A_CALL:
                call = self._stats.get(raw, "id") or 0
                continue
            start = origin + raw.offset_ps // 1000
            end = start + raw.duration_ps // 1000
            if previous is _Role.WRAPPED_OP and role in (_Role.OP, _Role.EXECUTOR) and op and start <= op.end:
                trace.ops.pop()
            if role is _Role.WRAPPED_OP and previous is not _Role.LOCAL_OP:
                continue
            previous = role
            if role is _Role.EXECUTOR and unstarted and (number := self._stats.get(raw, "id")):
                if start <= unstarted[1].end:
                    trace.calls[number], unstarted[1].call = unstarted[0], number
                unstarted = None
            if role is _Role.WRAPPED_OP:
                trace.ops.append(op := Event(eager_type, eager_type, start, end))
            elif role is _Role.OP:
                # A collective is reported a second time, by the thread that carries it out.
                if not (kind.startswith("Collective") and self._stats.get(raw, "frame_id") is not None):
                    trace.ops.append(op := self._op(raw, Event(kind, name, start, end, call=call)))
            elif role is _Role.ASYNC_START:
                if op and start <= op.end:
                    self._launched[self._stats.get(raw, "_p")] = op
            elif role is _Role.ASYNC_DONE:
                self._done[self._stats.get(raw, "_c")] = start
            elif role is _Role.DISPATCH:
                dispatches.append((raw, start, end))
            elif role in (_Role.LOCAL_OP, _Role.LOCAL_FUNCTION):
                if dispatches and start <= dispatches[-1][2]:
                    dispatches.pop()
                eager_type = kind
                if role is _Role.LOCAL_FUNCTION:
                    trace.functions.append(Event("", name, start, end))
                    unstarted = kind, trace.functions[-1]
            elif role is _Role.FUNCTION_PART:
                unstarted = kind, Event("", name, start, end)
            elif role is _Role.SESSION_STEP:
                trace.remote_calls.append(Event("", "Session.run", start, end))
            elif role is _Role.PYTHON_CALL and str(self._stats.get(raw, "tf_function_call")).startswith("traced"):
                trace.traced.add(name)
        for raw, start, end in dispatches:
            name = str(self._stats.get(raw, "eager_op"))
            function = _FUNCTION.fullmatch(name)
            trace.remote_calls.append(Event("", function["name"] if function else name, start, end))

    def _op(self, raw: Any, op: Event) -> Event:
        if op.type in _EXCHANGES:
            op.key, op.producer, op.consumer = (self._stats.get(raw, name) or "" for name in ("key", "from", "to"))
        else:
            self._raw_ops.append((op, raw))
        return op

    def _meaning(self, raw: Any) -> tuple[_Role, str, str] | None:
        """The role, type and name of all events that share this one's metadata. A function's type is its full name."""
        text = self._plane.event_metadata[raw.metadata_id].name
        if text in _ROLES:
            return _ROLES[text], "", ""
        if text.startswith("EagerLocalExecute"):
            executed = text.partition(": ")[2]
            if not (function := _FUNCTION.fullmatch(executed)):
                return _Role.LOCAL_OP, _EXCHANGES.get(executed, executed), executed
            if not function["part"]:
                return _Role.LOCAL_FUNCTION, executed, function["name"]
            self._trace.parts.add(function["name"])
            return _Role.FUNCTION_PART, executed.removesuffix(function["part"]), function["name"]
        if text.startswith("RunStep/Client"):
            return _Role.SESSION_STEP, "", ""
        if (op := _OP.fullmatch(text)) and op_def_registry.get(op["type"]):
            kind = _EXCHANGES.get(op["type"]) or _ONEDNN_PREFIX.sub("", op["type"])
            return _Role.OP, kind, kind if op["name"] == op["type"] else op["name"]
        if self._stats.get(raw, "tf_function_call"):
            return _Role.PYTHON_CALL, "", text
        return None

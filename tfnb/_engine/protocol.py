"""What the notebook and a task send each other: a task's configuration, requests, replies, and kinds of message."""

import bdb
import re
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from .._errors import Error
from .._util import cells
from .._util.frames import cell_name, shown_frames
from .._util.hints import Scope, hint_for_error
from .._util.logfilter import without_restart_advice
from .modules import Copy, NotebookModules

# TensorFlow quotes where a node was defined, beginning with the frames of the engine.
_QUOTED_ENGINE_FRAMES = re.compile(
    rf'^ +File "<string>", line 1, in <module>\n(?s:.*?){re.escape(cells.__file__)}".*\n', re.MULTILINE
)
_LONGEST_MESSAGE = 20_000

# It runs around a request's code on the task, and calls its argument with what it has found.
Observer = Callable[[Callable[[Any], None]], AbstractContextManager[None]]

# On ipyparallel's control socket, from the notebook.
COMMAND = "tfnb_command"
# On iopub, from a task. Each belongs to the request that is running.
STARTED = "tfnb_started"  # from here on, SIGINT interrupts the request
MODULES = "tfnb_modules"  # those that differ from the notebook's, before the code runs
QUESTION = "tfnb_question"  # the answer is a command
POINTS = "tfnb_points"  # names, and for each a buffer of doubles (step, value, step, ...)


@dataclass(frozen=True)
class TaskConfig:
    """What a task is told when it starts. It crosses to the task's process as JSON."""

    name: str
    is_chief: bool
    servers: dict[str, list[str]]
    collective_servers: dict[str, list[str]]  # the second set of ports, as in TF_CONFIG
    cpus: int
    threads: int | None
    engine_id: str
    connection: dict[str, Any]
    profile_dir: str
    status_path: str


@dataclass(frozen=True)
class Request:
    """One thing for a task to do."""

    action: Literal["greet", "show", "evaluate", "call", "push", "pull", "debug"]
    text: str = ""  # a cell's body, or the name to pull
    first_line: str | None = None
    label: str = ""
    search_path: tuple[str, ...] = ()
    modules: NotebookModules = field(default_factory=NotebookModules)
    tf1: bool = False
    in_background: bool = False
    collective_round: int | None = None  # set when the workers must first start their collectives afresh
    observer: Observer | None = None

    @property
    def runs_code(self) -> bool:
        return self.action in ("show", "evaluate", "call")

    @property
    def filename(self) -> str:
        return f"<{self.label}>"


@dataclass(frozen=True)
class Failure:
    """An exception that was raised on a task."""

    kind: str
    message: str
    trace: str = ""  # everything that Python prints above the last line
    missing_name: str | None = None
    hint: str | None = None
    own_error: tuple[str, str] | None = None  # the cause and the fix, if it is a tfnb.Error
    is_abort: bool = False  # it is TensorFlow's AbortedError, or was raised because of one

    @classmethod
    def of(cls, error: BaseException) -> Self:
        if isinstance(error, bdb.BdbQuit):
            return cls(
                "BdbQuit", "the debugger was quit before the cell's end", hint="To let it go on, leave with `c`."
            )
        report = traceback.TracebackException.from_exception(error)
        _drop_hidden_frames(report)
        text, ending = "".join(report.format()), list(report.format_exception_only())
        trace = text.removesuffix("".join(ending))
        message = "\n".join([str(report), *map(str, getattr(error, "__notes__", ()))]).strip()
        if isinstance(error, SyntaxError):
            trace, message = trace + "".join(ending[:-1]), error.msg
        trace, message = _with_cell_names(trace), _with_cell_names(_QUOTED_ENGINE_FRAMES.sub("", message))
        if len(message) > _LONGEST_MESSAGE:
            message = f"{message[:_LONGEST_MESSAGE]}... ({len(message):,} characters in all)"
        return cls(
            kind=type(error).__name__,
            message=without_restart_advice(message),
            trace=trace,
            missing_name=error.name if isinstance(error, NameError) else None,
            hint=hint_for_error(error, Scope.TASK),
            own_error=(error.cause, error.fix) if isinstance(error, Error) else None,
            is_abort=_is_abort(error),
        )

    @property
    def headline(self) -> str:
        return f"{self.kind}: {self.message}" if self.message else self.kind


@dataclass(frozen=True)
class Reply:
    """How a request ended. Any value follows it, serialized."""

    failure: Failure | None = None
    value_text: str | None = None
    differing_modules: dict[str, Copy] = field(default_factory=dict)
    observation: Any = None  # of the request's observer


def _is_abort(error: BaseException) -> bool:
    chain = [error]
    for link in chain:
        chain += [earlier for earlier in (link.__cause__, link.__context__) if earlier and earlier not in chain]
    return any(type(link).__name__ == "AbortedError" for link in chain)


def _with_cell_names(text: str) -> str:
    return re.sub(r'File "([^"]*)"', lambda found: cell_name(found[1]) or found[0], text)


def _drop_hidden_frames(report: traceback.TracebackException) -> None:
    report.stack[:] = shown_frames(report.stack)
    context = report.__context__
    if context and context.stack and all("/tensorflow/python/" in frame.filename for frame in context.stack):
        report.__suppress_context__ = True  # TensorFlow raises many errors a second time, with more detail
    for earlier in (report.__cause__, context):
        if earlier:
            _drop_hidden_frames(earlier)

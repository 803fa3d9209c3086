"""An exception on a task, as plain data with the user's own lines."""

from __future__ import annotations

import bdb
import re
import traceback
from dataclasses import dataclass

from .._util import cells
from .._util.frames import cell_name, shown_frames
from .._util.hints import hint_for, keras_hint_for

# TensorFlow quotes where a node was defined, beginning with the frames of the engine.
_QUOTED_PLUMBING = re.compile(
    rf'^ +File "<string>", line 1, in <module>\n(?s:.*?){re.escape(cells.__file__)}".*\n', re.MULTILINE
)
_LONGEST_MESSAGE = 20_000


@dataclass(frozen=True)
class Failure:
    kind: str
    message: str
    trace: str = ""  # everything that Python prints above the last line
    missing_name: str | None = None
    hint: str | None = None

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        if isinstance(error, bdb.BdbQuit):
            return cls(
                "BdbQuit", "the debugger was quit before the cell's end", hint="To let it go on, leave with `c`."
            )
        report = traceback.TracebackException.from_exception(error)
        _drop_plumbing(report)
        text, ending = "".join(report.format()), list(report.format_exception_only())
        trace = text.removesuffix("".join(ending))
        message = "\n".join([str(report), *map(str, getattr(error, "__notes__", ()))]).strip()
        if isinstance(error, SyntaxError):
            trace, message = trace + "".join(ending[:-1]), error.msg
        trace, message = _with_cell_names(trace), _with_cell_names(_QUOTED_PLUMBING.sub("", message))
        if len(message) > _LONGEST_MESSAGE:
            message = f"{message[:_LONGEST_MESSAGE]}... ({len(message):,} characters in all)"
        from_tensorflow = type(error).__module__.startswith("tensorflow.")
        return cls(
            kind=type(error).__name__,
            message=message,
            trace=trace,
            missing_name=error.name if isinstance(error, NameError) else None,
            hint=hint_for(message) if from_tensorflow else keras_hint_for(error),
        )

    @property
    def headline(self) -> str:
        return f"{self.kind}: {self.message}" if self.message else self.kind


def _with_cell_names(text: str) -> str:
    return re.sub(r'File "([^"]*)"', lambda found: cell_name(found[1]) or found[0], text)


def _drop_plumbing(report: traceback.TracebackException) -> None:
    report.stack[:] = shown_frames(report.stack)
    context = report.__context__
    if context and context.stack and all("/tensorflow/python/" in frame.filename for frame in context.stack):
        report.__suppress_context__ = True  # TensorFlow raises many errors a second time, with more detail
    for earlier in (report.__cause__, context):
        if earlier:
            _drop_plumbing(earlier)

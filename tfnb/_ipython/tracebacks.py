"""Keeps tfnb's own frames out of the tracebacks of users' errors and interrupts, and adds a hint to some."""

import sys
from traceback import extract_tb
from types import TracebackType
from typing import Any

from .._client.client import client
from .._util import cells
from .._util.frames import PACKAGE_FOLDER, is_in, steps_of, traceback_of
from .._util.hints import Scope, hint_for_error, session_frames

_INTERCEPTORS = tuple(f"{PACKAGE_FOLDER}{part}/" for part in ("_tf", "_client", "_keras", "_patches"))
_NOT_YET = "Not yet: "  # how an exercise's check begins its reason


def show_tidied(showtraceback: Any, exc_tuple: Any = None, *args: Any, **kwargs: Any) -> None:
    """Calls the shell's own `showtraceback` with a tidied traceback."""
    kind, error, traceback = exc_tuple or sys.exc_info()
    if error is not None and traceback is not None:
        # Native code raises some OpErrors itself, as when it copies a constant. A session may call other servers.
        if client.annotator and not session_frames(error):
            client.annotator.annotate(error)
        if (hint := hint_for_error(error, Scope.NOTEBOOK)) and not getattr(error, "__notes__", None):
            error.add_note(f"tfnb: {hint}")
        tidied = _tidied(error, traceback)
        if isinstance(error, KeyboardInterrupt) and _ends_at_a_cell_magic(tidied):
            # Its one frame would show tfnb's code, or the whole cell as a string on one line.
            vars(error)["_render_traceback_"] = lambda: ["\x1b[31mKeyboardInterrupt\x1b[0m"]
        elif isinstance(error, AssertionError) and str(error).startswith(_NOT_YET):
            # The lines around it would show the check's other reasons too.
            vars(error)["_render_traceback_"] = lambda: [str(error)]
        if tidied is not traceback:
            exc_tuple = kind, error.with_traceback(tidied), tidied
            # A syntax error in a magic's body has no frames to show.
            kwargs["running_compiled_code"] = tidied.tb_next is not None
    showtraceback(exc_tuple, *args, **kwargs)


def shows_notes(shell: Any) -> bool:
    """Whether this release of IPython shows what ``add_note`` has added to an error."""
    error = ValueError()
    error.add_note("a note")
    return "a note" in "".join(shell.InteractiveTB.get_exception_only(ValueError, error))


def show_with_notes(show: Any, kind: type, error: BaseException, lines: Any) -> None:
    # Colab passes an object of its own for an ImportError.
    show(kind, error, [*lines, *map(str, getattr(error, "__notes__", ()))] if isinstance(lines, list) else lines)


def _tidied(error: BaseException, traceback: TracebackType) -> TracebackType:
    """The traceback without tfnb's frames. IPython skips the first; in a magic's body, one of tfnb's is that."""
    steps: list[TracebackType] = []
    for step in steps_of(traceback):
        steps = [step] if step.tb_frame.f_code is cells.execute.__code__ else [*steps, step]
    if isinstance(error, SyntaxError) and error.filename and steps[0] is not traceback:
        if not any(step.tb_frame.f_code.co_name == "<module>" for step in steps):
            steps = steps[:1]
    elif isinstance(error, KeyboardInterrupt):
        # TensorFlow's error about the connection that tfnb broke, in order to free a blocked op, is hidden.
        if type(error.__context__).__module__.partition(".")[0] in ("tensorflow", "tfnb"):
            error.__suppress_context__ = True
        ours = [i for i, step in enumerate(steps) if i and is_in(step, PACKAGE_FOLDER)]
        steps = steps[: ours[0]] if ours else steps
        # TensorFlow's frames say nothing of what was awaited, and IPython takes up to a second to parse them.
        while len(steps) > 2 and steps[-1].tb_frame.f_globals.get("__name__", "").startswith("tensorflow."):
            steps.pop()
    steps = steps[:1] + [step for step in steps[1:] if not is_in(step, _INTERCEPTORS)]
    is_whole = len(steps) == len(steps_of(traceback)) and all(step.tb_lineno for step in steps)
    return traceback if is_whole else traceback_of(steps) or traceback


def _ends_at_a_cell_magic(traceback: TracebackType) -> bool:
    if traceback.tb_frame.f_code is cells.execute.__code__:  # whether the body had yet to start
        return not any(step.tb_frame.f_code.co_name == "<module>" for step in steps_of(traceback))
    lines = (frame.line or "" for frame in extract_tb(traceback) if "/IPython/" not in frame.filename)
    return [line.startswith("get_ipython().run_cell_magic('tf") for line in lines] == [True]

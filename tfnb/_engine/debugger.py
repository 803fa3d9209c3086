"""``input()`` and pdb on a task, through the notebook's own input box."""

import bdb
import builtins
import code
import contextlib
import getpass
import pdb
import sys
import traceback
from types import FrameType
from typing import Any

from .._errors import Error
from .._patches.catalogue import PROMPTS
from .._util.frames import cell_name, is_users
from . import control


def install() -> None:
    PROMPTS.replace(builtins, "input", lambda prompt="": _read_line(str(prompt), secret=False))
    PROMPTS.replace(getpass, "getpass", lambda prompt="Password: ", stream=None: _read_line(prompt, secret=True))
    PROMPTS.replace(pdb, "set_trace", _set_trace)
    # Python's own hook calls pdb.set_trace, unless PYTHONBREAKPOINT says otherwise.
    PROMPTS.replace(sys, "breakpointhook", sys.__breakpointhook__)


def _read_line(prompt: str, secret: bool) -> str:
    if control.is_in_background():
        raise Error(
            "Code that runs in the background has nobody to answer input().",
            "Run it in the foreground, or send it the value with %tfpush.",
        )
    if (line := control.ask("stdin", prompt=prompt, secret=secret)) is None:
        raise EOFError
    return line


def _set_trace(*, header: str | None = None, **_: Any) -> None:
    debugger = _Debugger()
    if header:
        debugger.message(header)
    debugger.set_trace(sys._getframe(1))


def stop_stepping() -> None:
    """Ends any tracing: a breakpoint that was set with `b` would slow, and stop, the engine's own code."""
    if isinstance(getattr(sys.gettrace(), "__self__", None), _Debugger):
        sys.settrace(None)
        bdb.Breakpoint.clearBreakpoints()


def post_mortem(error: BaseException) -> None:
    debugger = _Debugger()
    debugger.message("".join(traceback.format_exception_only(error)).rstrip()[:2000])
    debugger.reset()
    debugger.interaction(None, error.__traceback__)


class _Console:
    """pdb's stdin and stdout. What it writes travels with its next prompt, so the two stay in order."""

    def __init__(self) -> None:
        self._unsent: list[str] = []

    def write(self, text: str) -> int:
        self._unsent.append(text)
        return len(text)

    def flush(self) -> None:
        pass

    def readline(self) -> str:
        text, _, prompt = self._take().rpartition("\n")
        line = control.ask("stdin", text=text, prompt=prompt, keep_turn=True)
        return "" if line is None else f"{line}\n"

    def leave(self, keep_turn: bool) -> None:
        control.ask("stdin", text=self._take().rstrip("\n"), keep_turn=keep_turn)

    def _take(self) -> str:
        text, self._unsent = "".join(self._unsent), []
        return text


class _Interpreter(code.InteractiveConsole):
    """pdb's ``interact``, which a word can end: an input box may have no way to send the end of a file."""

    def __init__(self, names: dict[str, Any], console: _Console) -> None:
        super().__init__(names)
        self._console = console

    def write(self, data: str) -> None:
        self._console.write(data)

    def raw_input(self, prompt: str = "") -> str:
        self.write(prompt)
        line = self._console.readline()
        if not line or line.strip() in ("exit", "quit"):
            raise EOFError
        return line.removesuffix("\n")

    def run(self) -> None:
        hooks = sys.displayhook, sys.excepthook
        sys.displayhook, sys.excepthook = sys.__displayhook__, sys.__excepthook__
        try:
            with contextlib.redirect_stdout(self._console), contextlib.suppress(SystemExit):
                self.write("*interactive* (exit returns to the debugger)\n")
                more = False
                with contextlib.suppress(EOFError):
                    while True:  # not interact(), which would swallow an interrupt
                        more = self.push(self.raw_input("... " if more else ">>> "))
        finally:
            sys.displayhook, sys.excepthook = hooks


class _Debugger(pdb.Pdb):
    """pdb, with the notebook's input box for its console."""

    def __init__(self) -> None:
        self._console = _Console()
        console: Any = self._console
        super().__init__(stdin=console, stdout=console, skip=["tfnb.*"], nosigint=True, readrc=False)

    def get_stack(self, frame: Any, trace: Any) -> tuple[list[tuple[FrameType, int]], int]:
        """Leaves out the engine. After an error, begins at the user's line and not deep in TensorFlow."""
        stack, index = super().get_stack(frame, trace)
        users = [at for at, (entry, _) in enumerate(stack) if is_users(entry.f_code.co_filename)] or [0]
        return stack[users[0] :], max(0, (index if frame else users[-1]) - users[0])

    def format_stack_entry(self, frame_lineno: tuple[FrameType, int], lprefix: str = ": ") -> str:
        file = frame_lineno[0].f_code.co_filename
        return super().format_stack_entry(frame_lineno, lprefix).replace(file, cell_name(file) or file, 1)

    def interaction(self, frame: Any, trace: Any) -> None:
        if frame and not any(is_users(entry.f_code.co_filename) for entry, _ in traceback.walk_stack(frame)):
            self.set_continue()  # a step past the cell's last line
            return
        super().interaction(frame, trace)
        self._console.leave(keep_turn=self.quitting or self.stoplineno != -1)  # -1: continue

    def do_interact(self, arg: str) -> None:
        """interact

        Start a Python prompt with the names of the current frame. `exit` returns to the debugger.
        """
        assert self.curframe
        names = {**self.curframe.f_globals, **self.curframe.f_locals, "exit": sys.exit, "quit": sys.exit}
        _Interpreter(names, self._console).run()

    def _cmdloop(self) -> None:
        """Lets KeyboardInterrupt through. pdb's own would go on to ask a notebook that has stopped listening."""
        self.cmdloop()

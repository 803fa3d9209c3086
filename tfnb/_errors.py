"""tfnb's exceptions."""

import sys


class Error(Exception):
    """The base of tfnb's exceptions. `cause` says what went wrong, and `fix` what to do; it may be empty.

    The message is the two on separate lines, unless `message` arranges them in another way.
    """

    __module__ = "tfnb"

    def __init__(self, cause: str, fix: str = "", *, message: str = "") -> None:
        super().__init__(message or (f"{cause}\n{fix}" if fix else cause))
        self.cause = cause
        self.fix = fix

    def _render_traceback_(self) -> list[str]:
        # IPython shows these lines in place of a traceback through tfnb.
        return [f"\x1b[31mtfnb.{type(self).__name__}\x1b[0m: {self}"]


class TaskError(Error):
    """An error in code that was sent to tasks: it raised, was cut short, or lost its task."""

    __module__ = "tfnb"


def require_supported_platform() -> None:
    if sys.platform == "win32":
        raise Error(
            "tfnb does not run on native Windows: it needs POSIX processes and signals.",
            "Run Jupyter inside WSL, the Windows Subsystem for Linux: https://learn.microsoft.com/windows/wsl/install",
        )

"""tfnb's logger. Python prints its warnings and errors; the setting TFNB_LOG writes every record to a file."""

import logging
import platform
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from .._errors import Error
from .._version import __version__
from . import settings

T = TypeVar("T")

log = logging.getLogger("tfnb")

_FORMAT = "%(asctime)s %(levelname)s %(process)d %(threadName)s: %(message)s"
_file: logging.FileHandler | None = None


def apply_log_setting() -> None:
    """Starts, moves or ends the debug log, as TFNB_LOG now says."""
    global _file
    path = settings.log_file()
    if path == (_file.baseFilename if _file else None):
        return
    try:
        old, _file = _file, logging.FileHandler(path, encoding="utf-8", errors="backslashreplace") if path else None
    except OSError as error:
        raise Error(f"TFNB_LOG names {path}, which can't be written: {error.strerror}.", "Name another file.") from None
    assert logging.lastResort
    if old:
        log.removeHandler(old)
        log.removeHandler(logging.lastResort)
        old.close()
    log.setLevel(logging.DEBUG if _file else logging.NOTSET)
    log.propagate = not _file  # else a handler of the root logger would print every record in the notebook
    if _file:
        _file.setFormatter(logging.Formatter(_FORMAT))
        log.addHandler(_file)
        log.addHandler(logging.lastResort)
        log.info("tfnb %s, Python %s, %s", __version__, sys.version.split()[0], platform.platform())


def call_logged(callback: Callable[..., T], *args: Any) -> T | None:
    """Calls back, and logs an exception in place of raising it, so that a thread that serves others goes on."""
    try:
        return callback(*args)
    except Exception:
        log.exception("tfnb failed in %s", getattr(callback, "__qualname__", callback))
        return None


def forward_log(send: Callable[..., None]) -> logging.Handler:
    """Sends a helper process's records to its parent, as ``send(log=text, level=level)``."""

    class Forwarder(logging.Handler):
        """A handler that sends each record on."""

        def emit(self, record: logging.LogRecord) -> None:
            send(log=self.format(record), level=record.levelno)

    log.addHandler(handler := Forwarder())
    log.setLevel(logging.DEBUG)
    return handler

"""A script's process: what ``python script.py args`` does, in a Python that may already be running."""

from __future__ import annotations

import builtins
import functools
import json
import os
import pkgutil
import subprocess
import sys
import threading
import traceback
import types
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

import wrapt

from .._launch.entry import OrderlyExit
from .._launch.status import Status
from . import hooks


def run(settings: dict[str, Any]) -> None:
    script, note, pid = Path(settings["path"]), Path(settings["note"]), os.getpid()

    def tell(news: Status) -> None:
        if os.getpid() == pid and threading.current_thread() is threading.main_thread():
            news.write(note)

    search_path = _plain_search_path()
    hooks.bequeath(settings["tf1"])
    hooks.install()
    wrapt.register_post_import_hook(lambda tf: _before_join(tf, lambda: tell(Status(joined=True))), "tensorflow")
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()  # a fork copies NumPy's state; Python's own generator reseeds itself
    if matplotlib := sys.modules.get("matplotlib"):
        matplotlib.rcParams["backend"] = os.environ["MPLBACKEND"]  # Keras has imported it, under the kernel's
    sys.argv[:] = settings["argv"]
    sys.path[:] = [str(script.resolve().parent), *search_path]
    _forget_modules_hidden_by(sys.path[0])
    ending = _execute(script, _new_main_module(script))
    # A failed task can be slow to exit: MultiWorkerMirroredStrategy's destructor waits for the other workers.
    tell(ending)
    raise OrderlyExit(ending.status)


def _plain_search_path() -> list[str]:
    """A fresh Python's sys.path. This process's own is the notebook's, with whatever that has added."""
    command = [sys.executable, "-P", "-c", "import json, sys; print(); print(json.dumps(sys.path))"]
    return json.loads(subprocess.check_output(command).splitlines()[-1])


def _before_join(tf: Any, announce: Callable[[], None]) -> None:
    original = tf.distribute.Server.join

    @functools.wraps(original)
    def join(self: Any) -> None:
        announce()
        original(self)

    tf.distribute.Server.join = join


def _forget_modules_hidden_by(folder: str) -> None:
    """A script's own comm.py or profile.py comes before the one that tfnb happens to have loaded."""
    own = {module.name for module in pkgutil.iter_modules([folder])} - {"tfnb", "__main__"}
    for name, module in list(sys.modules.items()):
        origin = getattr(module, "__file__", None) if name.partition(".")[0] in own else None
        if origin and not origin.startswith(folder + os.sep + name.partition(".")[0]):
            del sys.modules[name]


def _new_main_module(script: Path) -> types.ModuleType:
    """Not runpy, which takes the module away again before atexit handlers and other threads have run."""
    main = types.ModuleType("__main__")
    loader = SourceFileLoader("__main__", str(script))
    vars(main).update(__file__=str(script), __builtins__=builtins, __loader__=loader, __cached__=None)
    sys.modules["__main__"] = main
    if "__mp_main__" in sys.modules:  # multiprocessing's name for it
        sys.modules["__mp_main__"] = main
    return main


def _execute(script: Path, main: types.ModuleType) -> Status:
    try:
        exec(compile(script.read_bytes(), script, "exec", dont_inherit=True), vars(main))
    except SystemExit as request:
        if isinstance(request.code, int | None):
            return Status(status=(request.code or 0) & 0xFF)
        print(request.code, file=sys.stderr)
        return Status(status=1)
    except BaseException as error:
        assert error.__traceback__
        error.__traceback__ = error.__traceback__.tb_next  # without this frame
        sys.excepthook(type(error), error, error.__traceback__)
        return Status(status=1, error="".join(traceback.format_exception(error)))
    return Status()

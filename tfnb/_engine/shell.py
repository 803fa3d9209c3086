"""A task's IPython shell, and a cell run in it as a notebook would run it."""

import asyncio
import contextlib
import functools
import sys
from collections.abc import Coroutine, Iterator
from typing import Any

import wrapt
from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult

from .._patches.catalogue import PROGRESS_BARS, SHELL_ERRORS, SHELL_EXIT, SHELL_RESET
from .._util import cells
from . import serialize, streams
from .protocol import Request

_predefined: dict[str, Any] = {}


def install(shell: Any, predefined: dict[str, Any]) -> None:
    """Adapts the shell to a task. The `predefined` names come back whenever they are deleted."""

    def init_user_ns(original: Any) -> None:
        original()
        _predefine(shell)

    def print_traceback(_: object, __: object, lines: list[str]) -> None:
        print("\n".join(lines), file=sys.stderr)

    _predefined.update(predefined)
    SHELL_EXIT.replace(type(shell.exiter), "__call__", staticmethod(sys.exit))
    SHELL_EXIT.replace(shell, "ask_exit", sys.exit)
    SHELL_RESET.wrap(shell, "init_user_ns", init_user_ns)
    SHELL_ERRORS.replace(shell, "_showtraceback", print_traceback)
    shell.init_user_ns()
    wrapt.register_post_import_hook(_use_text_bars, "tqdm.autonotebook")


def _predefine(shell: Any) -> None:
    shell.user_ns_hidden.update(_predefined)
    for name, value in _predefined.items():
        shell.user_ns.setdefault(name, value)


def _use_text_bars(autonotebook: Any) -> None:
    for name in ("tqdm", "trange"):
        PROGRESS_BARS.replace(autonotebook, name, getattr(sys.modules["tqdm.std"], name))


@contextlib.contextmanager
def executing(shell: Any, request: Request) -> Iterator[ExecutionResult]:
    """Fires IPython's events around a request: for a cell all four, and else those of a silent execution."""
    is_cell = request.action in ("show", "evaluate")
    result = ExecutionResult(ExecutionInfo(request.text, False, False, True, None))
    _predefine(shell)
    with shell.builtin_trap:
        shell.events.trigger("pre_execute")
        if is_cell:
            with contextlib.suppress(Exception):  # the cell itself will raise that
                result.info.transformed_cell = shell.transform_cell(request.text)
            shell.events.trigger("pre_run_cell", result.info)
        try:
            yield result
        except BaseException as error:
            result.error_in_exec = error
            raise
        finally:
            streams.take_back()
            shell.events.trigger("post_execute")  # matplotlib shows its figures here
            if is_cell:
                shell.events.trigger("post_run_cell", result)


def run_cell(shell: Any, request: Request) -> Any:
    """Runs the request's text, and returns its last value."""

    def register(source: str) -> str:
        serialize.remember_source(request.filename, source.splitlines(keepends=True))
        return request.filename

    return cells.execute(shell, request.text, request.first_line, register, _run_coroutine)


@functools.cache
def _event_loop() -> asyncio.AbstractEventLoop:
    return asyncio.new_event_loop()


def _run_coroutine(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Runs a cell's top-level ``await`` on a loop of its own. The engine's loop stands still during a request."""
    engines, loop = asyncio.get_running_loop(), _event_loop()
    task = loop.create_task(coroutine)
    asyncio._set_running_loop(None)
    try:
        return loop.run_until_complete(task)
    finally:
        if task.cancel():  # it was interrupted
            loop.run_until_complete(asyncio.wait([task]))
        asyncio._set_running_loop(engines)

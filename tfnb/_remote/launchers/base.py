"""What differs between SSH and Slurm: how hosts are got, and how an agent is started on one."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Protocol

from ..._errors import Error
from ..._version import __version__
from .. import protocol
from ..client import Disconnect

PYTHON_FIX = "Name the Python that has tfnb there with --python PATH, or with the setting TFNB_REMOTE_PYTHON."


class Transport(Protocol):
    name: str
    fix_hint: str  # for a lost host, if a restart of its tasks won't do
    environment: dict[str, str]  # of the command
    farewell: list[str]  # what an agent runs last, when the notebook is gone

    def acquire(self, raise_if_cancelled: Callable[[], object]) -> list[str]:
        """The hosts' names."""

    def command(self, host: str) -> list[str]: ...

    def refusal(self, host: str, loss: Disconnect) -> Error:
        """Why no agent started."""

    def cause_of(self, host: str, loss: Disconnect) -> str:
        """Why a link that had worked came to an end, as a clause."""

    def release(self) -> None: ...


def quoted(words: str, lines: int = 6) -> str:
    return "".join(f"\n    {line}" for line in [line for line in words.splitlines() if line.strip()][-lines:])


def python_trouble(host: str, python: str, loss: Disconnect) -> Error:
    """The host was reached, and the agent did not start."""
    if other := re.search(rf"^{protocol.OTHER_VERSION} (.*)", loss.words, re.MULTILINE):
        return Error(f"{host} has tfnb {other[1].strip()}, and the notebook has {__version__}.", same_version(python))
    if re.search(r"No module named '?tfnb", loss.words):
        return Error(f"tfnb is not installed for {python} on {host}.", f"Install it there. {PYTHON_FIX}")
    of_python = "\n".join(line for line in loss.words.splitlines() if python.removeprefix("~") in line)
    if "Traceback" not in loss.words and re.search("No such file|not found|Permission denied|a directory", of_python):
        return Error(f"{host} has no Python at {python}:{quoted(of_python, 2)}", PYTHON_FIX)
    return Error(
        f"tfnb could not be started on {host} (exit code {loss.code}):{quoted(loss.words) or ' it said nothing.'}",
        f"Check that this works there: {python} -c 'import tfnb._remote.agent'",
    )


def same_version(python: str) -> str:
    return f"Install the notebook's version for {python} there, or name another Python with --python PATH."

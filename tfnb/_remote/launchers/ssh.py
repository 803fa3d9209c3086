"""Hosts that the user's own ssh reaches, with the user's own configuration."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Callable, Sequence

from ..._errors import Error
from ..._util import settings
from .. import protocol
from ..client import Disconnect
from . import base

_SSH_FAILED = 255
_OPTIONS = (
    "BatchMode=yes",  # a notebook has no terminal to type a password on
    "ConnectTimeout=10",
    # Settings for a login, which would break this command or be broken when it is killed. A master connection
    # that is already open is still used.
    "RemoteCommand=none",
    "ClearAllForwardings=yes",
    "ControlMaster=no",
)


class Ssh:
    name = "ssh"
    fix_hint = ""

    def __init__(self, hosts: Sequence[str], python: str) -> None:
        self.environment = dict(os.environ)
        self.farewell: list[str] = []
        self._hosts = list(hosts)
        self._python = python
        self._ssh = settings.ssh_command()

    def acquire(self, raise_if_cancelled: Callable[[], object]) -> list[str]:
        if not shutil.which(self._ssh[0]):
            raise Error(f"There is no program {self._ssh[0]!r}.", "Install OpenSSH's client, or correct TFNB_SSH.")
        return self._hosts

    def command(self, host: str) -> list[str]:
        # ssh hands the command to the host's shell as one string. That is to expand nothing but a leading ~.
        home = "~/" if self._python.startswith("~/") else ""
        remote = f"exec {home}{shlex.join([self._python.removeprefix(home), *protocol.AGENT_ARGUMENTS])}"
        return [*self._ssh, "-T", *(f"-o{option}" for option in _OPTIONS), "--", host, remote]

    def refusal(self, host: str, loss: Disconnect) -> Error:
        said, login = base.quoted(loss.words, 3), shlex.join([*self._ssh, host])
        if loss.silent:
            return Error(f"{host} did not answer in time.{said}", f"Check that this returns by itself: {login} true")
        if loss.code != _SSH_FAILED:
            return base.python_trouble(host, self._python, loss)
        if re.search(r"Permission denied \(.*(password|keyboard-interactive)", loss.words):
            return Error(
                f"{host} asks for a password, and a notebook can't type one:{said}",
                f"Set up a key (ssh-copy-id {shlex.quote(host)}), or unlock yours with ssh-add.",
            )
        if re.search(r"Permission denied \(|authentication failures", loss.words):
            return Error(f"{host} does not accept your key:{said}", f"Make this work without a prompt: {login}")
        if "Host key verification failed" in loss.words:
            return Error(
                f"The host key of {host} is unknown, or has changed:{said}",
                f"Log in once from a terminal, and check the key: {login}",
            )
        return Error(f"{host} can't be reached:{said}", f"Check its name, and that this works in a terminal: {login}")

    def cause_of(self, host: str, loss: Disconnect) -> str:
        return f"the link to {host} {'fell silent' if loss.silent else 'was closed'}"

    def release(self) -> None:
        pass

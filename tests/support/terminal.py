"""The tfnb command, as a shell runs it."""

import subprocess
import sys

import psutil

from .kernel import TIMEOUT, user_environment
from .scripts import Folder

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


class Terminal(Folder):
    def __init__(self, path):
        super().__init__(path)
        self.started = []

    def begin(self, line, prefix=(), **variables):
        command = [*prefix, sys.executable, "-m", "tfnb", *line.split()]
        environment = user_environment(self.path, **variables)
        self.started.append(psutil.Popen(command, cwd=self.path, env=environment, **PIPES))
        return self.started[-1]

    def run(self, line, **variables):
        command = self.begin(line, **variables)
        output, errors = command.communicate(timeout=TIMEOUT)
        return command.returncode, output, errors

    def scratch_files(self):
        return list((self.path / "tmpdir").iterdir())

"""Small programs for `%tfrun` and `tfnb run`, and the processes that they leave."""

import textwrap

import psutil

from .kernel import wait_for
from .processes import is_running, own

HEADER = """\
import json, os, subprocess, sys, time
from pathlib import Path
config = json.loads(os.environ["TF_CONFIG"])
job, index = config["task"]["type"], config["task"]["index"]
def wait_for(name):
    while not Path(name).exists(): time.sleep(0.01)
def record(name, pid=None):
    Path(f"{name}.new").write_text(str(pid or os.getpid()))
    Path(f"{name}.new").rename(f"{name}.pid")
"""
SLEEPER = "[sys.executable, '-c', 'import time; time.sleep(600)']"
STUBBORN = f"""
    import signal
    for number in (signal.SIGINT, signal.SIGTERM): signal.signal(number, signal.SIG_IGN)
    record(f"{{job}}{{index}}")
    print("so far")
    record(f"daemon-{{job}}", subprocess.Popen({SLEEPER}, start_new_session=True).pid)
    time.sleep(600)
"""


class Folder:
    """A working directory for one test's scripts."""

    def __init__(self, path):
        self.path = path

    def write(self, source, name="script.py", header=HEADER):
        (self.path / name).write_text(header + textwrap.dedent(source))

    def process(self, name):
        wait_for((self.path / f"{name}.pid").exists, f"{name} to start")
        return own(int((self.path / f"{name}.pid").read_text()))

    def survivors(self):
        pids = {file.stem: int(file.read_text()) for file in self.path.glob("*.pid")}
        assert pids
        return [name for name, pid in pids.items() if psutil.pid_exists(pid) and is_running(psutil.Process(pid))]

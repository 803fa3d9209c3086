"""A real Jupyter kernel, driven as a front end drives it."""

import ast
import contextlib
import os
import queue
import re
import shutil
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import psutil
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpec

PATIENCE = 120
WIDGET = "application/vnd.jupyter.widget-view+json"


def wait_for(condition, what, timeout=PATIENCE):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return result


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def user_environment(home, **extra):
    """This environment, with folders of its own and nothing that tells ipykernel of pytest."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "TFNB_"))}
    for name in ("TMPDIR", "IPYTHONDIR"):
        environment[name] = str(home / name.lower())
        Path(environment[name]).mkdir(exist_ok=True)
    return environment | extra


class Cell:
    """What a front end knows of one cell."""

    def __init__(self):
        self.outputs = []  # as a saved notebook would have them, with updates applied
        self.widget_html = []  # every state that its widgets have shown
        self.pictures = []  # likewise, of their curves
        self.error = None
        self.done = False

    @property
    def text(self):
        """Everything that a reader with no widgets sees, the error included."""
        parts = [output.get("text") or output.get("data", {}).get("text/plain", "") for output in self.outputs]
        return "\n".join([*filter(None, parts), *([self.traceback] if self.error else [])])

    @property
    def traceback(self):
        return re.sub(r"\x1b\[[0-9;]*m", "", "\n".join(self.error["traceback"]))

    @property
    def stderr(self):
        return "".join(output["text"] for output in self.outputs if output.get("name") == "stderr")

    def data(self, mime):
        return [output["data"][mime] for output in self.outputs if output.get("data", {}).get(mime)]


class Kernel:
    def __init__(self, python=sys.executable, prefix=(), **environment):
        # Short, because Unix sockets live under it.
        self.home = Path(tempfile.mkdtemp(prefix="kernel-"))
        self.tmp = self.home / "tmpdir"
        self.cwd = self.home / "work"
        self.cwd.mkdir()
        self.manager = KernelManager(transport="ipc", ip=str(self.home / "socket"))
        argv = [*prefix, python, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        self.manager._kernel_spec = KernelSpec(argv=argv, language="python")
        self.log = self.home / "kernel.log"
        self._log_file = log = self.log.open("w")
        self.manager.start_kernel(env=user_environment(self.home, **environment), cwd=self.cwd, stdout=log, stderr=log)
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(PATIENCE)
        self.widgets = {}  # the latest HTML, by model
        self._cells = {}

    @property
    def process(self):
        return psutil.Process(self.manager.provisioner.pid)

    def begin(self, code, allow_stdin=False):
        request = self.client.execute(textwrap.dedent(code).strip("\n"), stop_on_error=False, allow_stdin=allow_stdin)
        cell = self._cells[request] = Cell()
        return cell

    def prompt(self):
        """Waits for the input box. `client.input` answers it."""
        return self.client.get_stdin_msg(timeout=PATIENCE)["content"]["prompt"]

    def complete(self, code):
        """What the text becomes with each completion."""
        reply = self.client.complete(code, reply=True, timeout=PATIENCE)["content"]
        return [code[: reply["cursor_start"]] + match for match in reply["matches"]]

    def begin_blocked(self, statement):
        """Returns once the kernel's main thread has gone to sleep inside the statement."""
        marker = self.cwd / "blocking"
        marker.unlink(missing_ok=True)
        cell = self.begin(f"open('blocking', 'w').close()\n{statement}")
        wait_for(marker.exists, "the cell to start")
        process, readings = self.process, []

        def asleep():
            readings.append(next(thread for thread in process.threads() if thread.id == process.pid))
            return len(readings) > 15 and readings[-1] == readings[-15]

        wait_for(asleep, "the kernel to block")
        return cell

    def wait(self, condition, what, timeout=PATIENCE):
        """Takes messages until the condition holds."""
        deadline = time.monotonic() + timeout
        while not (result := condition()):
            assert time.monotonic() < deadline, f"timed out waiting for {what}\n{self.log.read_text()[-3000:]}"
            try:
                self._take(self.client.get_iopub_msg(timeout=0.02))
            except queue.Empty:
                assert self.manager.is_alive(), f"the kernel died\n{self.log.read_text()[-3000:]}"
        return result

    def finish(self, cell, timeout=PATIENCE):
        self.wait(lambda: cell.done, "the cell to end", timeout)
        return cell

    def execute(self, code):
        return self.finish(self.begin(code))

    def run(self, code):
        cell = self.execute(code)
        assert not cell.error, cell.text
        return cell

    def fail(self, code, kind=None):
        cell = self.execute(code)
        assert cell.error, f"no error, but: {cell.text}"
        assert kind in (None, cell.error["ename"]), cell.text
        return cell

    def value(self, expression):
        cell = self.run(f"print('VALUE', repr({expression}), 'END')")
        return ast.literal_eval(re.search(r"VALUE (.*) END", cell.text, re.DOTALL)[1])

    def until(self, expression):
        wait_for(lambda: self.value(f"bool({expression})"), expression)

    def states(self):
        return self.value("{task.name: task.state for task in tfnb.current().tasks}")

    def task_process(self, name):
        return psutil.Process(self.value(f"tfnb.current()[{name!r}].pid"))

    def interrupt(self, cell):
        self.manager.interrupt_kernel()
        return self.finish(cell, timeout=30)

    def helper(self, module):
        """The kernel's own children that run that module of tfnb."""
        found = []
        for child in self.process.children():
            with contextlib.suppress(psutil.NoSuchProcess):
                found += [child] if module in child.cmdline() else []
        return found

    def controller(self):
        tasks = self.value("[task.pid for task in tfnb.current().tasks]")
        launched = [child for server in self.helper("tfnb.launch.forkserver") for child in server.children()]
        return next((process for process in launched if process.pid not in tasks), None)

    def scratch_files(self):
        return sorted(self.tmp.glob("tfnb*"))

    def close(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)
        self._log_file.close()
        shutil.rmtree(self.home, ignore_errors=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _take(self, message):
        kind, content = message["msg_type"], message["content"]
        cell = self._cells.get(message["parent_header"].get("msg_id")) or Cell()
        if kind in ("comm_open", "comm_msg"):
            if html := content["data"].get("state", {}).get("html"):
                self.widgets[content["comm_id"]] = html
                cell.widget_html.append(html)
            if picture := content["data"].get("state", {}).get("picture"):
                cell.pictures.append(picture)
        elif kind == "update_display_data":
            for output in (output for other in self._cells.values() for output in other.outputs):
                if output.get("transient") == content["transient"]:
                    output["data"] = content["data"]
        elif kind == "stream" and cell.outputs and cell.outputs[-1].get("name") == content["name"]:
            cell.outputs[-1]["text"] += content["text"]
        elif kind in ("stream", "display_data", "execute_result"):
            cell.outputs.append(content)
        elif kind == "error":
            cell.error = content
        elif kind == "status" and content["execution_state"] == "idle":
            cell.done = True

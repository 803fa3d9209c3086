"""The tfnb command, in a terminal."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from .kernel import PATIENCE, is_running, user_environment, wait_for
from .scripts import STUBBORN, Folder
from .test_exposure import HOST, listening_ports, open_ports, two_hosts  # noqa: F401 (a fixture)

ROOT = Path(__file__).parent.parent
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
        output, errors = command.communicate(timeout=PATIENCE)
        return command.returncode, output, errors

    def scratch_files(self):
        return list((self.path / "tmpdir").iterdir())


@pytest.fixture
def terminal(tmp_path):
    terminal = Terminal(tmp_path)
    yield terminal
    for command in terminal.started:
        with command:
            if command.poll() is None:
                command.kill()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_run_prefixes_every_line_and_exits_as_the_failed_task_did(terminal, method):
    terminal.write("""
        if index == 0:
            for number in range(50_000): print(number)
            print("10%\\r100%", end="")
            record("finished")
        else:
            wait_for("finished.pid")
            print(sys.argv[1:], "é", file=sys.stderr)
            sys.exit(7)
    """)
    status, output, errors = terminal.run("run 2 script.py --help {job}", TFNB_START_METHOD=method)
    assert status == 7 and errors.startswith("tfnb: worker:1 failed (exit code 7)")
    lines = output.splitlines()
    lines.remove("[worker:1] ['--help', 'worker'] é")
    assert lines == [f"[worker:0] {text}" for text in [*range(50_000), "100%"]]
    assert not terminal.scratch_files()


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_nothing_outlives_the_command(terminal, number, status):
    terminal.write(STUBBORN)
    command = terminal.begin("run 1 1 script.py", TFNB_START_METHOD="spawn")  # quick, for it loads no TensorFlow
    terminal.process("daemon-ps"), terminal.process("daemon-worker")
    family = command.children(recursive=True)
    command.send_signal(number)
    assert "Traceback" not in command.communicate(timeout=PATIENCE)[1] and command.returncode == status
    wait_for(lambda: not any(map(is_running, family)) and not terminal.scratch_files(), "the clean-up", 30)


def test_a_timeout_has_the_usual_exit_status(terminal):
    terminal.write("time.sleep(600)")
    status, _, errors = terminal.run("run 1 --timeout 1 script.py", TFNB_START_METHOD="spawn")
    assert status == 124 and "timeout of 1 s" in errors


def test_no_port_of_a_run_is_reachable_from_another_host(two_hosts, terminal):  # noqa: F811
    host, stranger = two_hosts
    child = "import tensorflow as tf; s = tf.distribute.Server.create_local_server(); open('child', 'w'); s.join()"
    terminal.write(f"""
        import socket, tensorflow as tf
        if job == "ps":
            server = tf.distribute.Server(config["cluster"], job_name=job, task_index=index)
            control = socket.create_server(("", 0))  # shows that the stranger can see an open port
            record("control", control.getsockname()[1])
            subprocess.Popen([sys.executable, "-c", {child!r}])
            server.join()
        del config["cluster"]["ps"]
        os.environ["TF_CONFIG"] = json.dumps(config)
        record(f"port{{index}}", config["cluster"]["worker"][index].rpartition(":")[2])
        if index == 1: wait_for("late")
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        Path(f"ready{{index}}").touch()
        wait_for("go")
    """)
    command = terminal.begin("run 2 1 script.py", prefix=host)
    namespace = type("Namespace", (), {"process": command})

    def await_files(*names):
        wait_for(lambda: all((terminal.path / name).exists() for name in names), names)

    await_files("child", "control.pid", "port0.pid")
    control, first = (int((terminal.path / f"{name}.pid").read_text()) for name in ("control", "port0"))
    wait_for(lambda: first in listening_ports(namespace), "worker:0 to wait for its peer")
    wait_for(lambda: open_ports(stranger, HOST, listening_ports(namespace)) == {control}, "the port to close", 10)
    (terminal.path / "late").touch()
    await_files("ready0", "ready1")
    ports = listening_ports(namespace)
    assert len(ports) >= 5 and open_ports(host, "127.0.0.1", ports) == ports
    assert open_ports(stranger, HOST, ports) == {control}
    (terminal.path / "go").touch()
    assert command.wait(PATIENCE) == 0


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("--help", 0, "Usage: tfnb run"),
        ("run --help", 0, "--timeout S"),
        ("", 2, "Usage: tfnb run"),
        ("lesson", 2, "Did you mean lessons?"),
        ("lessons a b", 2, "'b' is not expected"),
        (f"lessons {os.devnull}/course", 2, "Name another folder"),
        ("run 2 1 missing.py", 2, "There is no file 'missing.py'"),
    ],
)
def test_help_and_misuse(terminal, line, status, words):
    actual, output, errors = terminal.run(line)
    assert actual == status and words in output + errors and "Traceback" not in errors


def originals():
    return {file.name: file.read_bytes() for file in [*ROOT.glob("notebooks/*.ipynb"), ROOT / "examples/census.py"]}


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_lessons_are_copied_and_edits_are_never_overwritten(terminal):
    assert terminal.run("lessons")[0] == 0
    folder = terminal.path / "tfnb-lessons"
    assert contents(folder) == originals()

    edited = min(folder.glob("*.ipynb"))
    edited.write_text("my notes")
    (folder / "census.py").unlink()
    status, output, _ = terminal.run("lessons tfnb-lessons")
    assert status == 0 and f"Kept yours:    tfnb-lessons/{edited.name}" in output
    assert contents(folder) == originals() | {edited.name: b"my notes"}


@pytest.mark.timeout(600)
def test_a_wheel_brings_the_command_the_lessons_and_the_plugin(tmp_path):
    source, venv = tmp_path / "source", tmp_path / "venv"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "*.egg-info", "__pycache__", "build", "dist"))

    def run(*command):
        environment = user_environment(tmp_path, PYTHONPATH="")
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    run(sys.executable, "-m", "build", "--outdir", "dist", source)  # by way of the sdist
    shutil.rmtree(source)
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(sys.executable, "-m", "pip", "--python", venv, "install", "--no-deps", *tmp_path.glob("dist/*.whl"))

    run(venv / "bin/tfnb", "lessons", "my course")
    assert contents(tmp_path / "my course") == originals()
    assert list(venv.glob("lib/*/site-packages/tfnb/programs/startup/sitecustomize.py"))
    plugins = "from importlib.metadata import entry_points; print(*entry_points(group='pytest11').names)"
    assert run(venv / "bin/python", "-c", plugins).split() == ["tfnb.pytest_plugin"]

"""The tfnb command, in a terminal."""

import signal

import pytest

from ..support.kernel import TIMEOUT, wait_for
from ..support.processes import is_running
from ..support.scripts import STUBBORN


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
    assert "Traceback" not in command.communicate(timeout=TIMEOUT)[1] and command.returncode == status
    wait_for(lambda: not any(map(is_running, family)) and not terminal.scratch_files(), "the clean-up", 30)


def test_a_timeout_has_the_usual_exit_status(terminal):
    terminal.write("time.sleep(600)")
    status, _, errors = terminal.run("run 1 --timeout 1 script.py", TFNB_START_METHOD="spawn")
    assert status == 124 and "timeout of 1 s" in errors


def test_placeholders_work_in_the_path_the_variables_and_the_logs(terminal):
    terminal.write("print(*sys.argv, os.environ['ME'])", "worker.py")
    line = "run 2 --env ME={job}-{index} --logs logs/{index} {job}.py {index:02d}"
    assert terminal.run(line, TFNB_START_METHOD="spawn")[0] == 0
    assert (terminal.path / "logs/1/worker-1.log").read_text() == "worker.py 01 worker-1\n"

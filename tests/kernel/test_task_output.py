"""A task's output is never lost in silence."""

import re
from pathlib import Path

from ..support import limits
from ..support.kernel import PRELUDE

REOPEN = """import os
print('before'); os.system('echo one > /dev/stderr')
with open('/dev/stdout', 'w') as file: print('two', file=file)
print('after')"""


def test_a_child_that_reopens_the_streams_loses_nothing(nb):
    nb.run("%%tftask worker:0\nprint('earlier')")
    assert re.search(r"before\n.*one\n.*two\n.*after", nb.run(f"%%tftask worker:0\n{REOPEN}").text)
    assert nb.value("tfnb.current()['worker:0'].output").endswith("earlier\nbefore\none\ntwo\nafter\n")


def test_a_script_can_reopen_and_reconfigure_its_streams(nb):
    (nb.cwd / "reopen.py").write_text(f"import sys; sys.stdout.reconfigure(encoding='utf-8')\n{REOPEN}")
    nb.run("outputs = tfnb.run_script('1', 'reopen.py')")
    assert nb.value("outputs")["worker:0"].endswith("before\none\ntwo\nafter\n")


def test_a_log_keeps_its_start_and_its_end_within_the_limit(no_cluster):
    nb = no_cluster
    assert "megabytes from 0.1" in nb.fail("%env TFNB_OUTPUT_LIMIT=lots\n%tfcluster start 1", "Error").text
    nb.run("%env TFNB_OUTPUT_LIMIT=0.2\n%tfcluster start 1")
    cell = nb.run("%%tftask\nfor i in range(30_000): print(f'line {i:05}', 'x' * 88)")
    path = Path(re.search(r"the start and the end of the output are in (\S+)", cell.text)[1])
    assert "line 29999" in cell.text and 100_000 < path.stat().st_size <= 200_000
    output = nb.value("tfnb.current()['worker:0'].output")
    start, left_out, end = re.split(r"\n\[tfnb: +(\d+) bytes are left out .*\]\n", output[output.index("line 00000") :])
    assert len(start) + int(left_out) + len(end) == 3_000_000 and end.startswith("line ")
    assert "[worker:0] next" in nb.run("%%tftask\nprint('next')").text
    nb.run("%tfcluster stop")


def test_on_a_full_disk_the_loss_is_told_and_a_restart_kills_nothing(new_kernel):
    nb = new_kernel(prefix=limits.small_disk(8))
    nb.run(f"{PRELUDE}%tfcluster start 1\ncluster = tfnb.current()\ncluster.push({{'kept': 7}})")
    nb.run("filler = os.environ['TMPDIR'] + '/filler'; os.system(f'cat /dev/zero > {filler}')")
    cell = nb.run("%%tftask\nfor _ in range(100): tf.print('z' * 100)\ntf.print('LAST LINE')")
    assert "Output of worker:0 is being lost" in cell.stderr and "No space left" in cell.stderr
    assert "LAST LINE" in cell.stderr and "did not answer" not in nb.run("%tfcluster stack").text
    for command in ("restart", "start 1 --replace"):
        assert "Free some space" in nb.fail(f"%tfcluster {command}", "Error").text
    assert nb.value("cluster.pull('kept')") == {"worker:0": 7}
    nb.run("os.remove(filler)")
    cell = nb.run("%%tftask\nprint('back')")
    assert "of output were lost here" in cell.text and "[worker:0] back" in cell.text
    nb.run("%tfcluster restart")

"""The benchmark command. Its figures are not tested."""

import subprocess
import sys
from pathlib import Path

from benchmarks.common import compared


def run(*arguments):
    command = [sys.executable, "-m", "benchmarks", *arguments]
    return subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True)


def test_an_unknown_name_lists_the_modules_that_have_a_main():
    result = run("workloads")
    assert result.returncode and "there are: start, scale, cells, transfers, training, cycles" in result.stderr


def test_goals_are_judged_on_the_ratio_of_the_medians():
    row = compared("Start", [1, 3, 100], "import", [2, 2], "s", at_most=1.4)
    assert row == ("Start", "3.00 s (1.00-100)", "import: 2.00 s (2.00-2.00)", "1.50", "≤ 1.4: missed")
    assert compared("Rate", [3], "plain", [2], "MB/s", at_least=1.4)[-1] == "≥ 1.4: met"

"""The --shuffle option. It starts pytest four times, which is too slow for tests/unit."""

import itertools
import subprocess
import sys

from ..support.checkout import ROOT


def test_a_seed_gives_one_order_of_the_same_tests_with_each_module_in_one_piece():
    def collected(*options):
        files = ["tests/unit/test_parsers.py", "tests/unit/test_terminal.py"]
        command = [sys.executable, "-m", "pytest", "-q", "--collect-only", "-p", "no:cacheprovider", *options, *files]
        return [line for line in subprocess.check_output(command, cwd=ROOT, text=True).splitlines() if "::" in line]

    plain, shuffled = collected(), collected("--shuffle", "1")
    assert shuffled != plain and sorted(shuffled) == sorted(plain)
    assert collected("--shuffle", "1") == shuffled != collected("--shuffle", "2")
    assert len(list(itertools.groupby(name.partition("::")[0] for name in shuffled))) == 2

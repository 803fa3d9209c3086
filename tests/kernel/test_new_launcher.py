"""A launcher is one new file: the one that docs/architecture.md shows."""

import re
import shutil
from pathlib import Path

import tfnb

from ..support.checkout import ROOT
from ..support.search_path import search_path


def test_a_third_launcher_needs_no_other_edit(new_kernel, tmp_path):
    section = (ROOT / "docs" / "architecture.md").read_text().partition("### A launcher")[2]
    shutil.copytree(Path(tfnb.__file__).parent, tmp_path / "tfnb")
    (tmp_path / "tfnb/_launchers/nice.py").write_text(re.search(r"```py\n(.*?)```", section, re.DOTALL)[1])
    kernel = new_kernel(PYTHONPATH=search_path(tmp_path))
    kernel.run("%load_ext tfnb\nimport os, tfnb")

    assert kernel.complete("%tfcluster start 1 --ni") == ["%tfcluster start 1 --niceness"]
    assert "--niceness N" in kernel.value("get_ipython().find_line_magic('tfcluster').__doc__")
    assert "the launcher is slurm" in kernel.fail("%tfcluster start 1 --launcher slurm --niceness 3", "Error").text
    kernel.run("%tfcluster start 1 --niceness 3")
    assert kernel.value("tfnb.current().run('import os; os.nice(0)')['worker:0'] - os.nice(0)") == 3
    assert kernel.value("tfnb.start(1, niceness=3) is tfnb.current()")
    assert "Another cluster is running" in kernel.fail("tfnb.start(1, niceness=4)", "Error").text
    kernel.run("%tfcluster stop")
    assert not kernel.scratch_files()

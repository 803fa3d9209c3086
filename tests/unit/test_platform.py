"""Platforms that tfnb does not run on."""

import subprocess
import sys


def test_windows_users_are_pointed_to_wsl():
    code = "import sys, tfnb; sys.platform = 'win32'\ntry: {}\nexcept tfnb.Error as error: print(error)"
    for use in ("tfnb.start(1)", "tfnb.load_ipython_extension(None)"):
        assert "WSL" in subprocess.run([sys.executable, "-c", code.format(use)], capture_output=True, text=True).stdout

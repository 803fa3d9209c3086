"""What a test needs of the machine."""

import os
import shutil

import pytest


def unavailable(reason):
    """Skips on a machine that lacks something; CI must lack nothing."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def require_program(*names):
    return next(filter(None, map(shutil.which, names)), None) or unavailable(f"{names[0]} is not installed")

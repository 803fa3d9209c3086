"""One JupyterLab for each module, whose tests each open their notebook afresh."""

import pytest

from ..support.lab import running_lab


@pytest.fixture(scope="module")
def module_lab(tmp_path_factory):
    with running_lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab

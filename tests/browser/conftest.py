"""One JupyterLab for each module, whose tests each open their notebook afresh."""

import pytest

from ..support.lab import running_lab


@pytest.fixture(scope="module")
def module_lab(request, tmp_path_factory):
    with running_lab(tmp_path_factory.mktemp("lab"), firefox=getattr(request, "param", "") == "firefox") as lab:
        yield lab

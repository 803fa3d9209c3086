"""Makes a test of this folder fail if it asks for a kernel."""

import pytest
from jupyter_client.provisioning import LocalProvisioner

REFUSAL = "A unit test starts no kernel. Move this one to tests/kernel."


@pytest.fixture(scope="package", autouse=True)
def no_kernel_starts():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LocalProvisioner, "pre_launch", lambda *_, **__: pytest.fail(REFUSAL))
        yield


@pytest.fixture(scope="session")
def session_kernel():
    """Hides the kernel that another folder's tests may have started already."""
    pytest.fail(REFUSAL)

"""Which processes initialise CUDA, and with which GPUs. No GPU is needed: a stand-in for the driver records it."""

import subprocess

import pytest

from tfnb._launch import gpus

from ..support.kernel import PRELUDE
from ..support.requirements import require_program

DRIVER = r"""
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int cuInit(unsigned flags) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES"), *growth = getenv("TF_FORCE_GPU_ALLOW_GROWTH");
    FILE *record = fopen(getenv("CUDA_RECORD"), "a");
    fprintf(record, "%d|%s|%s\n", getpid(), visible ? visible : "unset", growth ? growth : "unset");
    fclose(record);
    return 100; /* CUDA_ERROR_NO_DEVICE */
}
"""


def test_cuda_starts_in_each_task_with_its_own_gpus_and_never_in_the_fork_server(new_kernel, tmp_path, monkeypatch):
    subprocess.run(
        [require_program("cc"), "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1"],
        input=DRIVER.encode(),
        check=True,
    )
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho GPU-aa; echo GPU-bb\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    record = tmp_path / "record"
    monkeypatch.delenv(gpus.VISIBLE, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    nb = new_kernel(LD_LIBRARY_PATH=str(tmp_path), CUDA_RECORD=str(record))
    nb.run(PRELUDE)
    if not nb.value("tf.test.is_built_with_cuda()"):
        pytest.skip("this build of TensorFlow has no CUDA")

    def initialised():
        names = nb.value("{task.pid: task.name for task in tfnb.current().tasks}") | {nb.process.pid: "notebook"}
        rows = [row.split("|") for row in record.read_text().splitlines()]
        record.unlink()
        assert {growth for _, _, growth in rows} == {"true"}
        return {names.get(int(pid), pid): visible for pid, visible, _ in rows}

    nb.run("%tfcluster start 3 1 --gpus")
    assert initialised() == {
        "worker:0": "GPU-aa",
        "worker:1": "GPU-bb",
        "worker:2": "GPU-aa",
        "ps:0": "",
        "notebook": "unset",
    }
    nb.run("%tfcluster restart worker:1")
    assert initialised() == {"worker:1": "GPU-bb"}
    assert "but localhost has 2" in nb.fail("%tfcluster start 1 --gpus 3 --replace", "Error").text
    assert len(nb.states()) == 4

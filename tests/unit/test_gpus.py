"""Which GPUs each task is given."""

import pytest

from tfnb import Error
from tfnb._launch import gpus

TASKS = ["chief:0", "ps:0", "worker:0", "worker:1"]


@pytest.mark.parametrize(
    ("devices", "each", "expected"),
    [
        ("01", 1, ["0", "", "1", "0"]),
        ("0123", 1, ["0", "", "1", "2"]),
        ("012", 2, ["0,1", "", "2,0", "1,2"]),
        ("01", 0, ["", "", "", ""]),
        ("0", None, ["0", "", "0", "0"]),
        ("0123456", None, ["0,1", "", "2,3", "4,5"]),
        ("", None, [None, "", None, None]),
    ],
)
def test_workers_get_gpus_in_turn_and_a_ps_gets_none(devices, each, expected):
    assigned = gpus.assign("a", TASKS, list(devices), each)
    assert [assigned[task].get(gpus.VISIBLE) for task in TASKS] == expected


def test_a_host_with_too_few_is_named_unless_it_has_no_worker():
    with pytest.raises(Error, match="Each worker should get 2 GPUs, but a has 1"):
        gpus.assign("a", TASKS, ["0"], 2)
    assert gpus.assign("a", ["ps:0"], [], 2) == {"ps:0": {gpus.VISIBLE: ""}}


@pytest.mark.parametrize(
    ("visible", "devices"), [("", []), ("-1", []), ("2, 0,-1,1", ["2", "0"]), ("GPU-a1,MIG-b", ["GPU-a1", "MIG-b"])]
)
def test_the_visible_devices_are_read_as_cuda_reads_them(visible, devices):
    assert gpus.available(visible) == devices

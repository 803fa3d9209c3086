"""What TensorFlow chooses and fixes by itself, in a notebook that has a cluster."""

import pytest

NOTEBOOK = "/job:localhost/replica:0/task:0/device:CPU:0"


@pytest.mark.parametrize("strategy", ["MirroredStrategy", "experimental.CentralStorageStrategy"])
def test_a_strategy_for_one_machine_takes_only_the_notebooks_devices(nb, strategy):
    nb.run(f"""
        import keras
        strategy = tf.distribute.{strategy}()
        with strategy.scope():
            weight = tf.Variable(2.0)
        total = strategy.reduce("sum", strategy.run(tf.function(lambda: weight * 3)), None)
    """)
    assert nb.value("[*strategy.extended.worker_devices, weight.device, float(total)]") == [NOTEBOOK, NOTEBOOK, 6]
    assert nb.value("keras.distribution.list_devices()") == ["cpu:0"]


def test_devices_that_are_named_are_used(no_cluster):
    devices = [f"/job:worker/replica:0/task:0/device:CPU:{number}" for number in (0, 1)]
    no_cluster.run(f"%tfcluster start 1 --cpus 2\nstrategy = tf.distribute.MirroredStrategy({devices})")
    no_cluster.run("ones = strategy.run(lambda: tf.ones([]) + 0)")
    assert no_cluster.value("[one.device for one in ones.values]") == devices
    assert no_cluster.value("float(strategy.reduce('sum', ones, None))") == 2


def test_a_setting_that_comes_too_late_says_where_it_belongs(nb):
    setting = "tf.config.threading.set_intra_op_parallelism_threads(3)"
    assert "Restart the kernel, and make this call before both" in nb.fail(setting, "RuntimeError").traceback
    text = nb.fail(f"%%tftask worker:0\ntf.ones(1)\n{setting}").traceback
    assert "run %tfcluster restart, and make this call first" in text
    nb.run("%tfcluster restart")
    cell = nb.run(f"%%tftask worker:0\n{setting}\ntf.ones(1)\ntf.config.threading.get_intra_op_parallelism_threads()")
    assert cell.text == "[worker:0] Out: 3"
    nb.run("%tfcluster stop")


def test_a_setting_made_first_in_a_new_kernel_holds_with_a_cluster(new_kernel):
    kernel = new_kernel()
    kernel.run("%load_ext tfnb\nimport tensorflow as tf\ntf.config.threading.set_intra_op_parallelism_threads(3)")
    kernel.run("%tfcluster start 1")
    assert kernel.value("[float(tf.ones([]) + 1), tf.config.threading.get_intra_op_parallelism_threads()]") == [2, 3]

"""%load_ext, in kernels that have used TensorFlow before and in those that have not."""

import subprocess
import sys

from ..support.kernel import user_environment
from ..support.processes import FORK_SERVER

BEFORE = """
import keras, numpy as np, tensorflow as tf
counter = tf.Variable(1.0)
bump = tf.function(lambda: counter.assign_add(1.0))
bump()
scaled = tf.function(lambda x: x * counter)
scaled(tf.constant(1.0))
checkpoint = tf.train.Checkpoint(counter=counter)
saved = checkpoint.save("before/checkpoint")
x = np.linspace(-1, 1, 64)[:, None]
model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1, kernel_initializer="zeros")])
model.compile(keras.optimizers.SGD(0.2, momentum=0.1), "mse")
first_loss = model.fit(x, 3 * x, verbose=0).history["loss"][0]
words = keras.layers.StringLookup(vocabulary=["a", "b"])
look_up = tf.function(words)
look_up(tf.constant("a"))
table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, -1)
table.insert([1], [10])
generator = tf.random.Generator.from_seed(1)
old_queue = tf.queue.FIFOQueue(1, tf.int32)
"""


def test_state_made_before_loading_keeps_working(new_kernel):
    kernel = new_kernel()
    kernel.run(BEFORE)
    warning = kernel.run("%load_ext tfnb").stderr
    assert "no longer work: old_queue." in warning
    kernel.run("%tfcluster start 1")

    assert kernel.value("[float(counter), float(counter.assign(10)), float(bump()), float(counter)]") == [
        2,
        10,
        11,
        11,
    ]
    kernel.run("with tf.GradientTape() as tape: y = scaled(tf.constant(4.0))")
    assert kernel.value("[float(y), float(tape.gradient(y, counter))]") == [44, 4]
    kernel.run("checkpoint.restore(saved).assert_consumed()")
    assert kernel.value("float(counter)") == 2
    kernel.run("losses = model.fit(x, 3 * x, epochs=20, verbose=0).history['loss']")
    assert kernel.value("0 < losses[-1] < 0.01 < losses[0] < first_loss")
    assert kernel.value("[int(words('b')), int(look_up(tf.constant('b'))), int(table[tf.constant(1, tf.int64)])]") == [
        2,
        2,
        10,
    ]
    assert kernel.value("float(generator.normal(())) != float(generator.normal(()))")


def test_loading_is_light_and_state_made_before_the_start_is_safe(new_kernel):
    kernel = new_kernel()
    kernel.run("%load_ext tfnb\nimport sys")
    assert not kernel.value("'tensorflow' in sys.modules")
    (fork_server,) = kernel.helper(FORK_SERVER)
    kernel.run("""
        import tensorflow as tf
        two = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], two)
        early, queue = tf.Variable(1), tf.queue.FIFOQueue(1, tf.int32)
        queue.enqueue(5)
    """)
    kernel.run("%reload_ext tfnb\n%tfcluster start 1\nimport tfnb")
    assert kernel.task_process("worker:0").ppid() == fork_server.pid
    assert kernel.value("[int(early.assign(2)), int(early), int(queue.dequeue())]") == [2, 2, 5]
    assert kernel.run("%%tfdevice worker:0\ntf.print('once')").text == "[worker:0] once"
    assert not kernel.value("'px' in get_ipython().magics_manager.magics['line']")


def test_terminal_ipython_prints_prefixed_lines(tmp_path):
    script = tmp_path / "lesson.ipy"
    cell = r"import time\nfor i in range(2): print('step', i); time.sleep(0.1)\n6 * 7"
    script.write_text(f'%load_ext tfnb\n%tfcluster start 1\nget_ipython().run_cell_magic("tftask", "", "{cell}")\n')
    result = subprocess.run(
        [sys.executable, "-m", "IPython", str(script)],
        env=user_environment(tmp_path),
        capture_output=True,
        text=True,
    )
    assert "worker:0  idle" in result.stdout, result.stderr
    assert result.stdout.splitlines()[-3:] == ["[worker:0] step 0", "[worker:0] step 1", "[worker:0] Out: 42"]

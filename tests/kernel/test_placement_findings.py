"""Each finding fires on its mistake, and is silent once the code is corrected as it advises."""

import pytest

from ..support.placement import Traced

# The kind, the line, words of the message, the mistake, and the correction.
CASES = {
    "gpu": (
        ("soft-placement", 3, "GPU:0"),
        "with tf.device('/gpu:0'):\n    x * 2",
        "with tf.device('/cpu:0'):\n    x * 2",
    ),
    "gpu in a function": (
        ("soft-placement", 5, "ran on worker:0 CPU:0"),
        "@tf.function\ndef f():\n    with tf.device(W0 + '/gpu:0'):\n        return w * 2\nf()",
        "@tf.function\ndef f():\n    with tf.device(W0):\n        return w * 2\nf()",
    ),
    "jit": (
        ("jit-ignored-device", 5, "asked for worker:0 but ran on notebook"),
        "@tf.function(jit_compile=True)\ndef f(a):\n    with tf.device(W0):\n        return a * 2\nf(x)",
        "@tf.function(jit_compile=True)\ndef f(a):\n    return a * 2\n"
        "@tf.function\ndef g(a):\n    with tf.device(W0): return f(a)\ng(x)",
    ),
    "jit inside a function": (
        ("jit-ignored-device", 5, "asked for worker:0"),
        "@tf.function(jit_compile=True)\ndef f(a):\n    with tf.device(W0):\n        return a * 2\n"
        "tf.function(lambda a: f(a) + 1)(x)",
        "@tf.function(jit_compile=True)\ndef f(a):\n    return a * 2\ntf.function(lambda a: f(a) + 1)(x)",
    ),
    "slice": (("whole-variable-fetched", 2, "tf.gather(w, rows)"), "w[0]", "tf.gather(w, 0)"),
    "slice in a function": (
        ("whole-variable-fetched", 3, "only 80 B"),
        "with tf.device(W0):\n    tf.function(lambda: w[:2])()",
        "with tf.device(W0):\n    tf.function(lambda: tf.gather(w, [0, 1]))()",
    ),
    "numpy between tasks": (
        ("through-notebook", 5, "from worker:0 to the notebook"),
        "with tf.device(W0):\n    a = tf.random.normal([99, 99])\nwith tf.device(W1):\n    tf.abs(a.numpy())",
        "with tf.device(W0):\n    a = tf.random.normal([99, 99])\nwith tf.device(W1):\n    tf.abs(a)",
    ),
    "op between tasks": (
        ("through-notebook", 5, "on to worker:1"),
        "with tf.device(W0): a = tf.random.normal([99, 99])\nb = a * 2\nwith tf.device(W1):\n    tf.abs(b)",
        "with tf.device(W0): a = tf.random.normal([99, 99])\nwith tf.device(W1):\n    tf.abs(a * 2)",
    ),
    "op between tasks in a function": (
        ("through-notebook", 6, "on to worker:1"),
        "@tf.function\ndef f():\n    with tf.device(W0): a = tf.random.normal([99, 99])\n    b = a * 2\n"
        "    with tf.device(W1): return tf.abs(b)\nf()",
        "@tf.function\ndef f():\n    with tf.device(W0): a = tf.random.normal([99, 99])\n"
        "    with tf.device(W1): return tf.abs(a * 2)\nf()",
    ),
    "variable in a loop": (
        ("repeated-transfer", 3, "5 times, the unchanged value of `w`"),
        "with tf.device(W0):\n    for i in range(5): w * i",
        "with tf.device(W0):\n    copy = tf.identity(w)\n    for i in range(5): copy * i",
    ),
    "variable that changes in a loop": (
        ("repeated-transfer", 3, "`w`"),
        "for i in range(5):\n    with tf.device(W0): w * 2",
        "for i in range(5):\n    with tf.device(W0): y = w * 2\n    with tf.device(PS): w.assign(y)",
    ),
    "array in a loop": (
        ("repeated-transfer", 4, "tf.identity(data)"),
        "data = np.ones(999)\nwith tf.device(W0):\n    for i in range(3): tf.abs(data)",
        "with tf.device(W0):\n    for i in range(3): tf.abs(np.full(999, i))",
    ),
    "variable in a graph's loop": (
        ("repeated-transfer", 5, "every iteration"),
        "@tf.function\ndef f(y):\n    for _ in tf.range(9):\n        y = tf.tanh(y + w)\n    return y\n"
        "with tf.device(W0): f(tf.zeros([784, 10]))",
        "@tf.function\ndef f(y):\n    copy = tf.identity(w)\n    for _ in tf.range(9):\n        y = tf.tanh(y + copy)\n"
        "    return y\nwith tf.device(W0): f(tf.zeros([784, 10]))",
    ),
    "local computation": (
        ("computed-locally", 2, "`w` lives on ps:0"),
        "x @ w",
        "with tf.device(W0):\n    x @ w",
    ),
    "built elsewhere": (
        ("built-elsewhere", 4, "constructed under ps:0, but its weights are on worker:0"),
        "with tf.device(PS): layer = keras.layers.Dense(4)\nwith tf.device(W0):\n    layer(x)",
        "with tf.device(PS):\n    layer = keras.layers.Dense(4)\n    layer.build(x.shape)\n"
        "with tf.device(W0): layer(x)",
    ),
    "slots": (
        ("slots-away-from-weights", 3, "2 slots on worker:0 for weights on ps:0"),
        "adam = keras.optimizers.Adam()\nwith tf.device(W0): tf.function(lambda: adam.apply([w * 2], [w]))()",
        "adam = keras.optimizers.Adam()\nwith tfnb.device('worker:0', variables='ps'):\n"
        "    tf.function(lambda: adam.apply([w * 2], [w]))()",
    ),
    "update": (
        ("colocated-with-variable", 3, "asked for worker:0 but ran on ps:0"),
        "with tf.device(W0):\n    w.assign_add(tf.ones([784, 10]))",
        "with tf.device(w.device):\n    w.assign_add(tf.ones([784, 10]))",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_finding(trace, case):
    (kind, line, words), mistake, correction = CASES[case]
    traced = trace(mistake)
    assert traced.kinds == [(kind, line)] and words in traced.advice, traced.cell.text
    corrected = trace(correction)
    assert corrected.ops and not corrected.findings, corrected.cell.text


def test_layer_constructed_in_an_earlier_device_cell(trace, nb):
    nb.run("%%tfdevice ps:0\nlayer = keras.layers.Dense(4)")
    assert trace("layer(x)").kinds == [("built-elsewhere", 2)]


def test_worst_comes_first(trace):
    traced = trace("""
        with tf.device(W0):
            w.assign_add(tf.ones([784, 10]))
            w[0]
            for turn in range(4): w * 2
        with tf.device('/gpu:0'): x * 2
    """)
    assert [line for _, line in traced.kinds] == [6, 5, 4, 3]


FAILURES = {
    "unknown job": (3, "asked for nope:0", "with tf.device('/job:nope'):\n    x * 2"),
    "strict": (3, "GPU:0", "%%tfdevice /gpu:0 --strict\ntf.abs(x)"),
    "function": (
        5,
        "Mul (line 5) asked for worker:7",
        "@tf.function\ndef f():\n    with tf.device('/job:worker/task:7'):\n        return w * 2\nf()",
    ),
    "jit with a remote variable": (2, "jit_compile", "tf.function(lambda: w * 2, jit_compile=True)()"),
    "jit called on a task": (
        3,
        "plain `tf.function`",
        "with tf.device(W0):\n    tf.function(tf.abs, jit_compile=True)(x)",
    ),
    "colocation": (
        5,
        "VarHandleOp (line 3) asked for ps:0, VarHandleOp (line 4) asked for worker:0",
        "with tf.Graph().as_default() as g:\n"
        "    with tf.device(PS): v = tf.Variable(1.0)\n"
        "    with tf.device(W0): m = tf.Variable(1.0)\n"
        "    step = tf.raw_ops.ResourceApplyMomentum(var=v.handle, accum=m.handle, lr=1.0, grad=1.0, momentum=1.0)\n"
        "with tf.compat.v1.Session(tfnb.current()['worker:0'].target, g) as s: s.run(step)",
    ),
}


@pytest.mark.parametrize("case", FAILURES)
def test_failed_placement_names_the_lines_and_the_devices_that_exist(trace, case):
    line, words, code = FAILURES[case]
    traced = trace(code, "InternalError" if "on a task" in case else "InvalidArgumentError")
    assert traced.kinds == [("placement-failed", line)], traced.cell.text
    assert words in traced.advice and "/job:worker/task:1/device:CPU:0" in traced.advice


def test_another_error_is_no_placement_failure(trace):
    assert not trace("with tf.device(W0):\n    tf.gather(tf.range(3), 7)", "InvalidArgumentError").findings


def test_unbalanced_servers(two_servers):
    traced = Traced(
        two_servers,
        """
        %%tfdevice worker:0 --variables ps --balance round-robin
        table = tf.Variable(tf.zeros([10_000, 16]))
        dense = [tf.Variable(tf.zeros([16, 16])) for _ in range(3)]
        """,
    )
    assert traced.kinds == [("unbalanced-ps", 3)] and "Split `table`" in traced.advice
    two_servers.run("del table, dense")
    traced = Traced(
        two_servers,
        """
        %%tfdevice worker:0 --variables ps
        table = [tf.Variable(tf.zeros([5_000, 16])) for _ in range(2)]
        dense = [tf.Variable(tf.zeros([16, 16])) for _ in range(3)]
        """,
    )
    assert traced.ops and not traced.findings

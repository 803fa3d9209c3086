"""%%tfplacement reports what TensorFlow really did."""

import collections

import pytest

from ..support.measurements import RECEIVED
from ..support.placement import W, X


def test_eager_ops_and_their_transfer(trace, nb):
    traced = trace("with tf.device(W1):\n    y = tf.ones([8, 784]) @ w\nint(y.shape[0])")
    assert traced.ops == [("Fill", "worker:1", 3), ("ReadVariableOp", "ps:0", 3), ("MatMul", "worker:1", 3)]
    assert traced.transfers == [("ps:0", "worker:1", W, 3)] and not traced.findings and not traced.unseen
    assert nb.value("(report.ops[1].requested, report.ops[1].device)") == (
        "/job:worker/replica:0/task:1/device:CPU:0",
        "/job:ps/replica:0/task:0/device:CPU:0",
    )
    assert "ps:0 → worker:1: 31 kB, w (line 3)" in traced.cell.text and traced.cell.data("text/plain")[-1] == "8"


def test_cell_runs_once_with_unchanged_results(trace, nb):
    nb.run("""
        @tf.function
        def bump():
            counter.assign_add(1)
            tf.print("bumped")
        def work():
            tf.random.set_seed(1)
            noise = tf.function(lambda: tf.random.normal([10]))() + tf.random.normal([10])
            with tf.device(W0), tf.GradientTape() as tape:
                loss = tf.reduce_sum(tf.matmul(np.ones([2, 784], "float32"), w) * noise)
            return float(loss), tape.gradient(loss, w).numpy().tolist()
        with tf.device(PS):
            counter = tf.Variable(0)
        expected = work()
    """)
    traced = trace("bump()\nwith tf.device(W1):\n    bump()\nresult = work()")
    assert nb.value("(int(counter), result == expected)") == (2, True)
    nb.until("'bumped' in tfnb.current()['worker:1'].output")
    assert nb.value("tfnb.current()['worker:1'].output.count('bumped')") == 1
    assert traced.ops.count(("AssignAddVariableOp", "ps:0", 2)) == 1


def test_tensorflow_is_left_as_it_was(trace, nb):
    hooks = (
        "[id(f) for f in (tfe.TFE_Py_FastPathExecute, type(x)._numpy, tf.compat.v1.Session._do_run)], "
        "context.context().op_callbacks, '__setattr__' in vars(Trackable), "
        "[name for name in context.context().list_function_names() if 'tfnb' in name]"
    )
    nb.run("""
        from tensorflow.python import pywrap_tfe as tfe
        from tensorflow.python.eager import context
        from tensorflow.python.trackable.base import Trackable
    """)
    before = nb.value(f"[{hooks}]")
    traced = trace("with tf.device(W0):\n    tf.function(lambda: w * 2)()\n1 / 0", "ZeroDivisionError")
    assert nb.value(f"[{hooks}]") == before
    assert ("Mul", "worker:0", 3) in traced.ops and "tfnb/" not in traced.cell.traceback


def test_function_that_ran_before_with_nesting_and_gradients(trace, nb):
    nb.run("""
        @tf.function
        def forward(x):
            return x @ w
        @tf.function
        def step(x):
            with tf.device(W0):
                with tf.GradientTape() as tape:
                    loss = tf.reduce_sum(forward(x))
                gradient = tape.gradient(loss, w)
            with tf.device(PS):
                w.assign_sub(gradient)
        step(x)
    """)
    traced = trace("for turn in range(2):\n    step(x)")
    assert sorted(traced.transfers)[0] == ("notebook", "worker:0", 2 * X, 3)
    assert ("worker:0", "ps:0", 2 * W, 3) in traced.transfers
    ops = nb.value("[(o.type, o.task, o.count, o.site.definition.text) for o in report.ops]")
    assert ("MatMul", "worker:0", 2, "gradient = tape.gradient(loss, w)") in ops
    assert ("AssignSubVariableOp", "ps:0", 2, "w.assign_sub(gradient)") in ops
    assert not traced.cell.stderr and "step() in an earlier cell" in traced.cell.data("text/html")[0]


def test_second_report_follows_a_change_of_caller_or_argument(trace, nb):
    nb.run("double = tf.function(lambda a: a * 2)\nwith tf.device(W1):\n    there = tf.ones([8, 784])")
    for _ in range(2):
        assert trace("double(x);").transfers == []
        assert trace("double(there);").transfers == [("worker:1", "notebook", X, 2)]
        assert trace("with tf.device(W0): double(there)").transfers == [("worker:1", "worker:0", X, 2)]


def test_control_flow_is_counted_once_and_says_so(trace, nb):
    traced = trace("""
        @tf.function
        def f(n):
            with tf.device(W0):
                total = 0.0
                for _ in tf.range(n):
                    total += tf.reduce_sum(w)
                if total > 0:
                    total += tf.reduce_max(w)
                return total
        f(tf.constant(5));
    """)
    big = nb.value("[(t.line, t.nbytes, str(t.certainty)) for t in report.transfers if t.what == 'w']")
    assert big == [(7, W, "each iteration"), (9, W, "at most")]
    assert "how often" in traced.unseen and "which branch" in traced.unseen


def test_sizes_come_from_the_call_and_are_unknown_if_they_depend_on_data(trace):
    traced = trace("""
        @tf.function(input_signature=[tf.TensorSpec([None, 784])])
        def f(x):
            with tf.device(W0):
                doubled, chosen = x * 2, tf.where(x > 0)
            with tf.device(W1):
                a = tf.reduce_sum(doubled)
                return a, tf.reduce_sum(chosen)
        f(x);
    """)
    assert ("worker:0", "worker:1", X, 7) in traced.transfers and ("worker:0", "worker:1", None, 8) in traced.transfers
    assert "depend on the data" in traced.unseen and "+ unknown" in traced.cell.text


def test_keras_fit(trace, nb):
    nb.run("""
        %%tfdevice ps:0
        model = keras.Sequential([keras.Input([64]), keras.layers.Dense(32, name="hidden")])
        model.compile("sgd", "mse")
        model.optimizer.build(model.trainable_variables)
    """)
    traced = trace("model.fit(np.ones([64, 64]), np.ones([64, 32]), batch_size=32, verbose=0);")
    assert ("MatMul", "notebook", 2) in traced.ops and traced.kinds == [("computed-locally", 2)]
    assert nb.value("sum(t.nbytes for t in report.transfers if t.what == 'model/hidden/kernel')") == 2 * 64 * 32 * 4


GRAPH = """
    %%tfdevice worker:0 --variables ps --graph graph
    v = tf.compat.v1.get_variable("v", [100, 100], use_resource={resource})
    batch = tf.compat.v1.placeholder(tf.float32, [None, 100])
    product = batch @ v
    looped = tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, tf.tanh(y)), (0, product))[1]
    start = tf.compat.v1.global_variables_initializer()
"""


@pytest.mark.parametrize("resource", [True, False])
def test_tf1_session_gives_real_counts(trace, nb, resource):
    nb.run("graph = None")
    nb.run(GRAPH.format(resource=resource))
    nb.run("session = tf.compat.v1.Session(tfnb.current()['worker:1'].target, graph); session.run(start)")
    traced = trace("for i in range(2):\n    session.run(looped, {batch: np.full([50, 100], i)})\nsession.close()")
    nb.until("'GPU trace' in tfnb.current()['worker:0'].output")
    assert "GPU trace" not in traced.cell.text + nb.run("pass").text
    assert sorted(traced.transfers) == [
        ("notebook", "worker:1", 40_000, 3),
        ("ps:0", "worker:0", 80_000, 3),
        ("worker:0", "worker:1", 40_000, 3),
        ("worker:1", "notebook", 40_000, 3),
        ("worker:1", "worker:0", 40_000, 3),
    ]
    counts = nb.value("{o.type: (o.task, o.count, o.site.definition.line) for o in report.ops}")
    assert counts["MatMul"] == ("worker:0", 2, 4) and counts["Tanh"] == ("worker:0", 6, 5)


@pytest.mark.parametrize("fetch", ["np.asarray(y)", "np.sum(y)", "ThreadPoolExecutor().submit(y.numpy).result()"])
def test_what_no_traced_op_explains_is_a_transfer_all_the_same(trace, nb, fetch):
    nb.run("from concurrent.futures import ThreadPoolExecutor")
    traced = trace(f"with tf.device(W0):\n    y = tf.ones(8000)\n{fetch};")
    ((source, destination, nbytes, line),) = traced.transfers
    assert (source, destination, line) == ("worker:0", "notebook", None) and nbytes == pytest.approx(32_000, rel=0.03)
    assert "worker:0 → notebook: 32 kB, not attributed" in traced.cell.text
    assert "32 kB is data that no traced op explains" in traced.cell.data("text/html")[0]


@pytest.mark.parametrize(
    "code",
    [
        "with tf.device(W0):\n    for _ in range(40): tf.unstack(tf.ones([50, 2]))",
        "split = tf.function(lambda: tf.unstack(w[:50]))\nwith tf.device(W0):\n    for _ in range(40): split()",
        "with tf.device(W0):\n    for turn in range(100): float(tf.reduce_sum(tf.gather(w, turn)))",
        "for _ in range(20): tf.function(lambda: w * 2)()",
    ],
)
def test_many_messages_are_not_taken_for_data(trace, code):
    assert "not attributed" not in trace(code).cell.text


def test_nothing_crossed_is_said_only_if_nothing_was_measured(trace, nb):
    nb.run("with tf.device(W0): y = tf.ones(4)\nx * 2")
    assert "no transfer seen" in trace("np.sum(y);").cell.text and nb.value("report.measured['worker:0', 'notebook']")
    nb.run("%tfcluster stop")
    assert "nothing crossed the network" in trace("x * 2;").cell.text
    nb.run("%tfcluster start 1 --direct")
    traced = trace("x * 2;")
    assert "nothing crossed" not in traced.cell.text and "not measured" in traced.unseen


@pytest.mark.parametrize(("code", "words"), [("%tfpush x", "copied to tasks"), ("%tfrun 1 empty.py", "script's tasks")])
def test_what_passes_no_link_of_the_cluster_is_declared_unseen(trace, nb, code, words):
    (nb.cwd / "empty.py").write_text("")
    traced = trace(code)
    assert words in traced.unseen and "nothing crossed" not in traced.cell.text


def test_a_report_that_has_more_than_was_measured_says_so(trace, nb):
    nb.run("with tf.device(W0): far = tf.ones(100_000)\nwith tf.device(W1): far * 2")
    assert "only" not in trace("with tf.device(W1): far * 2").unseen  # which is marked as an upper bound
    nb.run(
        "from tfnb._placement.reconciliation import Overhead, reconcile\nreport.transfers[0].certainty = "
        "type(report.transfers[0].certainty).EXACT\nreconcile(report, report.measured, Overhead(), True)"
    )
    assert "was measured where the report has 400 kB" in nb.value("report.unseen[-1]")


def test_magics_inside_magics_keep_the_cells_line_numbers(trace, nb):
    assert ("ps:0", "worker:0", W, 4) in trace("%%tfdevice worker:0\n\ny = w * 2").transfers
    nb.run("%%tfdevice worker:0\n%%tfplacement -o report\n\ny = w * 2")
    assert nb.value("(report.transfers[0].line, report.source)") == (4, {3: "", 4: "y = w * 2"})


def test_inside_a_task_cell(no_cluster):
    no_cluster.run("%tfcluster start 1 --cpus 2")
    cell = no_cluster.run("""
        %%tftask
        %%tfplacement -o seen
        with tf.device("/cpu:1"):
            v = tf.Variable([1.0, 2.0])
        with tf.device("/gpu:0"):
            tf.function(lambda: v * 2)()
    """)
    assert "worker:0 CPU:1" in cell.data("text/html")[-1]
    no_cluster.run("%tfpull seen --from worker:0")
    assert no_cluster.value("[(f.kind, f.line) for f in seen.findings], seen.unseen".join("[]")) == [
        [("soft-placement", 6)],
        [],
    ]


def test_loaded_saved_model(trace, nb):
    nb.run("""
        module = tf.Module()
        module.v = tf.Variable(tf.ones([784, 10]))
        module.f = tf.function(lambda a: a @ module.v, input_signature=[tf.TensorSpec([None, 784])])
        tf.saved_model.save(module, "saved")
        with tf.device(PS):
            loaded = tf.saved_model.load("saved")
    """)
    traced = trace("with tf.device(W0):\n    loaded.f(tf.ones([8, 784]))")
    assert traced.transfers == [("ps:0", "worker:0", W, 3)] and "loaded.v" in traced.cell.text


def test_context_manager_in_a_module(trace, nb):
    (nb.cwd / "traced_module.py").write_text(
        "import tensorflow as tf, tfnb\n"
        "def run(weights):\n"
        "    with tfnb.trace_placement() as report:\n"
        "        weights[0]\n"
        "    return report\n"
    )
    cell = nb.run("import traced_module\nreport = traced_module.run(w)\nreport")
    assert nb.value("(report.findings[0].line, list(report.source))") == (4, [3, 4])
    assert "<svg" in cell.drawn["html"] and "whole-variable-fetched" in nb.value("str(report)")


def test_a_cell_that_is_run_again_has_its_own_lines_while_its_old_function_lives(trace, nb):
    code = "@tf.function\ndef twice(a):\n    with tf.device(W0):\n        return a * 2\ntwice(x);"
    first = trace(code)
    nb.run("old = twice")
    second = trace(f"{code}  # again")
    assert ("Mul", "worker:0", 5) in first.ops and second.ops == first.ops and "earlier cell" not in second.cell.text


def test_users_text_stays_text(trace):
    cell = trace("tables = {'<img src=x>': tf.Variable(1.0)}  # </pre><b id=x>").cell
    cells = [html for html, _ in cell.drawn["data"]["variables"]["cells"]]
    for html in (cell.data("text/html")[0], cell.drawn["html"], "".join(cells)):
        assert "<img src=x" not in html and "<b id=x>" not in html and "&lt;img src=x&gt;" in html


def test_big_graph_folds_by_name_scope(trace):
    traced = trace("""
        @tf.function
        def deep(y):
            for block in range(30):
                with tf.name_scope(f"stage{block // 10}/block{block}"):
                    for _ in range(50):
                        y = tf.cumsum(y)
            return y
        deep(x);
    """)
    rows = traced.cell.drawn["data"]["ops"]["rows"]
    assert len(traced.ops) == len(rows) == 1500 and {row[2] for row in rows} == {"stage0", "stage1", "stage2"}
    assert len(str(traced.cell.outputs)) < 100_000


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("%%tfplacement -o 1st\nran = 1", "can't be the name"),
        ("%%tfplacement worker\nran = 1", "not expected"),
        ("%%tfplacement\n%%tfplacement\nran = 1", "already being traced"),
    ],
)
def test_bad_input(nb, code, words):
    assert words in nb.fail(code, "Error").traceback and not nb.value("'ran' in globals()")


SOCKETS = f"""{RECEIVED}
array = np.random.rand(1000, 1000).astype("float32")
with tf.device(PS):
    big = tf.Variable(array)
with tf.device(W0):
    remote = tf.random.normal([1000, 1000])
@tf.function
def spread(a, b):
    with tf.device(W0):
        c = a * big
    with tf.device("/job:localhost"):
        d = c + 1
    return d + b
"""


@pytest.mark.parametrize(
    "code",
    [
        "local = tf.constant(array)\nwith tf.device(W1):\n    local * big, local + remote, remote * 2, tf.abs(array)",
        "remote * 2, remote * 3, remote.numpy(), big[0], tf.gather(big, [0]), big.assign_add(remote)",
        "tf.identity(remote), big.numpy(), tf.add_n([big, big])",
        "for turn in range(2):\n    spread(tf.constant(array), remote)",
        "local = tf.constant(array)\nwith tf.device(W1):\n    spread(local, remote), spread(remote, local)",
        "with tf.device(W0):\n    spread(remote, big)",
        "compiled = tf.function(tf.square, jit_compile=True)\ncompiled(remote), compiled(remote)",
        "with tf.device(W1), tf.GradientTape() as tape:\n    tape.gradient(big * remote, big), tf.abs(array.tolist())",
    ],
)
def test_bytes_are_those_that_crossed_the_sockets(trace, nb, code):
    nb.run(SOCKETS + "before = everyone_received()")
    traced = trace(f"{code}\npass")
    measured = nb.value("{task: total - before[task] for task, total in everyone_received().items()}")
    reported = collections.Counter()
    for _, destination, nbytes, _ in traced.transfers:
        reported[destination] += nbytes
    assert reported.total() >= 4_000_000
    # The rest is messages: graphs and requests.
    assert {task: round((total - reported[task]) / 400_000) for task, total in measured.items()} == dict.fromkeys(
        measured, 0
    )

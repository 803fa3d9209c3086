"""Spreading variables over tasks, and listing them."""

import pytest

SLOTS = "list(tfnb.current()._group.slots.values())"
SUMMARY = f"__import__('tfnb._views.variables')._views.variables.summary_by_task({SLOTS})"


def tasks_of(kernel, holder):
    return kernel.value(f"[variable.task for variable in tfnb.variables({holder})]")


def test_balance_by_size_carries_on_across_cells(two_servers):
    cell = two_servers.run("%%tfdevice worker:0 --variables ps\nbig = tf.Variable(tf.zeros(1000))\ntwice = big * 2")
    assert cell.text == "Made big (4.0 kB) on ps:0" and "worker" in two_servers.value("twice.device")
    two_servers.run("%%tfdevice worker:1 --variables ps\nsmall = [tf.Variable(tf.zeros(400)) for _ in range(4)]")
    assert tasks_of(two_servers, "small") == ["ps:1", "ps:1", "ps:1", "ps:0"]

    for name in "abc":
        two_servers.run(f"%%tfdevice worker:0 --variables ps --balance round-robin\n{name} = tf.Variable(0)")
    assert tasks_of(two_servers, "[a, b, c]") == ["ps:0", "ps:1", "ps:0"]

    two_servers.run("""
        %%tfdevice worker:0 --variables ps:1
        with tf.device("/job:worker/task:1"):
            pinned = tf.Variable(0)
        with tfnb.device("worker:0", variables="ps:0"):
            inner = tf.Variable(0)
        late = []
        @tf.function
        def make():
            late or late.append(tf.Variable(tf.ones(2)))
            return late[0] + 1
        assert make().numpy().tolist() == [2, 2]
    """)
    assert tasks_of(two_servers, "[pinned, inner, late[0]]") == ["worker:1", "ps:0", "ps:1"]


def test_keras_weights_spread_and_slots_stay_beside_them(two_servers):
    two_servers.run("""
        %%tfdevice worker:0 --variables ps
        model = keras.Sequential([keras.Input([64]), keras.layers.Dense(64, name="a"), keras.layers.Dense(8, name="b")])
        adam = keras.optimizers.Adam()
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(tf.ones([2, 64])))
        adam.apply(tape.gradient(loss, model.weights), model.weights)
    """)
    homes = tasks_of(two_servers, "model")
    assert homes == ["ps:0", "ps:1", "ps:1", "ps:1"]
    assert tasks_of(two_servers, "adam._momentums") == tasks_of(two_servers, "adam._velocities") == homes
    text = two_servers.run("%tfvars").text
    assert "model/a/kernel" in text and "adam/iteration" in text

    two_servers.run("""
        strategy = tf.distribute.ParameterServerStrategy(
            tfnb.current().resolver(), tf.distribute.experimental.partitioners.FixedShardsPartitioner(2))
        with strategy.scope():
            sharded = tf.Variable(tf.zeros([10, 5]))
    """)
    assert two_servers.value("[(v.name, v.task, v.shape) for v in tfnb.variables(sharded)]") == [
        ("sharded.variables[0]", "ps:0", (5, 5)),
        ("sharded.variables[1]", "ps:1", (5, 5)),
    ]
    assert "(10, 5)" not in two_servers.run("%tfvars").text  # the whole, which nobody holds
    two_servers.run("del strategy, sharded, model, adam")


def test_graph_is_made_then_added_to(nb):
    cell = nb.run("%%tfdevice worker:1 --variables ps --graph built\nv = tf.compat.v1.get_variable('v', [2])")
    assert cell.text == "Made v (8 B) on ps:0"
    assert not nb.run("%%tfdevice worker:0 --graph built\ntotal = tf.reduce_sum(v)").outputs
    assert nb.value("(total.graph is built, total.device, tf.executing_eagerly())") == (
        True,
        "/job:worker/task:0",
        True,
    )


def test_strict_ends_with_its_cell(nb):
    nb.run("one = tf.ones(2)")
    for _ in range(2):
        nb.run("%%tfdevice /gpu:0\ntf.abs(one);")
        nb.fail("%%tfdevice /gpu:0 --strict\ntf.abs(one)", "InvalidArgumentError")
    assert nb.value("tf.config.get_soft_device_placement()")


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("%%tfdevice worker:0 --variables sp\n1", "no job named 'sp'"),
        ("%%tfdevice worker:0 --balance size\n1", "needs --variables"),
        ("%%tfdevice worker:0 --variables ps --balance even\n1", "round-robin"),
        ("%%tfdevice worker:0 --graph np\n1", "not a tf.Graph"),
        ("%%tfdevice worker:0 --graph a.b\n1", "name of a graph"),
        ("%%tfdevice worker:0 --graph fresh --strict\n1", "allow_soft_placement"),
        ("%tfvars nobody", "'nobody' is not defined"),
        ("%tfvars np", "holds no variables"),
    ],
)
def test_bad_input(nb, code, words):
    assert words in nb.fail(code, "Error").traceback


def test_listing_names_variables_and_asks_no_task(two_servers):
    two_servers.run("""
        %%tfdevice ps:1
        class Net(tf.Module):
            def __init__(self):
                self.parts = [tf.Variable(tf.zeros([3, 4]))]
            @property
            def trap(self):
                raise SystemExit
        net, by_key = Net(), {"k": tf.Variable("text")}
        hidden = (lambda v: lambda: v)(tf.Variable(1, name="unreachable"))
    """)
    expected = [
        ("net.parts[0]", (3, 4), "float32", 48),
        ("by_key['k']", (), "string", None),
        ("unreachable", (), "int32", 4),
    ]
    listed = "[(v.name, v.shape, v.dtype, v.nbytes) for v in tfnb.variables() if v.task == 'ps:1' and not v.lost]"
    # A paused task would block whatever asked it.
    two_servers.run("import gc; gc.collect()\n%tfcluster pause ps:1 --for 100")
    assert two_servers.value(listed) == expected and two_servers.states()["ps:1"] == "paused"
    assert two_servers.value(SUMMARY)["ps:1"].startswith("3 variables, over 52 B")

    two_servers.run("%tfcluster kill ps:1\n%tfcluster restart ps:1")
    assert (
        two_servers.run("%tfvars net").text == "ps:1: 1 lost\n  net.parts[0]  (3, 4)          float32      48 B  lost"
    )
    assert "variable" not in two_servers.value(SUMMARY)["ps:1"]

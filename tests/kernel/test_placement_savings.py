"""Following a finding's fix, with the code that it prints, saves what the finding says, as the switch measures it."""

import pytest

from ..support.placement import Traced

SET_UP = """
import re
def moved(work, to=None):
    '''The measured bytes of a second run.'''
    work()
    count = lambda: sum(n for (_, end), n in tfnb.current().traffic().items() if to in (None, end))
    before = count()
    work()
    return count() - before
def finding_of(work, kind):
    global finding, codes
    work()
    with tfnb.trace_placement() as report:
        work()
    (finding,) = [finding for finding in report.findings if finding.kind == kind]
    codes = re.findall("`([^`]+)`", finding.fix)
def define(source):
    '''The function `fixed`, from its body.'''
    exec("def fixed():\\n" + "".join(f"    {line}\\n" for line in source.splitlines()), globals())
rows = tf.constant([1, 2, 3])
"""
VARIABLES = {
    "tensorflow": "with tf.device(PS): table = tf.Variable(tf.ones([20_000, 16]))",
    "keras": "with tf.device(PS): table = keras.Variable(tf.ones([20_000, 16]))",
}
# The kind, the mistake, and its correction, in which {0} and {1} are the first pieces of code in the fix.
CASES = {
    "gather": (
        "whole-variable-fetched",
        "with tf.device(W0): tf.gather(tf.convert_to_tensor(table), rows)",
        "with tf.device(W0): {0}",
    ),
    "rows in a function": (
        "whole-variable-fetched",
        "with tf.device(W0): first_rows()",
        "with tf.device(W0): {0}",
    ),
    "column": (
        "whole-variable-fetched",
        "with tf.device(W0): table[:, 0] * 2",
        "{0} part = table[:, 0]\nwith tf.device(W0): part * 2",
    ),
    "repeated": (
        "repeated-transfer",
        "with tf.device(W0): [table * turn for turn in range(4)]",
        "{0}\nwith tf.device(W0): [copy * turn for turn in range(4)]",
    ),
    "detour": (
        "through-notebook",
        "with tf.device(W0): a = table * 2\nwith tf.device(W1): tf.abs(a.numpy())",
        "with tf.device(W0): a = table * 2\n{1} tf.abs(a)",
    ),
    "local": ("computed-locally", "tf.reduce_sum(table * 2)", "{0} tf.reduce_sum(table * 2)"),
}


@pytest.fixture
def advised(trace, nb):
    nb.run(SET_UP)
    return nb


def assert_saves(nb, before="moved(mistake)", after="moved(fixed)"):
    saved, promised, sentence = nb.value(f"[{before} - {after}, finding.saves, finding.saving]")
    assert promised > 100_000 and saved == pytest.approx(promised, rel=0.03)
    assert sentence.startswith(nb.value("tfnb._util.size_text(finding.saves)"))


@pytest.mark.parametrize("package", VARIABLES)
@pytest.mark.parametrize("case", CASES)
def test_traffic(advised, case, package):
    nb, (kind, mistake, correction) = advised, CASES[case]
    nb.run(f"{VARIABLES[package]}\nfirst_rows = tf.function(lambda: table[:3])\ndefine({mistake!r})\nmistake = fixed")
    nb.run(f"finding_of(mistake, {kind!r})\ndefine({correction!r}.format(*codes))")
    to = "'notebook'" if case == "local" else "None"
    assert_saves(nb, f"moved(mistake, {to})", f"moved(fixed, {to})")
    assert ("rows" in nb.value("finding.fix")) == (case in ("gather", "rows in a function"))


def test_a_keras_layers_table(advised):
    nb = advised
    nb.run("""
        def build(Layer):
            with tf.device(W1):  # on a ps, tfnb's repair would have it gather
                return keras.Sequential([keras.Input([], dtype="int32"), Layer(20_000, 16, name="words")])
        model = build(keras.layers.Embedding)
        def mistake():
            with tf.device(W0): model(rows)
        finding_of(mistake, "whole-variable-fetched")
        Rows = type("Rows", (keras.layers.Embedding,), {"call": eval(f"lambda self, inputs: {codes[-1]}")})
        repaired = build(Rows)
        def fixed():
            with tf.device(W0): repaired(rows)
    """)
    assert "The layer `model/words`" in nb.value("finding.fix")
    assert_saves(nb)
    nb.run("""
        define("with tf.device(W0): tf.gather(model.layers[0].embeddings, rows)")
        finding_of(mistake := fixed, "whole-variable-fetched")
        define(f"with tf.device(W0): {codes[0]}")
    """)
    assert nb.value("codes[0]") == "tf.gather(model.weights[0].value, rows)"
    assert_saves(nb)
    nb.run("""
        with tf.device(PS): tables = {"words": [keras.Variable(tf.ones([20_000, 16]))]}
        finding_of(lambda: tf.gather(tables["words"][0], rows), "whole-variable-fetched")
    """)
    assert nb.value("codes[0]") == "tf.gather(tables['words'][0].value, rows)"


TRAINING = """
def model_on(scope):
    with scope:
        return keras.Sequential([keras.Input([320]), *(keras.layers.Dense(320) for _ in range(4))])
def step_of(variables, loss, optimizer):
    @tf.function
    def step():
        with tf.GradientTape() as tape:
            value = loss()
        optimizer.apply(tape.gradient(value, variables), variables)
    return step
x = np.ones([8, 320], "float32")
"""
WEIGHTS = {
    "keras": "model = model_on(tf.device(PS)); weights, loss = model.weights, lambda: tf.reduce_sum(model(x))",
    "tensorflow": "with tf.device(PS): weights = [tf.Variable(tf.ones([320, 640]))]\nloss = lambda: x @ weights[0]",
}


@pytest.mark.parametrize(("package", "optimizer"), [("keras", "Adam"), ("keras", "AdamW"), ("tensorflow", "Adam")])
def test_an_update_away_from_its_variables(advised, package, optimizer):
    nb = advised
    nb.run(f"""{TRAINING}{WEIGHTS[package]}
optimizer = keras.optimizers.{optimizer}()
optimizer.build(weights)
step = step_of(weights, loss, optimizer)
define("with tf.device(W0): step()")
finding_of(mistake := fixed, "update-away-from-variables")
again = step_of(weights, loss, optimizer)
define(codes[1] + " again()")""")
    assert_saves(nb)


@pytest.mark.parametrize("package", WEIGHTS)
def test_slots_move_to_their_weights_and_the_traffic_does_not_grow(advised, package):
    nb = advised
    nb.run(f"""{TRAINING}{WEIGHTS[package]}
step = step_of(weights, loss, old := keras.optimizers.Adam())
define("with tf.device(W0): step()")
finding_of(mistake := fixed, "slots-away-from-weights")
again = step_of(weights, loss, new := keras.optimizers.Adam())
define(codes[1] + " again()")
on_the_worker = lambda optimizer: sum(v.nbytes for v in tfnb.variables(optimizer) if v.task == "worker:0")""")
    assert nb.value("moved(fixed) / moved(mistake)") == pytest.approx(1, abs=0.02)
    assert nb.value("on_the_worker(old) - on_the_worker(new)") == nb.value("finding.saves") > 100_000


def test_slots_that_are_only_saved_and_loaded_are_no_finding(trace, nb):
    nb.run("with tf.device(PS): (optimizer := keras.optimizers.Adam()).build([w])")
    traced = trace("for slot in optimizer.variables: slot.assign(slot.numpy() + 1)")
    assert nb.value("report.total.nbytes") > 100_000 and "update-away-from-variables" not in dict(traced.kinds)


def test_under_variables_the_update_runs_beside_them_with_the_same_result(trace, nb):
    nb.run(f"""{TRAINING}
model, twin = model_on(tfnb.device("worker:0", variables="ps")), model_on(tf.device("/job:localhost"))
twin.set_weights(model.get_weights())
step, twins_step = (
    step_of(it.weights, lambda it=it: tf.reduce_mean(it(x) ** 2), keras.optimizers.Adam()) for it in (model, twin)
)
for _ in range(2): twins_step()
with tf.device(W0): step()""")
    assert not trace("with tf.device(W0): step()").findings
    assert nb.value("report.total.nbytes") == pytest.approx(2 * 4 * 321 * 320 * 4, rel=0.001)
    assert nb.value("float(max(abs(a - b).max() for a, b in zip(model.get_weights(), twin.get_weights())))") < 1e-6


@pytest.mark.parametrize("package", VARIABLES)
def test_a_dense_update_of_a_table(advised, package):
    nb = advised
    nb.run(f"""{TRAINING}{VARIABLES[package]}
loss = lambda: tf.reduce_sum(tf.gather(getattr(table, "_value", table), rows))
def training(optimizer):
    step = step_of([table], loss, optimizer)
    def train():
        with tfnb.device("worker:0", variables="ps"): step()
    return train
def written(work):
    '''The bytes that the ps's ops write to variables, from the profiler's record of their inputs.'''
    from tfnb._tf import profiler
    from tensorflow.tsl.profiler.protobuf import xplane_pb2
    work()
    session = profiler.RemoteSession(tfnb.current()["ps:0"].address, PS)
    session.start(60, 60)
    for _ in range(20): work()
    (plane,) = [p for p in xplane_pb2.XSpace.FromString(session.stop(60)).planes if p.name == "/host:CPU"]
    session.close()
    sizes = {{}}
    for event in (event for line in plane.lines for event in line.events):
        if re.search(r":(Assign|ResourceScatter)", name := plane.event_metadata[event.metadata_id].name):
            text = " ".join(plane.stat_metadata[s.ref_value].name or s.str_value for s in event.stats)
            sizes[name] = 4 * int(np.prod(eval((re.findall(r"float(\\[.*?\\])", text) or ["[0]"])[0])))
    return sum(sizes.values())
mistake = training(keras.optimizers.Adam())
finding_of(mistake, "dense-update-of-table")
fixed = training(eval(codes[0])())""")
    assert_saves(nb, "written(mistake)", "written(fixed)")
    assert not Traced(nb, "fixed()").findings


@pytest.mark.parametrize("make", ["tf.Variable", "keras.Variable"])
def test_many_small_transfers(advised, make):
    nb = advised
    nb.run(f"""
        with tf.device(PS):
            parts, joined = [{make}(tf.ones(10)) for _ in range(40)], {make}(tf.ones(400))
        sizes = [10] * 40
        apart = tf.function(lambda: tf.add_n([tf.tanh(part) for part in parts]))
        define("with tf.device(W0): apart(), apart()")
        finding_of(mistake := fixed, "many-small-transfers")
        together = tf.function(lambda: tf.add_n([tf.tanh(part) for part in eval(codes[0])]), autograph=False)
        define("with tf.device(W0): together(), together()")
        def transfers_a_step(work):
            work()
            with tfnb.profile() as profile: work()
            return sum(span.op == "_Send" and bool(span.nbytes) for span in profile.spans) / 2
    """)
    assert nb.value("[transfers_a_step(mistake) - transfers_a_step(fixed), finding.saves]") == [39, 39]


def test_many_small_collectives(nb):
    nb.run("""
        %%tftask
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        list_of_tensors = [tf.fill([10], float(number)) for number in range(12)]
        def stepping(source):
            def step():
                names = {"all_reduce": tf.distribute.get_replica_context().all_reduce, **globals()}
                return eval(source, names)
            return tf.function(lambda: strategy.run(step), autograph=False)
        step = stepping('[all_reduce("sum", tensor) for tensor in list_of_tensors]')
    """)
    count = "sum(op.count for op in report.ops if op.type.startswith('Collective') and op.task == 'worker:0')"
    assert Traced(nb, "%%tftask\nstep();").kinds == [("many-small-collectives", 3)]
    before, saves, code = nb.value(f"[{count}, report.findings[0].saves, report.findings[0].fix.split('`')[1]]")
    assert not Traced(nb, f"%%tftask\nstepping({code!r})();").findings
    assert before - nb.value(count) == saves == 11


def test_a_layer_that_is_built_elsewhere(trace, nb):
    trace("with tf.device(PS): layer = keras.layers.Dense(4)\nwith tf.device(W0): layer(x)")
    nb.run("""
        with tf.device(PS):
            again, input_shape = keras.layers.Dense(4), x.shape
            exec(report.findings[0].fix.split("`")[1], {"layer": again, "input_shape": input_shape})
        on_the_worker = lambda layer: sum(v.nbytes for v in tfnb.variables(layer) if v.task == "worker:0")
    """)
    assert nb.value("[on_the_worker(layer) - on_the_worker(again), report.findings[0].saves]") == [785 * 4 * 4] * 2


FULLEST = "max(sum(v.nbytes for v in tfnb.variables(made) if v.task == task) for task in ('ps:0', 'ps:1'))"
DENSE = "made = keras.Sequential([keras.Input([200]), *(keras.layers.Dense(200) for _ in range(4))])"


def test_balancing_by_size(two_servers):
    nb = two_servers
    Traced(nb, f"%%tfdevice worker:0 --variables ps --balance round-robin\n{DENSE}")
    before, saves, line = nb.value(f"[{FULLEST}, report.findings[0].saves, report.findings[0].fix.split('`')[1]]")
    nb.run("import gc\ndel made\ngc.collect()")
    assert not Traced(nb, f"{line}\n{DENSE}").findings
    assert before - nb.value(FULLEST) == pytest.approx(saves, rel=0.02)


def test_one_table_with_its_slots_is_not_for_balancing_by_size(two_servers):
    nb = two_servers
    build = """%%tfdevice worker:0 --variables ps
tables = [keras.Variable(tf.zeros([20_000 // {0}, 16])) for _ in range({0})]
made = [*tables, *(keras.Variable(tf.zeros([16, 16])) for _ in range(3)), keras.optimizers.Adam()]
made[-1].build(made[:-1])"""
    traced = Traced(nb, build.format(1))
    assert "Split `tables[0]`" in traced.advice and "--balance" not in traced.advice
    before, saves = nb.value(f"[{FULLEST}, report.findings[0].saves]")
    nb.run("import gc\ndel made, tables\ngc.collect()")
    assert not Traced(nb, build.format(2)).findings
    assert before - nb.value(FULLEST) == pytest.approx(saves, rel=0.02)


def test_a_strategys_servers_are_balanced_by_a_partitioner(two_servers):
    nb = two_servers
    build = f"with tf.distribute.ParameterServerStrategy(tfnb.current().resolver(), {{}}).scope(): {DENSE}"
    Traced(nb, build.format(""))
    before, saves, option = nb.value(f"[{FULLEST}, report.findings[0].saves, report.findings[0].fix.split('`')[1]]")
    nb.run("import gc\ndel made\ngc.collect()")
    assert not Traced(nb, build.format(option)).findings
    assert before - nb.value(FULLEST) == pytest.approx(saves, rel=0.02)
    nb.run("%tfcluster stop")

"""The repair of Keras 3 in scripts and plain processes, and on other releases of Keras."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.processes import free_addresses

from ..support.keras_outcomes import ANNOUNCEMENT, IMPORTS, assert_same, stock_outcomes
from ..support.kernel import TIMEOUT, user_environment
from ..support.requirements import unavailable
from ..support.search_path import search_path
from ..support.terminal import PIPES

OLDEST = Path(sys.prefix, "oldest-keras")
PROGRAM = """
import json
resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
if "ps" not in resolver.cluster_spec().jobs:
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
elif resolver.task_type == "chief":
    partitioner = tf.distribute.experimental.partitioners.FixedShardsPartitioner(2)
    strategy = tf.distribute.ParameterServerStrategy(resolver, partitioner)
else:
    tf.distribute.Server(resolver.cluster_spec(), resolver.task_type, resolver.task_id, protocol="grpc").join()
"""
TRAIN = """
found = {name: outcome(name, strategy) for name in sys.argv[1:]}
if strategy.extended.should_checkpoint:
    with open("found.json", "w") as file: json.dump(found, file)
"""
SHAPES = ["2", "chief=1 worker=1 ps=2"]
SOME = ["sequential", "lookups_in_a_dict", "masked_sequences", "own_train_step", "unknown_length"]


def check_found(folder, names, expected):
    found = json.loads((folder / "found.json").read_text())
    for name in names:
        assert_same(found[name], expected[name])


@pytest.mark.parametrize("shape", SHAPES)
def test_an_unchanged_script_trains_says_so_once_and_exits_cleanly(terminal, one_process, shape):
    terminal.write(IMPORTS + PROGRAM + TRAIN, header="")
    code, output, errors = terminal.run(f"run {shape} script.py sequential")
    assert code == 0 and (output + errors).count(ANNOUNCEMENT) == 1, output + errors
    check_found(terminal.path, ["sequential"], one_process)


def test_a_script_whose_workers_have_different_data_is_refused_and_the_advice_works(terminal):
    train = """
import tfnb
with strategy.scope(): model = classifier(metrics=[Rows("rows")])
own = batched(X[:40 + resolver.task_id], LABELS[:40 + resolver.task_id])
try: model.fit(own, verbose=0)
except tfnb.Error as error: print(error)
options = tf.data.Options()
options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
print(model.fit(own.with_options(options), verbose=0).history["rows"])
"""
    terminal.write(IMPORTS + PROGRAM + train, header="")
    code, output, errors = terminal.run("run 2 script.py")
    assert "different data: 40 rows in batches of 16, 41 rows" in output and "auto_shard_policy" in output
    assert code == 0 and output.count("[81.0]") == 2, output + errors


def test_a_script_with_a_custom_loop_exits_cleanly(terminal):
    loop = """
with strategy.scope(): mean = keras.metrics.Mean()
coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
step = tf.function(lambda: mean.update_state(1.0))
for _ in range(200): coordinator.schedule(step)
coordinator.join()
print("counted", int(mean.count))
"""
    terminal.write(IMPORTS + PROGRAM + loop, header="")
    code, output, errors = terminal.run("run chief=1 worker=2 ps=1 script.py")
    assert code == 0 and "counted 200" in output, output + errors


@pytest.fixture(scope="module")
def on_the_oldest():
    if not OLDEST.is_dir():
        unavailable("scripts/setup has not installed the oldest Keras")
    return stock_outcomes(SOME, PYTHONPATH=search_path(OLDEST))


@pytest.mark.parametrize("shape", SHAPES)
def test_the_oldest_release_is_repaired_too(terminal, on_the_oldest, shape):
    is_oldest = "from tfnb._keras.internals import OLDEST\nassert keras.__version__ == '%d.%d.0' % OLDEST"
    terminal.write(IMPORTS + is_oldest + PROGRAM + TRAIN, header="")
    code, output, errors = terminal.run(f"run {shape} script.py {' '.join(SOME)}", PYTHONPATH=search_path(OLDEST))
    assert code == 0, output + errors
    check_found(terminal.path, SOME, on_the_oldest)


def run_plainly(folder, source, *arguments):
    """Runs two workers as Slurm or Kubernetes would. Returns what they print."""
    # Their ports would be open to other hosts.
    restrict = (
        "from tfnb._net import sockets\nsockets.restrict_to_loopback(json.loads(os.environ['TF_CONFIG'])['mine'])\n"
    )
    (folder / "script.py").write_text(source.replace(PROGRAM, PROGRAM + restrict))
    addresses = free_addresses(worker=2)["worker"]
    command, workers = [sys.executable, "script.py", *arguments], []
    try:
        for index, address in enumerate(addresses):
            config = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}, "mine": address}
            environment = user_environment(folder, TF_CONFIG=json.dumps(config), no_grpc_proxy="127.0.0.1")
            workers.append(subprocess.Popen(command, cwd=folder, env=environment, **PIPES))
        text = "".join("".join(worker.communicate(timeout=TIMEOUT)) for worker in workers)
    finally:
        for worker in workers:
            worker.kill()
    assert [worker.returncode for worker in workers] == [0, 0], text
    return text


def test_patch_keras_works_in_a_plain_process_and_starts_nothing(tmp_path, one_process):
    before = """
import psutil, sys, threading
import tfnb; tfnb.patch_keras()
assert not {"tensorflow", "keras"} & set(sys.modules) and threading.active_count() == 1
"""
    after = """
assert not psutil.Process().children()
assert not {"ipykernel", "ipyparallel", "ipywidgets", "jupyter_client", "zmq"} & set(sys.modules)
"""
    assert "tfnb:" not in run_plainly(tmp_path, before + IMPORTS + PROGRAM + TRAIN + after, "sample_weights")
    check_found(tmp_path, ["sample_weights"], one_process)


def test_a_release_that_differs_is_left_alone(tmp_path):
    differ = """
keras.Model._make_function = lambda self, other_name: None
fit = keras.Model.fit
import tfnb; tfnb.patch_keras()
"""
    text = run_plainly(tmp_path, IMPORTS + differ + PROGRAM + "with strategy.scope(): assert keras.Model.fit is fit")
    assert text.count("was left as it is, because its Model._make_function has other parameters") == 1


@pytest.mark.parametrize("strategy", ["None", "tf.distribute.MirroredStrategy(['cpu:0'])"])
def test_outside_the_two_strategies_keras_gives_exactly_what_it_gave(no_cluster, one_process, strategy):
    cell = no_cluster.run(f"{IMPORTS}\nfound = {{name: outcome(name, {strategy}) for name in {SOME[:2]}}}")
    assert no_cluster.value("found") == {name: one_process[name] for name in SOME[:2]}
    assert "tfnb" not in cell.text and not cell.pictures

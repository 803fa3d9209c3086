"""The catalogue of patches, held to the real TensorFlow. Each case runs in a fork, as most patches are for good."""

import contextlib
import pkgutil
import sys
import types

import pytest

import tfnb
from tfnb import _tf
from tfnb._patches import catalogue, registry

from ..support.forks import run_in_a_fork

PATCHES = [patch for patch in catalogue.PATCHES if patch.library == "TensorFlow"]


def ignore(*_):
    pass


def install_lasting_patches():
    from tfnb._tf import (
        collectives,
        context,
        coordinator,
        datasets,
        default_devices,
        errors,
        resources,
        servers,
        sessions,
        strategies,
    )

    context.wrap_first_initialization(lambda initialize: initialize())
    context.intercept_cluster_changes(ignore, ignore)
    errors.on_op_error(lambda error, _: errors.append_to_message(error, "explained"))
    coordinator.supervise(ignore)
    default_devices.keep_local()
    resources.on_variable_created(ignore)
    resources.intercept_deletions(lambda _, delete: delete())
    sessions.wrap_master_calls(lambda _: contextlib.nullcontext(), lambda _: False)
    sessions.reroute_masters(str)
    collectives.intercept_strategies(ignore)
    collectives.before_strategies(ignore)
    datasets.intercept_distribution(ignore, ignore)
    sessions.before_session_runs(ignore)
    sessions.before_waiting_for_the_chief(ignore)
    servers.protect_ports(ignore)
    servers.refuse_all_reduce_beside_ps()
    servers.before_binding(ignore)
    servers.before_join(ignore)
    strategies.update_beside_weights(ignore)


@contextlib.contextmanager
def tracing():
    from tfnb._tf import eager, keras, sessions

    events = [name for name in vars(eager.Listener) if not name.startswith("_")]
    listener = types.SimpleNamespace(**dict.fromkeys(events, ignore))
    with eager.watch(listener), sessions.watch_runs(ignore, ignore), keras.watch_constructors(ignore):
        yield


def repairing_keras():
    import keras

    from tfnb._keras import partitions, repairs, replica_steps

    repairs.install()
    partitions._install_for_training()
    return replica_steps.adapted(keras.Model())


def functions_in_tensorflow():
    """Every function of TensorFlow's modules and of their classes, by its owner and its name in the catalogue."""
    for module in pkgutil.iter_modules(_tf.__path__, "tfnb._tf."):
        __import__(module.name)  # some import more of TensorFlow
    modules = [module for name, module in sys.modules.copy().items() if name.startswith("tensorflow.python.")]
    classes = [value for module in modules for value in vars(module).values() if issubclass(type(value), type)]
    return {
        (id(owner), f"{owner.__name__.rpartition('.')[2]}.{name}"): value
        for owner in (*modules, *classes)
        for name, value in vars(owner).items()
        if type(value).__name__ in ("function", "builtin_function_or_method", "instancemethod")  # the last is pybind's
    }


def changed_since(before):
    now, owners = functions_in_tensorflow(), {owner for owner, _ in before}  # not what was imported meanwhile
    return {key[1] for key in before | now if key[0] in owners and before.get(key) is not now.get(key)}


def installed():
    return {(patch, target) for patch, target in registry.installed() if patch in PATCHES}


def installed_attributes():
    return {target for _, target in installed() if "(" not in target}


def install_everything(tf):
    from tfnb._tf import collectives, modules

    install_lasting_patches()
    modules.choose_keras(legacy=False)
    collectives.enable({"worker": {0: "127.0.0.1:0"}}, "worker", 0)  # nothing listens: the runtime never starts
    with tracing(), repairing_keras():
        modules.alias_v1()
        assert installed() == {(patch, target) for patch in PATCHES for target in patch.targets}


def test_every_target_in_the_catalogue_is_installed_by_something():
    run_in_a_fork(install_everything)


def install_and_undo(tf):
    def gather(indices):
        return tf.raw_ops.GatherV2(params=tf.range(2), indices=indices, axis=0)

    def is_explained(call):
        with pytest.raises(tf.errors.InvalidArgumentError) as caught:
            call(tf.constant([9]))
        return caught.value.message.endswith("\n\nexplained")

    before, filters = functions_in_tensorflow(), list(tf.get_logger().filters)
    install_lasting_patches()
    assert changed_since(before) == installed_attributes()

    lasting = functions_in_tensorflow()
    with tracing():
        assert changed_since(lasting) >= {"Trackable.__setattr__", "BaseSession._do_run"}
        assert changed_since(before) == installed_attributes()
    assert not changed_since(lasting)
    assert is_explained(gather) and is_explained(tf.function(gather))

    for patch in PATCHES:
        with pytest.raises(tfnb.Error) if patch.unsafe_to_undo else contextlib.nullcontext():
            patch.undo()
    assert all(patch.unsafe_to_undo for patch, _ in installed())
    assert changed_since(before) == installed_attributes() and tf.get_logger().filters == filters

    assert not is_explained(gather) and not is_explained(tf.function(gather))
    variable = tf.Variable(1)
    assert int(tf.function(lambda: variable.assign_add(2))()) == 3
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        assert session.run(tf.constant(2) * 3) == 6


def test_only_the_registry_changes_tensorflow_and_undoing_restores_the_same_objects():
    run_in_a_fork(install_and_undo)

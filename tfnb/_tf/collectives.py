"""The runtime under MultiWorkerMirroredStrategy, run by tfnb so that it outlives any one strategy."""

import weakref
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.client.session import BaseSession
from tensorflow.python.distribute import cross_device_utils, multi_worker_util
from tensorflow.python.distribute.collective_all_reduce_strategy import CollectiveAllReduceExtended
from tensorflow.python.eager import context

from .._patches.catalogue import ALL_REDUCE_STRATEGY, MISSING_TF_CONFIG, SESSION_CONFIG
from .context import Jobs, server_def

_key_tables: weakref.WeakSet[Any] = weakref.WeakSet()


def enable(jobs: Jobs, job: str, index: int) -> None:
    """Enables collective ops as a strategy's constructor would, but needs no peer. TensorFlow must initialise next."""
    current = context.context()
    current.configure_collective_ops(
        collective_leader=multi_worker_util.collective_leader(tf.train.ClusterSpec(dict(jobs)), job, index),
        scoped_allocator_enabled_ops=("CollectiveReduce",),
        device_filters=(f"/job:{job}/task:{index}",),
    )
    # The coordination service waits for every peer, and ends the process when one dies.
    current.configure_coordination_service(service_type="")
    current.enable_collective_ops(server_def(jobs, job, index))
    SESSION_CONFIG.wrap(BaseSession, "__init__", _init_unfiltered)


def _init_unfiltered(original: Any, self: Any, target: str = "", graph: Any = None, config: Any = None) -> None:
    """Gives a Session with no config the eager runtime's, less the device filter that would hide every other task."""
    if config is None:
        config = context.context().config
        config.ClearField("device_filters")
        config.experimental.ClearField("collective_group_leader")
    original(self, target, graph, config)


def is_running() -> bool:
    current = context.context()
    return bool(current._initialized and current._collective_ops_server_def)


def abort(message: str) -> None:
    """Fails the collectives that wait, and every later one until `renew`."""
    context.context().abort_collective_ops(tf.errors.ABORTED, message)


def renew() -> None:
    """Forgets all groups, pending collectives and peers. Strategies and variables stay usable."""
    current = context.context()
    # Not Context.enable_collective_ops: it warns of the second call, which is what every new strategy makes.
    pywrap_tfe.TFE_EnableCollectiveOps(current._handle, current._collective_ops_server_def.SerializeToString())
    current._initialize_logical_devices()
    current._clear_caches()
    # Collectives pair up by these counters, which drift apart when one worker fails half-way.
    for keys in list(_key_tables):
        for devices in keys._instance_key_table.values():
            devices.update(dict.fromkeys(devices, cross_device_utils.INSTANCE_KEY_START_NUMBER))


def before_strategies(callback: Callable[[], None]) -> None:
    """Calls back before a new strategy reads its cluster."""

    def initialize_strategy(original: Any, *args: Any, **kwargs: Any) -> None:
        callback()
        original(*args, **kwargs)

    MISSING_TF_CONFIG.wrap(CollectiveAllReduceExtended, "_initialize_strategy", initialize_strategy)


def intercept_strategies(first_group_key: Callable[[Any], int]) -> None:
    """Makes new strategies use the running server, and number their groups from ``first_group_key(resolver)``."""

    def initialize_multi_worker(original: Any, self: Any, cluster_resolver: Any) -> None:
        self._collective_key_base = first_group_key(cluster_resolver)
        self._std_server_started = True
        self._enable_check_health = False
        original(self, cluster_resolver)
        _key_tables.add(self._collective_keys)

    ALL_REDUCE_STRATEGY.wrap(CollectiveAllReduceExtended, "_initialize_multi_worker", initialize_multi_worker)

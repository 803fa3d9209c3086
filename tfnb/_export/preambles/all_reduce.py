"""The beginning of a program whose workers all train."""

import hashlib
import io
import itertools
import pickle
import random
import sys
import types
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf


class Task:
    """This worker, as TF_CONFIG describes it. With no TF_CONFIG, it is the only one."""

    strategy: tf.distribute.Strategy

    def __init__(self, needs: Iterable[str] = ()) -> None:
        resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        self.spec = resolver.cluster_spec()
        self.job, self.index = resolver.task_type or "worker", resolver.task_id or 0
        self.name = f"{self.job}:{self.index}"
        self.names = [f"{job}:{i}" for job in sorted(self.spec.jobs) for i in range(self.spec.num_tasks(job))]
        self.names = self.names or ["worker:0"]
        self.is_chief = self.name == self.names[0]
        self._keys = itertools.count(1)
        if others := sorted(set(self.spec.jobs) - {"chief", "worker"}):
            sys.exit(f"All-reduce runs on the jobs chief and worker. Take {', '.join(others)} out of TF_CONFIG.")
        if self.spec and resolver.task_type is None:
            sys.exit('TF_CONFIG does not say which task this is. Add: "task": {"type": "worker", "index": 0}')
        if missing := sorted({self.name, *needs} - set(self.names)):
            sys.exit(f"The cluster in TF_CONFIG has no {', '.join(missing)}. Add an address for each.")

    def shard(self, data: Any) -> Any:
        """This worker's part of a dataset, an array or a list, or of each member of a tuple or dict of those."""
        count, position = len(self.names), self.names.index(self.name)
        if isinstance(data, tf.data.Dataset):
            return self.as_shard(data.shard(count, position))
        if isinstance(data, Mapping):
            return {key: self.shard(member) for key, member in data.items()}
        if isinstance(data, tuple) and any(map(self._has_rows, data)):
            members = map(self.shard, data)
            return data._make(members) if hasattr(data, "_make") else tuple(members)
        return None if data is None else getattr(data, "iloc", data)[position::count]

    def _has_rows(self, data: Any) -> bool:
        if isinstance(data, tuple | Mapping):
            return bool(data) and all(map(self._has_rows, data.values() if isinstance(data, Mapping) else data))
        return isinstance(data, (list, range, tf.data.Dataset)) or len(getattr(data, "shape", ())) > 0

    def as_shard(self, dataset: tf.data.Dataset) -> tf.data.Dataset:
        """Marks a dataset as this worker's own. The strategy would otherwise shard it again, and leave out rows."""
        options = tf.data.Options()
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
        return dataset.with_options(options)

    def log(self, step: Any = None, **values: Any) -> None:
        """Prints the numbers that the notebook drew as curves."""
        numbers = values if step is None else {"step": step, **values}
        print(self.name, *(f"{name}={float(value):.9g}" for name, value in numbers.items()))

    def barrier(self) -> None:
        """Waits until every worker has got this far."""
        self._sum(np.zeros(1, np.int64))

    def from_chief(self, value: Any) -> Any:
        """The chief's value. Each worker has computed its own, and they differ if they are random, for example."""
        digest = hashlib.sha256()
        try:
            pickle.dump(value, types.SimpleNamespace(write=digest.update), protocol=5)
        except Exception:  # what can't be compared is sent
            digest.update(self.name.encode())
        if len(set(self.gather(digest.digest()).values())) == 1:
            return value
        return self.gather(value if self.is_chief else None)[self.names[0]]

    def gather(self, value: Any) -> dict[str, Any]:
        """Every worker's value, by the worker's name. All workers must make the call."""
        mine, position = self._pickled(value), self.names.index(self.name)
        words = np.frombuffer(mine + bytes(-len(mine) % 8), np.int64)
        lengths = self._sum(np.eye(len(self.names), dtype=np.int64)[position] * len(words))
        everyone = self._sum(np.pad(words, (lengths[:position].sum(), lengths[position + 1 :].sum())))
        parts = np.split(everyone, lengths.cumsum()[:-1])
        return {name: pickle.loads(part.data) for name, part in zip(self.names, parts, strict=True)}

    def copy(self, value: Any) -> Any:
        """A copy of the value, whose variables belong to no strategy."""
        return pickle.loads(self._pickled(value))

    def _pickled(self, value: Any) -> bytes:
        class Pickler(pickle.Pickler):
            """A pickler that also takes a strategy's variables."""

            def reducer_override(self, item: Any) -> Any:
                is_mirrored = isinstance(item, tf.Variable) and isinstance(item, tf.distribute.DistributedValues)
                return (tf.Variable, (item.numpy(), item.trainable)) if is_mirrored else NotImplemented

        file = io.BytesIO()
        Pickler(file, protocol=5).dump(value)
        return file.getvalue()

    def _sum(self, numbers: Any) -> Any:
        if len(self.names) == 1:
            return numbers
        # On CPUs, in a group apart from the strategy's, whose replicas may be several GPUs of each worker.
        group = {"group_size": len(self.names), "group_key": 1_000_000, "instance_key": next(self._keys)}
        with tf.device("/cpu:0"):
            total = tf.raw_ops.CollectiveReduceV2(
                input=numbers, ordering_token=[], merge_op="Add", final_op="Id", **group
            )
        return total.numpy()

    def swap_random_state(self) -> None:
        """Changes between the notebook's random numbers and the task's, so that one's seed does not reach the other."""
        fresh = random.Random().getstate(), np.random.RandomState().get_state()
        python, numpy = vars(self).get("_random_state", fresh)
        self._random_state = random.getstate(), np.random.get_state()
        random.setstate(python)
        np.random.set_state(numpy)

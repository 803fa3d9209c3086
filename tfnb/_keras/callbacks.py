"""Which callbacks run on which worker, and those that tfnb adds."""

import contextlib
import copy
import numbers
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras

from .._patches.catalogue import KERAS_SAVING
from . import reports, variables
from .workers import Workers

_CHIEF_ONLY = (
    *("BackupAndRestore", "CSVLogger", "ModelCheckpoint", "OrbaxCheckpoint"),
    *("ProgbarLogger", "RemoteMonitor", "TensorBoard"),
)
_SECONDS_A_POINT = 2.0


def listed(callbacks: Any) -> list[Any]:
    if isinstance(callbacks, keras.callbacks.CallbackList):
        return list(callbacks.callbacks)
    return keras.tree.flatten(callbacks) if callbacks else []


def replaced(callbacks: Any, new: list[Any], model: Any) -> Any:
    """The argument ``callbacks``, in the form in which it was given."""
    if not isinstance(callbacks, keras.callbacks.CallbackList):
        return new
    result = copy.copy(callbacks)
    result.callbacks = new
    for callback in new:
        if callback not in callbacks.callbacks:
            callback.set_model(model)
            result._async_train &= not isinstance(callback, _AgreeAtEveryStep)
    return result


def for_other_workers(callbacks: list[Any]) -> list[Any]:
    kinds = tuple(getattr(keras.callbacks, name) for name in _CHIEF_ONLY if hasattr(keras.callbacks, name))
    return [callback for callback in callbacks if not isinstance(callback, kinds)]


def has_backup(callbacks: list[Any]) -> bool:
    """Whether BackupAndRestore is about to restore."""
    backups = (callback for callback in callbacks if isinstance(callback, keras.callbacks.BackupAndRestore))
    return any(keras.src.utils.file_utils.exists(backup._weights_path) for backup in backups)


def agreement(workers: Workers, callbacks: list[Any], restores: bool) -> Any:
    """The last callback of every worker."""
    return (_AgreeAtEveryStep if workers.any(any(map(_may_stop_alone, callbacks))) else _Agree)(workers, restores)


def _may_stop_alone(callback: Any) -> bool:
    """Whether the user's code runs at each step. Keras's own stops only on the logs, which are the same everywhere."""
    hooks = (
        getattr(callback, f"on_{kind}_{end}", None) for kind in ("batch", "train_batch") for end in ("begin", "end")
    )
    return any(hook and not str(getattr(hook, "__module__", "")).startswith("keras.") for hook in hooks)


class _Agree(keras.callbacks.Callback):
    """Starts all workers from what the chief has restored, and stops them all if one wants to stop."""

    def __init__(self, workers: Workers, restores: bool) -> None:
        super().__init__()
        self._workers, self._restores = workers, restores

    def on_train_begin(self, logs: Any = None) -> None:
        model, from_chief = self.model, self._workers.from_chief
        model._initial_epoch = from_chief(model._initial_epoch)
        if self._restores:  # only the chief's host may have the files
            for variable in variables.with_optimizers(model):
                variable.assign(from_chief(variable.numpy()))

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._agree()  # a worker that was told to stop by now would leave the epoch after one step

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._agree()

    def on_train_end(self, logs: Any = None) -> None:
        self._agree()  # so that the chief's files are there when fit returns

    def _agree(self) -> None:
        self.model.stop_training = self._workers.any(self.model.stop_training)


class _AgreeAtEveryStep(_Agree):
    """Also lets a worker stop in the midst of an epoch, at the cost of a collective for each step."""

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._agree()


class Curves(keras.callbacks.Callback):
    """Plots the logs at the end of each epoch, and now and then during a long one."""

    async_safe = True

    def on_train_begin(self, logs: Any = None) -> None:
        self._steps_before = int(self.model.optimizer.iterations.numpy()) if self.model.optimizer else 0
        reports.plot(self._steps_before, {})  # else the view would open later, and cut the progress bar in two

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._steps, self._due = 0, 0.0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if batch >= self._steps:  # Keras calls this from several threads
            self._steps, now = batch + 1, time.monotonic()
            if now >= self._due:
                is_first, self._due = not self._due, now + _SECONDS_A_POINT
                if not is_first and self._steps != getattr(self, "params", {}).get("steps"):
                    self._plot(logs)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._plot(logs)
        self._steps_before += self._steps

    def _plot(self, logs: Any) -> None:
        values = {name: float(value) for name, value in (logs or {}).items() if isinstance(value, numbers.Real)}
        if values:
            reports.plot(self._steps_before + self._steps, values)


@contextlib.contextmanager
def saving_whole_files() -> Iterator[None]:
    """Has each checkpoint replace the last only once it is whole: a task may die during a save."""
    with KERAS_SAVING.scoped(keras.Model, "save", _save), KERAS_SAVING.scoped(keras.Model, "save_weights", _save):
        yield


def _save(original: Any, model: Any, filepath: Any, overwrite: bool = True, *args: Any, **kwargs: Any) -> Any:
    if args or kwargs or not overwrite or not isinstance(filepath, str | Path) or not Path(filepath).parent.is_dir():
        return original(model, filepath, overwrite, *args, **kwargs)
    path = Path(filepath).resolve()
    partial = path.with_name(f".{os.getpid()}.{Path(filepath).name}")
    try:
        original(model, str(partial))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return None

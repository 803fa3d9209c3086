"""Launches a cluster's engines and their controller, and gives each its configuration."""

import json
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from .._engine.protocol import TaskConfig
from .._errors import Error
from .._launch import capacity
from .._launch.backend import Process, Program
from .._launch.group import START_TIMEOUT, ProcessGroup
from .._launch.local import LocalBackend
from .._launch.tasks import TaskSlot
from .._spec.names import by_job, names_of
from .._spec.options import ClusterOptions
from .._spec.shape import Shape
from .._util import events
from .ipp import EngineClient

_START_TIMEOUT_PER_TASK = 10


class Engines:
    """The ipyparallel side of a cluster that tfnb started. `group` is open."""

    def __init__(
        self,
        group: ProcessGroup,
        shape: Shape,
        options: ClusterOptions,
        on_controller_change: Callable[[Process], None],
    ) -> None:
        self._group, self._shape, self._options = group, shape, options
        self._on_controller_change = on_controller_change
        self._gpu_variables = group.backend.gpu_variables(options.gpus, options.env)
        # MultiWorkerMirroredStrategy starts a server of its own, which can't share the task's port.
        self._collective_servers = by_job({name: group.backend.reserve(name) for name in shape.trainers})
        # The controller runs here, wherever the tasks do. Beside local tasks, it shares their fork server.
        self._controller_backend = LocalBackend()
        inherited = group.environment if group.backend.is_local else self._controller_backend.environment({})
        self._controller_environment = inherited | {"TMPDIR": tempfile.gettempdir()}
        self._controller_log = group.scratch / "controller.log"
        self._controller_log.touch(0o600)
        self._controller: Process | None = None
        self.client = EngineClient(group.scratch, group.backend)

    def tf_config(self, slot: TaskSlot) -> dict[str, Any]:
        """The TF_CONFIG of a task's cells. It lists no ps, because MultiWorkerMirroredStrategy would hang."""
        servers = {job: list(addresses) for job, addresses in self._collective_servers.items()}
        return {"cluster": servers, "task": {"type": slot.job, "index": slot.index}}

    def prepare(self) -> Callable[[], bool]:
        """Begins to load TensorFlow for the controller. The result tells whether that is done."""
        return self._controller_backend.prepare(self._controller_environment)

    def launch(self, slots: Sequence[TaskSlot]) -> None:
        """Starts the slots' engines, and returns once each has answered."""
        group = self._group
        are_ready = group.prepare()
        self._launch_controller()
        if not are_ready() and not group.backend.is_local:
            events.publish(events.Progressed("Loading TensorFlow on the hosts"))
        group.wait(are_ready)
        for slot in slots:
            variables = self._gpu_variables[slot.name] | {"TF_CONFIG": json.dumps(self.tf_config(slot))}
            environment = self._isolated(group.environment) | dict(self._options.env) | variables
            group.launch(slot, "tfnb._engine.main", self._config(slot), environment, is_engine=True)
        self._connect()
        shown, deadline = -1, time.monotonic() + START_TIMEOUT + _START_TIMEOUT_PER_TASK * len(slots)

        def keep_waiting(answered: set[str]) -> None:
            nonlocal shown
            self._require_controller()
            require_starting(group, slots)
            if time.monotonic() > deadline:
                late = names_of(slots)
                raise Error(f"Not all of {late} came up in time.", "Check the host's load, or start fewer tasks.")
            if len(answered) != shown:
                shown = len(answered)
                events.publish(events.Progressed(f"Starting tasks: {shown} of {len(slots)} ready"))

        self.client.greet([slot.instance.engine_id for slot in slots], keep_waiting)

    def replace_controller(self, timeout: float) -> None:
        """Starts a new controller, and returns once every live engine answers through it."""
        self._launch_controller()
        self._connect()
        deadline = time.monotonic() + timeout
        live = [slot.instance for slot in self._group.slots.values() if not slot.instance.exit_reason]

        def keep_waiting(answered: set[str]) -> None:
            self._group.raise_if_cancelled()
            if time.monotonic() > deadline:
                silent = names_of(instance for instance in live if instance.engine_id not in answered)
                raise Error(f"{silent} does not answer the new one.", f"Run: %tfcluster restart {silent}")

        self.client.greet([instance.engine_id for instance in live], keep_waiting)

    def close(self) -> None:
        self._controller_backend.kill(filter(None, [self._controller]))
        self.client.close()
        self._controller_backend.close()

    def _config(self, slot: TaskSlot) -> dict[str, Any]:
        config = TaskConfig(
            name=slot.name,
            is_chief=slot.name == self._shape.chief,
            servers=self._group.addresses,
            collective_servers=self._collective_servers,
            cpus=self._options.cpus,
            threads=self._options.threads,
            engine_id=slot.instance.engine_id,
            connection=self.client.engine_info,
            profile_dir=str(self._group.scratch / f"{slot.job}-{slot.index}"),
            status_path=str(slot.status_path),
        )
        return asdict(config)

    def _isolated(self, variables: dict[str, str]) -> dict[str, str]:
        """The variables without the user's own IPython and ipyparallel settings."""
        inherited = {name: value for name, value in variables.items() if not name.startswith("IPP_")}
        return inherited | {"IPYTHONDIR": str(self._group.scratch / "ipython")}

    def _launch_controller(self) -> None:
        scratch = self._group.scratch
        self._group.wait(self.prepare())
        if not self._controller or self._controller.exit:
            program = Program(
                "tfnb._engine.controller",
                self.client.controller_settings,
                self._isolated(self._controller_environment) | {"TMPDIR": str(scratch / "tmp")},
                cwd=str(scratch),
                log=str(self._controller_log),
                scratch=str(scratch),
                tune_allocator=True,  # it copies each pushed or pulled value several times
                file_limit=capacity.files_for(len(self._group.slots)),
            )
            self._controller = self._controller_backend.start(program, self._on_controller_change)

    def _connect(self) -> None:
        def listens() -> bool:
            self._require_controller()
            return self.client.controller_listens()

        self._group.wait(listens)
        self.client.connect()

    def _require_controller(self) -> None:
        if self._controller and self._controller.exit:
            last_lines = "\n".join(self._controller_log.read_text(errors="replace").splitlines()[-8:])
            raise Error(f"ipyparallel's controller died ({self._controller.exit}):\n{last_lines}", "Try again.")


def require_starting(group: ProcessGroup, slots: Sequence[TaskSlot]) -> None:
    """Raises if the start was cancelled, or one of the slots' processes has ended."""
    group.raise_if_cancelled()
    for slot in slots:
        if slot.instance.exit_reason:
            raise Error(
                f"{slot.name} {slot.instance.exit_reason} while it started. Its last output:\n"
                + (slot.log.last_lines(slot.instance.output_start) or "    (none)"),
                "Check any --env settings, and try again.",
            )

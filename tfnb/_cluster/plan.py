"""What each process of a cluster is started with."""

from __future__ import annotations

import json
import secrets
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .._engine.protocol import TaskConfig
from .._launch import capacity, environment
from .._launch.backend import Site
from .._launch.process import Program
from .._remote.backend import RemoteSite
from .._spec.names import split_name
from .._spec.options import ClusterOptions
from .._spec.shape import Shape
from .._watchdog.client import watchdog
from .engines import Engines
from .members import TaskSlot


class Plan:
    """The scratch folder, ports and environment, fixed at the start so that a restart finds them unchanged."""

    is_foreign = False

    def __init__(self, shape: Shape, options: ClusterOptions) -> None:
        self.shape = shape
        self.options = options
        local = options.destination.launcher == "local"
        self.site = Site(shape.names) if local else RemoteSite(shape.names, options)
        self.environment = self.site.environment(options.env)
        # The controller runs here, wherever the tasks do.
        self.controller_environment = self.environment if local else environment.for_tasks({})
        self.scratch = Path(tempfile.gettempdir()) / f"tfnb-{secrets.token_hex(4)}"
        self.slots: dict[str, TaskSlot] = {}
        self._engines: Engines | None = None
        self._gpu_variables: dict[str, dict[str, str]] = {}

    def allocate(self, raise_if_cancelled: Callable[[], object]) -> None:
        self._make_scratch()
        self.site.open(raise_if_cancelled)
        if not self.site.is_local:  # this host's was checked while the last cluster still ran
            capacity.require_memory(self.site)
        self._gpu_variables = self.site.gpu_variables(self.options.gpus, self.options.env)
        self._engines = Engines(self.scratch, self.site)
        for position, name in enumerate(self.shape.names):
            self.slots[name] = TaskSlot(name, position, self.scratch, self.site.reserve(name), self.site.reserve(name))

    def _make_scratch(self) -> None:
        watchdog.guard_directory(str(self.scratch))  # first, so that no moment is left in which it could leak
        self.scratch.mkdir(mode=0o700)
        (self.scratch / "tmp").mkdir()

    def release(self) -> None:
        if self._engines:
            self._engines.close()
        for slot in self.slots.values():
            slot.close()
        self.site.close()
        shutil.rmtree(self.scratch, ignore_errors=True)
        watchdog.release_directory(str(self.scratch))

    @property
    def engines(self) -> Engines:
        assert self._engines
        return self._engines

    @property
    def servers(self) -> dict[str, Any]:
        return by_job({name: slot.port.address for name, slot in self.slots.items()})

    def host_of(self, name: str) -> str:
        return self.site.host_of(name)

    def tf_config(self, name: str) -> dict[str, Any]:
        """MultiWorkerMirroredStrategy hangs if this lists a ps, and fails on the ports of the tasks' servers."""
        job, index = split_name(name)
        trainers = {trainer: self.slots[trainer].strategy_port.address for trainer in self.shape.trainers}
        return {"cluster": by_job(trainers), "task": {"type": job, "index": index}}

    def task_program(self, slot: TaskSlot) -> Program:
        config = TaskConfig(
            name=slot.name,
            is_chief=slot.name == self.shape.chief,
            servers=self.servers,
            ring=self.tf_config(slot.name)["cluster"],
            cpus=self.options.cpus,
            threads=self.options.threads,
            engine_uuid=slot.instance.engine,
            connection=self.engines.engine_info,
            profile_dir=str(self.scratch / slot.name.replace(":", "-")),
        )
        return Program(
            module="tfnb._engine.main",
            settings=asdict(config),
            environment=self._private(self.environment)
            | dict(self.options.env)
            | self._gpu_variables[slot.name]
            | {"TF_CONFIG": json.dumps(self.tf_config(slot.name))},
            cwd=working_directory() or str(self.scratch),
            log=str(slot.log.path),
            scratch=str(self.scratch),
            task=slot.name,
            address=slot.port.address,
        )

    def controller_program(self) -> Program:
        return Program(
            module="tfnb._engine.controller",
            settings=self.engines.controller_settings,
            environment=self._private(self.controller_environment),
            cwd=str(self.scratch),
            log=str(self.controller_log),
            scratch=str(self.scratch),
        )

    @property
    def controller_log(self) -> Path:
        return self.scratch / "controller.log"

    def _private(self, variables: dict[str, str]) -> dict[str, str]:
        # A killed task can't remove its temporary files, AutoGraph's among them.
        private = {"TMPDIR": str(self.scratch / "tmp"), "IPYTHONDIR": str(self.scratch / "ipython")}
        inherited = {name: value for name, value in variables.items() if not name.startswith("IPP_")}
        return inherited | private


def working_directory() -> str | None:
    try:
        return str(Path.cwd())
    except FileNotFoundError:
        return None


def by_job(addresses: dict[str, str]) -> dict[str, list[str]]:
    jobs: dict[str, list[str]] = {}
    for name, address in addresses.items():
        jobs.setdefault(split_name(name)[0], []).append(address)
    return jobs

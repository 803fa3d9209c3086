"""What a script's process tells its run."""

from dataclasses import dataclass

from .._launch.backend import Status


@dataclass(frozen=True)
class ScriptStatus(Status):
    """How far a script has got, and what it waits for."""

    returned: bool = False  # its last line has run, or it raised
    finished: bool = False  # so have its threads and atexit handlers; TensorFlow may still keep the process alive
    hint: str = ""  # for its error
    has_own_cluster: bool = False  # it has replaced the addresses or the task in its TF_CONFIG
    # Of an idle wait that only another task can end.
    wait: str = ""  # the value of a Wait
    wait_began: float = 0.0  # by the process's own clock
    waited: float = 0.0
    wait_period: float = 0.0  # the seconds between its looks at the other task

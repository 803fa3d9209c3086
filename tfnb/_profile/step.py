"""What one step of training costs, as plain data. Bytes and seconds are for one step on one worker."""

from dataclasses import dataclass
from typing import NamedTuple

from .._spec.network import LinkSettings


class Weight(NamedTuple):
    """A variable on a parameter server, with its slots."""

    turn: int  # its place in the order in which variables were made
    server: int  # in the profile
    pulled: float
    pushed: float
    transfers: float
    work: float  # the bytes that its update writes
    is_table: bool  # only some rows of it cross


class Collective(NamedTuple):
    """An all-reduce or an all-gather, with the bytes that each worker puts in."""

    is_gather: bool
    nbytes: float


@dataclass(frozen=True)
class Step:
    """The step of a profile, and the cluster that it ran on. With no servers, that is all-reduce."""

    workers: int
    servers: int
    link: LinkSettings
    steps: int
    seconds: float  # from the start of one to that of the next
    compute: float
    collectives: tuple[Collective, ...] = ()
    weights: tuple[Weight, ...] = ()
    host_load: float = 0.0  # the share of the time that the cores were busy, if the tasks shared this machine
    server_compute: float = 0.0
    coordinator_compute: float = 0.0
    batch_bytes: float = 0.0  # that the coordinator sends
    hops: float = 8  # messages in a row, each of which waits for the one before; by default, those of a plain step

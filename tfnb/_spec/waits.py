"""What a task can be waiting for."""

import enum


class Wait(enum.StrEnum):
    """A kind of wait. Its value completes "worker:0 waits ..."."""

    COLLECTIVE = "in a collective"
    EMPTY_QUEUE = "for a queue that is empty"
    FULL_QUEUE = "for room in a queue"
    GRADIENTS = "for the other workers' gradients"
    STRATEGY = "for the other workers to make the strategy"
    SERVERS = "for the other tasks' servers to answer"
    ROUND = "for the other workers to begin the cell"
    SHARDS = "for the other workers to distribute their dataset"
    CHIEF = "for the chief to initialise the shared variables"
    JOIN = "in server.join(), which never returns"
    SCHEDULED = "for the functions that it scheduled"
    DATASET = "for its dataset"


# Those that neither an interrupt nor tfnb's abort of the collectives can end.
BLOCKING = {Wait.EMPTY_QUEUE, Wait.FULL_QUEUE, Wait.GRADIENTS, Wait.JOIN}
ON_PEERS = set(Wait) - {Wait.JOIN, Wait.SCHEDULED, Wait.DATASET}  # those that only another task can end
IN_A_QUEUE = {Wait.EMPTY_QUEUE, Wait.FULL_QUEUE, Wait.GRADIENTS}

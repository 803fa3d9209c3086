"""``%tfnet``."""

import re

from .._cluster.api import current
from .._cluster.cluster import DEFAULT_CUT
from .._spec.command import Command, Completes, Option, seconds
from .._spec.network import rate_and_delay
from .._views.traffic import settings_text, show_traffic
from . import line
from .base import Invocation, magic

_CUT = Command(
    "%tfnet cut",
    "TASKS",
    "hold their traffic, as a partition does",
    [
        Option(
            "--from TASKS",
            "only that with these, or the notebook",
            dest="others",
            nargs="+",
            completes=Completes.TASKS_OR_NOTEBOOK,
        ),
        Option("--for S", "seconds", dest="seconds", type=seconds, default=DEFAULT_CUT),
    ],
    at_least=1,
    completes=Completes.TASKS_OR_NOTEBOOK,
)
_OFF = Command("%tfnet off", "", "end every limit, delay and cut", at_most=0)
_GRPC_TIMEOUT = 20
_LONG_CUT = f"\nAfter {_GRPC_TIMEOUT} s of it, gRPC's own timeouts can fail calls. Variables stay."
_NUMBER = re.compile(r"[-+]?[0-9.].*")


@magic("%tfnet [RATE] [DELAY] [TASKS]", subcommands=[_CUT, _OFF], completes=Completes.TASKS)
def tfnet(call: Invocation) -> None:
    """Show who sends how much to whom, or make the cluster's network slow or broken.

    With no words, it shows the live traffic. RATE is each task's link, each way, which all its connections share:
    100Mbit, 1Gbit or 125MB/s. DELAY passes once each way between two ends: 0.5ms. A line replaces those tasks'
    settings. A cut heals by itself, and nothing is lost.

        %tfnet 1Gbit 0.5ms
        %tfnet 100Mbit ps:0
        %tfnet cut worker:1 --from ps --for 5
    """
    words = line.split(call.line, call.namespace)
    if not words:
        show_traffic(current())
        return
    caution = ""
    if words[0] == _CUT.word:
        given = _CUT.parse(words[1:])
        current().cut(given.text, given.others and " ".join(given.others), given.seconds)
        caution = _LONG_CUT if given.seconds > _GRPC_TIMEOUT else ""
    elif words[0] == _OFF.word:
        _OFF.parse(words[1:])
        current().reset_network()
    else:
        numbers = [word for word in words if _NUMBER.fullmatch(word)]
        bandwidth, latency = rate_and_delay(numbers or words)
        tasks = call.command.parse([word for word in words if word not in numbers])
        current().set_network(bandwidth, latency, tasks.text or None)
    print(settings_text(current()) + caution)

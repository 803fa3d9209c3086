"""A cluster on two SSH hosts, which are network namespaces: its start, and what the proxy costs. It needs root."""

import os
import time

from tests.support.hosts import Network
from tests.support.kernel import PRELUDE

from .common import COMPARISON, compared, in_turns, print_table


def main() -> None:
    if os.geteuid():
        print("Left out: making network namespaces needs root.")
        return
    with Network() as network, network.kernel(TFNB_SSH=network.start_sshd(), TFNB_WARM="0") as kernel:
        kernel.run(PRELUDE)

        def start(options: str) -> list[float]:
            kernel.run("%tfcluster stop")
            began = time.monotonic()
            kernel.run(f"%tfcluster start 2 {options}")
            return [time.monotonic() - began]

        def rate(source: int, megabytes: float) -> list[float]:
            # The receiver fetches the tensor, so it passes the sender's port. Host a may use a filter; b may not.
            ends = f"'worker:{source}', 'worker:{1 - source}'"
            return [kernel.value(f"float(tfnb.bench({ends}, sizes=[{megabytes}], rounds=3).rows[0].distributed)")]

        starts = in_turns(2, {"local": lambda: start(""), "ssh": lambda: start("--hosts a,b")})
        rows = [compared("Cold start of 2 workers on 2 SSH hosts", starts["ssh"], "local", starts["local"], "s")]
        for size in (0.01, 100):
            rates = in_turns(3, {source: lambda source=source, size=size: rate(source, size) for source in (0, 1)})
            rows.append(compared(f"{size} MB through the TCP proxy", rates[1], "a packet filter", rates[0], "MB/s"))
    print_table(COMPARISON, rows)


if __name__ == "__main__":
    main()

"""A train.py with no TensorFlow. It calls every other task at its address in TF_CONFIG, and writes what it found.

With SCENARIO=hold each task then starts a child and waits. With SCENARIO=fail, worker:1 raises once all hold.
"""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

config = json.loads(os.environ["TF_CONFIG"])
name = "{type}:{index}".format(**config["task"])
peers = {f"{job}:{i}": address for job, tasks in config["cluster"].items() for i, address in enumerate(tasks)}
everyone = set(peers)
server = socket.create_server(("", int(peers.pop(name).rpartition(":")[2])))
server.settimeout(60)
deadline = time.monotonic() + 60


def wait():
    assert time.monotonic() < deadline, "timed out"
    time.sleep(0.05)


def call(address):
    host, _, port = address.rpartition(":")
    while True:
        try:
            return socket.create_connection((host, int(port)), 10)
        except ConnectionRefusedError:
            wait()


calls = {peer: call(address) for peer, address in peers.items()}
for _ in peers:
    with server.accept()[0] as caller:
        caller.sendall(name.encode())
for peer, connection in calls.items():
    assert connection.makefile().read() == peer, f"another task has the address of {peer}"

scenario = os.environ.get("SCENARIO")
if scenario:
    subprocess.Popen(["sh", "-c", "trap '' TERM; exec sleep 600"])
print("met", len(peers), "others")
print("this is stderr", file=sys.stderr)
Path(f"{name}.part").write_text(json.dumps({"pid": os.getpid(), "python": sys.executable, **os.environ}))
Path(f"{name}.part").rename(f"{name}.json")
if scenario == "fail" and name == "worker:1":
    while not all(Path(f"{task}.json").exists() for task in everyone):
        wait()
    raise RuntimeError("the last words")
if scenario:
    time.sleep(600)

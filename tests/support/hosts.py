"""Real hosts on one machine: network namespaces on a bridge of their own, each with Debian's sshd.

Each server runs in a PID namespace of its own, where it can see and signal only what it has started.
"""

import contextlib
import os
import secrets
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import psutil

from .kernel import Kernel, wait_for
from .processes import inner_pids, is_running, own, own_in_network
from .requirements import require_program, unavailable

ADDRESSES = {name: f"198.51.100.{number}" for number, name in enumerate(["notebook", "a", "b", "stranger"], 1)}
# Root without its powers over the network, which is all that tfnb may count on.
UNPRIVILEGED = ["setpriv", "--bounding-set=-net_admin,-net_raw"]
# The notebook's folders are hidden, and /run is the host's own.
_BOOT = 'mount -t tmpfs none "$0" && mount -t tmpfs none /run && mkdir /run/sshd && exec "$@"'
# When process 1 ends, Linux kills all the others. It ends with unshare, and that with the tests, even if they crash.
_ISOLATED = [
    *("setpriv", "--pdeathsig=KILL"),
    *("unshare", "--pid", "--fork", "--mount-proc", "--kill-child"),
    *(sys.executable, "-I", "-S", str(Path(__file__).with_name("pid_one.py"))),
]
PROBE = """
import json, socket, sys
def is_open(port):
    with socket.socket() as probe:
        probe.settimeout(5)
        return probe.connect_ex((sys.argv[1], port)) == 0
print(json.dumps([port for port in map(int, sys.argv[2:]) if is_open(port)]))
"""
# The switch lets a stranger connect and hangs up, so this waits for gRPC's settings, or ZeroMQ's greeting.
ANSWERING = """
import socket, sys
from concurrent.futures import ThreadPoolExecutor
def answers(port):
    try:
        with socket.create_connection((sys.argv[1], port), 2) as probe:
            return bool(probe.recv(1))
    except OSError:
        return False
ports = list(map(int, sys.argv[2:]))
print(*(port for port, yes in zip(ports, ThreadPoolExecutor(32).map(answers, ports)) if yes))
"""


class Network:
    """The notebook and b are unprivileged; a is not."""

    def __init__(self):
        self._ip = require_program("ip")
        require_program("setpriv")
        require_program("unshare")
        self._launchers = []
        self._stack = contextlib.ExitStack()
        self._tag = f"tfnb-{secrets.token_hex(3)}"
        self.folder = Path(tempfile.mkdtemp(prefix="hosts-"))
        self._stack.callback(shutil.rmtree, self.folder)
        self._homes = self.folder / "notebooks"
        self._homes.mkdir()

    def __enter__(self):
        with self._stack:
            self._add_namespace("hub")
            if subprocess.run([*_ISOLATED, "true"], capture_output=True).returncode:
                unavailable("making PID namespaces needs root")
            self.ip("hub", "link add name switch up type bridge")
            for name, address in ADDRESSES.items():
                self._add_namespace(name)
                self.ip(
                    "hub", f"link add name to-{name} up master switch type veth peer name wire netns {self._tag}-{name}"
                )
                for command in (f"addr add {address}/24 dev wire", "link set wire up", "link set lo up"):
                    self.ip(name, command)
                (self.folder / name).mkdir()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _add_namespace(self, name):
        if subprocess.run([self._ip, "netns", "add", f"{self._tag}-{name}"], capture_output=True).returncode:
            unavailable("making network namespaces needs root")
        self._stack.callback(subprocess.run, [self._ip, "netns", "delete", f"{self._tag}-{name}"], check=True)
        self._stack.callback(self._end_processes, name)

    def _end_processes(self, name):
        """Whatever is in this namespace was started by these tests."""
        for process in self.processes(name):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    def ip(self, name, command):
        subprocess.run([self._ip, "-n", f"{self._tag}-{name}", *command.split()], check=True)

    def namespace_file(self, name):
        return f"/run/netns/{self._tag}-{name}"

    def prefix(self, name):
        return [self._ip, "netns", "exec", f"{self._tag}-{name}", *(UNPRIVILEGED if name in ("notebook", "b") else [])]

    def spawn(self, name, command, log, **options):
        """Runs a server on a host, where it sees neither the notebook's files nor any process but its own."""
        with (self.folder / f"{log}.log").open("a") as output:
            boot = [*self.prefix(name), "sh", "-c", _BOOT, str(self._homes), *_ISOLATED, *map(str, command)]
            process = subprocess.Popen(
                boot, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True, **options
            )
        self._launchers.append(own(process.pid))
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process

    def processes(self, name):
        pids = subprocess.check_output([self._ip, "netns", "pids", f"{self._tag}-{name}"]).split()
        found = []
        for pid in pids:
            with contextlib.suppress(psutil.NoSuchProcess):
                found.append(own_in_network(int(pid), self.namespace_file(name)))
        return list(filter(is_running, found))

    def process(self, name, pid):
        """The process that has that pid on the host. The number means another process, or none, to the tests."""
        found = [process for process in self.processes(name) if inner_pids(process) == [pid]]
        assert len(found) == 1, f"{len(found)} processes have the pid {pid} on {name}"
        return found[0]

    def leftovers(self, name):
        """The files, and the processes other than servers, that are on the host."""
        names = []
        for process in self.processes(name):
            with contextlib.suppress(psutil.NoSuchProcess):
                if process not in self._launchers and inner_pids(process) != [1]:
                    names.append(process.name())
        return [*(self.folder / name).iterdir(), *(n for n in names if not n.startswith(("sshd", "slurm")))]

    def assert_clean(self, *names, timeout=30):
        try:
            wait_for(lambda: not any(map(self.leftovers, names)), "the hosts to be clean", timeout)
        except AssertionError as error:
            raise AssertionError({name: self.leftovers(name) for name in names}) from error

    @contextlib.contextmanager
    def cut(self, name):
        """Packets vanish, and neither end sees its interface go down."""
        self.ip("hub", f"link set to-{name} nomaster")
        try:
            yield
        finally:
            self.ip("hub", f"link set to-{name} master switch")

    def listening_ports(self, name):
        tables = subprocess.run([*self.prefix(name), "cat", "/proc/net/tcp", "/proc/net/tcp6"], capture_output=True)
        rows = [row.split() for row in tables.stdout.decode().splitlines()]
        return {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == "0A"}

    def kernel(self, **environment):
        with mock.patch.object(tempfile, "tempdir", str(self._homes)):
            return Kernel(prefix=self.prefix("notebook"), **environment)

    def host_variables(self, name):
        return {"TMPDIR": str(self.folder / name), "PYTHONPATH": os.environ.get("PYTHONPATH", "")}

    def start_sshd(self):
        """Returns the ssh command that knows a, b and 127.0.0.1, and some hosts that are at fault."""
        sshd = require_program("sshd", "/usr/sbin/sshd")
        for key in ("host_key", "user_key"):
            subprocess.run(
                [require_program("ssh-keygen"), "-qt", "ed25519", "-N", "", "-f", self.folder / key], check=True
            )
        for name, address in (ADDRESSES | {"notebook": "127.0.0.1"}).items():
            if name == "stranger":
                continue
            variables = " ".join(f'"{key}={value}"' for key, value in self.host_variables(name).items())
            settings = [
                f"ListenAddress {address}:22",
                f"HostKey {self.folder}/host_key",
                f"AuthorizedKeysFile {self.folder}/user_key.pub",
                f"SetEnv {variables} HOME={self.folder} WHERE={name}",
                *("StrictModes no", "PermitRootLogin yes", "PasswordAuthentication yes", "PidFile none"),
            ]
            (self.folder / f"sshd-{name}").write_text("\n".join(settings))
            self.spawn(name, [sshd, "-De", "-f", self.folder / f"sshd-{name}"], f"sshd-{name}")
            wait_for(lambda name=name: 22 in self.listening_ports(name), f"sshd on {name}", 20)
        # As on many real hosts, logging in prints something.
        (self.folder / ".bashrc").write_text("printf 'Welcome. {\"serial\": 0}\\nNo newline'; echo 'Old news' >&2\n")
        (self.folder / "known_hosts").write_text(f"known {(self.folder / 'host_key.pub').read_text()}")
        config = f"""
            Host a locked unknown
                HostName {ADDRESSES["a"]}
            Host b
                HostName {ADDRESSES["b"]}
            Host bare
                HostName {ADDRESSES["stranger"]}
            Host locked
                PubkeyAuthentication no
            Host * !unknown
                HostKeyAlias known
            Host *
                IdentityFile {self.folder}/user_key
                IdentityAgent none
                UserKnownHostsFile {self.folder}/known_hosts
                RequestTTY force
                RemoteCommand tmux
        """
        (self.folder / "ssh_config").write_text(config)
        return shlex.join([require_program("ssh"), "-F", str(self.folder / "ssh_config")])


def listening_ports(kernel):
    """Every listener in the kernel's namespace, where nothing else runs."""
    tables = [Path(f"/proc/{kernel.process.pid}/net/{name}") for name in ("tcp", "tcp6")]
    rows = [row.split() for table in tables if table.exists() for row in table.read_text().splitlines()[1:]]
    return {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == "0A"}


def answering(network, caller, host, ports):
    command = [*network.prefix(caller), sys.executable, "-c", ANSWERING, ADDRESSES[host], *map(str, ports)]
    return set(map(int, subprocess.check_output(command).split()))

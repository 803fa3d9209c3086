"""A real Slurm on the test network, with a configuration and a key of its own. Its nodes are a and b."""

import os
import secrets
import socket
import subprocess

from .hosts import ADDRESSES
from .kernel import wait_for
from .requirements import require_program

CONFIG = """
ClusterName=tfnb
SlurmctldHost={controller}({a})
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdSpoolDir={folder}/spool-%n
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=5
GresTypes=gpu
NodeName=a NodeAddr={a} NodeHostname=a CPUs=4 Gres=gpu:2
NodeName=b NodeAddr={b} NodeHostname=b CPUs=4
PartitionName=main Nodes=a,b Default=YES MaxTime=60 State=UP
PartitionName=small Nodes=a MaxTime=60 State=UP
"""
# Slurm only needs a device file to hand out.
GRES = "NodeName=a Name=gpu File=/dev/zero,/dev/full Flags=nvidia_gpu_env\n"


class Slurm:
    def __init__(self, network):
        self._network = network
        folder = network.folder / "slurm"
        (folder / "state").mkdir(parents=True)
        controller = socket.gethostname().partition(".")[0]
        (folder / "slurm.conf").write_text(CONFIG.format(folder=folder, controller=controller, **ADDRESSES))
        (folder / "gres.conf").write_text(GRES)
        # No plugin here uses control groups, and naming a version keeps slurmd from looking for them.
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "key").write_text(secrets.token_hex(32))
        (folder / "key").chmod(0o600)
        self.variables = {"SLURM_CONF": str(folder / "slurm.conf")}
        files = {"socket": "munge", "key-file": "key", "pid-file": "munged.pid", "seed-file": "seed"}
        munge = [_daemon("munged"), "--foreground", "--force", *(f"--{k}={folder / v}" for k, v in files.items())]
        network.spawn("stranger", munge, "munged")
        wait_for((folder / "munge").exists, "munged", 20)
        environment = os.environ | self.variables
        network.spawn("a", [_daemon("slurmctld"), "-Di"], "slurmctld", env=environment)
        for node in "ab":
            network.spawn(node, [_daemon("slurmd"), "-DN", node], f"slurmd-{node}", env=environment)
        wait_for(lambda: self.run("sinfo", "-hNp", "main", "-o%t", check=False) == "idle\nidle", "the nodes", 60)

    def run(self, *command, check=True):
        command = [*self._network.prefix("a"), *command]
        result = subprocess.run(command, env=os.environ | self.variables, capture_output=True, text=True, timeout=60)
        assert not (check and result.returncode), result.stderr
        return result.stdout.strip()

    def jobs(self, fields="%i"):
        return self.run("squeue", "--noheader", "--name=tfnb", f"--format={fields}").splitlines()


def _daemon(name):
    return require_program(name, f"/usr/sbin/{name}")

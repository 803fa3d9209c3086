#!/bin/bash@{login}
# Runs train.py once for each task, each with its own TF_CONFIG. Options on the command line win over those below:
#
#     sbatch train.sbatch
#     sbatch --ntasks=8 --nodes=2 --ntasks-per-node=4 --time=4:00:00 train.sbatch
#
# Relative paths start from the folder that you submit from, which all nodes must share. The output goes to
# slurm-JOBID.out there. If a task fails, so does the job. Submit it again to resume from the last checkpoint.
#
# TensorFlow's ports have no authentication. While the job runs, any user of the cluster who can reach its nodes can
# run code as you.

@{directives}

# The tasks that are not workers. The rest of --ntasks are workers.
others=@{others}
# The jobs whose tasks get GPUs, and how many each task gets. With no number, they share out their node's.
trainers=@{trainers}
gpus=@{gpus}
# A Python on the nodes that has the packages in requirements.txt. Or: TRAIN_PYTHON=/path/to/python sbatch ...
python=@{python}
python=${TRAIN_PYTHON:-$python}

export PYTHONUNBUFFERED=1
# An op that waits holds a thread. With TensorFlow's default of one for each CPU, a small task can deadlock.
export TF_NUM_INTEROP_THREADS=@{inter_op_threads}
@{threads}
fail() {
  echo "train.sbatch: $1" >&2
  exit 1
}

# The shell that submitted the job may have set these for another machine or job.
unset SLURM_CLUSTERS CUDA_VISIBLE_DEVICES "${!SLURM_CPU_BIND@}"

# Slurm runs a copy of this file, so ask it where the original is.
program=$(dirname "$(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%o)")/train.py
[[ $program == /* && -f $program ]] || program=$PWD/train.py
[[ -f $program ]] || fail "train.py is neither beside this file nor in $PWD. Submit the job from its folder."

# Commands that Python needs first, such as "module load cuda", go here.
@{setup}
command -v -- "$python" >/dev/null || fail "There is no $python on this node. Name a Python in TRAIN_PYTHON."

workers=$SLURM_NTASKS
for job in $others; do
  workers=$((workers - ${job#*=}))
done
((workers >= @{least_workers})) || fail "--ntasks=$SLURM_NTASKS is too few for $others and the workers. Ask for more."

megabytes=$((SLURM_MEM_PER_CPU * ${SLURM_CPUS_PER_TASK:-1} + SLURM_MEM_PER_NODE * SLURM_JOB_NUM_NODES / SLURM_NTASKS))
if ((megabytes > 1 && megabytes < 1000)); then
  echo "train.sbatch: A task has ${megabytes}M of memory, and TensorFlow needs about 1G. Add --mem-per-cpu=2G." >&2
fi

# Runs the Python code on its input once for each task. If one fails, Slurm ends the others.
on_each_task() {
  srun --kill-on-bad-exit=1 --wait=0 --export=ALL \
    ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} -- "$python" -I - "$@"
}

# Step 1: each task reports its place and a free port.
places=$(on_each_task <<'PYTHON'
import contextlib, os, re, socket, subprocess

env = os.environ
# The address by which Slurm reaches the node. Its name may not resolve.
node = subprocess.run(["scontrol", "show", "node", env["SLURMD_NODENAME"]], capture_output=True, text=True).stdout
host = [*re.findall(r"NodeAddr=(\S+)", node), env["SLURMD_NODENAME"]][0]
# Jobs that start together search different ports, and so do a job's tasks. Linux hands out those from 32768 itself.
first = 10000 + int(env["SLURM_JOB_ID"]) % 150 * 128 + int(env["SLURM_PROCID"])
for port in range(first, 32768, int(env["SLURM_NTASKS"])):
    with contextlib.suppress(OSError), socket.socket() as probe:
        probe.bind(("", port))
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        print("place", env["SLURM_LOCALID"], env["SLURM_NODEID"], address)
        break
else:
    raise SystemExit(f"train.sbatch: No port is free on {host}.")
PYTHON
) || exit

# Step 2: each task makes its TF_CONFIG from all the places, and runs the program.
on_each_task "$program" "$places" "worker=$workers $others" "$trainers" "$gpus" <<'PYTHON'
import ctypes, json, os, re, signal, subprocess, sys, threading

env = os.environ
program, places, shape, trainers, gpus = sys.argv[1:]
tasks = [(job, i) for job, count in (word.split("=") for word in shape.split()) for i in range(int(count))]
places = re.findall(r"place (\d+) (\d+) (\S+)", places)  # a site's prolog may print lines too
# In this order, the workers go to the nodes in turn.
places = sorted((int(slot), int(node), address) for slot, node, address in places)
cluster, here = {}, {}
for (job, index), (slot, node, address) in zip(tasks, places):
    cluster.setdefault(job, []).append(address)
    if node == int(env["SLURM_NODEID"]):
        here[slot] = job, index
job, index = here[int(env["SLURM_LOCALID"])]
env["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": {"type": job, "index": index}})


def show(lines):
    for line in lines:
        os.write(1, f"[{job}:{index}] ".encode() + line.rstrip(b"\n") + b"\n")


def say(text):
    show([text.encode()])


# Slurm shows each task all the GPUs that the job has on its node, unless they were asked for by task.
devices, mine = env.get("CUDA_VISIBLE_DEVICES", "").replace(",", " ").split(), []
if job in trainers.split():
    sharers = [task for task in here.values() if task[0] in trainers.split()]
    sharers = [(job, index)] if "SLURM_GPUS_PER_TASK" in env else sharers
    if gpus and len(devices) < int(gpus) * len(sharers):
        say(f"This node has too few GPUs. Ask for --gres=gpu:{int(gpus) * len(sharers)}.")
        sys.exit(1)
    count = int(gpus or max(1, len(devices) // len(sharers)))
    mine = (devices * len(sharers))[sharers.index((job, index)) * count :][:count]
env["CUDA_VISIBLE_DEVICES"] = ",".join(mine)
say(f"On {env['SLURMD_NODENAME']} at {cluster[job][index]}, GPUs: {','.join(mine) or 'none'}")

# Slurm signals the program too. This process stays, to pass on its last output and to end what it has started.
for number in signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2:
    signal.signal(number, lambda *_: None)
PR_SET_PDEATHSIG = 1  # Linux then ends the program if this process is killed
child = subprocess.Popen(
    [sys.executable, program],
    stdout=subprocess.PIPE,
    stderr=subprocess.STDOUT,
    start_new_session=True,
    preexec_fn=lambda: ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL)),
)
output = threading.Thread(target=show, args=[child.stdout], daemon=True)
output.start()
os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)  # this keeps the id from being reused before the next line
os.killpg(child.pid, signal.SIGKILL)
output.join(10)
if code := child.wait():
    say(f"Exit code {code}" if code > 0 else f"Ended by signal {-code}")
os._exit(code if code >= 0 else 128 - code)
PYTHON

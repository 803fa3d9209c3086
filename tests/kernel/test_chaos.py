"""Random faults in a real kernel, with every value checked against a model of what must have survived.

CHAOS_STEPS and CHAOS_SEED choose the length and the sequence.
"""

import os
import random
import signal
from dataclasses import dataclass

import pytest

from ..support.kernel import PRELUDE, wait_for
from ..support.processes import SWITCH, WATCHDOG, is_running

STEPS = int(os.environ.get("CHAOS_STEPS", 80))
SEED = int(os.environ.get("CHAOS_SEED", 1))
SHAPES = [{"worker": 2, "ps": 1}, {"worker": 1, "ps": 2}, {"chief": 1, "worker": 1, "ps": 1}, {"worker": 2}]
# The seconds that each takes at most, roughly. `{task}` and `{other}` are live tasks, and `{live}` all of them.
MAGICS = {
    "%tfcluster": 0.05,
    "%tfcluster start 2 1 --replace": 1.5,
    "%tfcluster stop": 0.3,
    "%tfcluster restart {task}": 0.7,
    "%tfcluster kill {task}": 0.1,
    "%tfcluster pause {task} --for 0.3": 0.02,
    "%tfcluster resume": 0.01,
    "%tfcluster interrupt": 0.01,
    "%tfcluster logs": 0.02,
    "%tfcluster config": 0.01,
    "%tfcluster stack": 0.05,
    "%%tfdevice {task}\n(tf.ones(3) + 1).numpy()": 0.02,
    "%%tftask {live}\nimport time; print('hello'); display(1); time.sleep(0.1)": 0.2,
    "%%tftask {live} --background\nimport time; time.sleep(0.1)": 0.03,
    "%tfwait": 0.01,
    "%tfpush large --to {live}": 0.1,
    "%tfpull __name__ --from {live}": 0.02,
    "%tfdebug": 0.01,
    "%%tfplacement\nwith tfnb.device({task!r}): tf.function(lambda: tf.ones(3) + 1)().numpy()": 0.2,
    "%tfvars": 0.05,
    "%%tfprofile {live}\nwith tfnb.device({task!r}): (tf.ones(3) + 1).numpy()": 1.0,
    "%tfforecast profiled": 0.2,
    "%tfbench {task} {other} --sizes 1 --rounds 2": 0.7,
    "%tfnet": 0.01,
    "%tfnet 1Gbit 0.2ms {task}": 0.01,
    "%tfnet cut {task} --for 0.2": 0.01,
    "%tfnet off": 0.01,
    "%tfrun 1 script.py": 0.7,
}
INTERRUPTING = """
import threading
from tfnb._profile.step import Collective, LinkSettings, Step
profiled = tfnb.Profile()
profiled._step = Step(2, 0, LinkSettings(), steps=20, seconds=0.1, compute=0.05, collectives=(Collective(False, 1e6),))
large = np.ones(10_000_000, np.uint8)
open("script.py", "w").write("print('hello')")
def interrupt_in(seconds):
    threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGINT)).start()
def is_settled():
    return not {f"tfnb-{work}" for work in ("start", "stop", "restart", "kill", "pause", "close", "profile")} & {
        thread.name for thread in threading.enumerate()
    }
def pids():
    cluster = tfnb._cluster.api.running_cluster()
    return {task.name: task.state != "dead" and task.pid for task in cluster.tasks} if cluster else {}
"""


@dataclass(eq=False)
class TaskInstance:
    name: str
    alive: bool = True
    cells_run: int = 0


@dataclass(eq=False)
class Variable:
    name: str
    home: TaskInstance
    value: int


class Chaos:
    """Each step_ method does one thing to the notebook, and the same to the model."""

    def __init__(self, kernel, seed):
        self.nb = kernel
        self.random = random.Random(seed)
        self.instances = {}
        self.variables = []
        self.sessions = []
        self.local_value = 0
        self.processes = set()
        self.serial = 0
        self.steps = {
            self.step_replace: 3, self.step_stop: 2, self.step_kill: 4, self.step_crash: 4, self.step_restart: 9,
            self.step_pause: 4, self.step_make_variable: 14, self.step_use_variable: 22, self.step_forget: 3,
            self.step_task_cell: 6, self.step_interrupt_op: 4, self.step_interrupt_frozen: 2,
            self.step_interrupt_cell: 2, self.step_death_during_op: 3, self.step_session: 4,
            self.step_kill_helper: 2, self.step_double_fault: 2, self.step_interrupt_magic: 16,
            self.step_slow: 4, self.step_cut: 3, self.step_interrupt_cut: 3, self.step_death_during_cut: 3,
            self.step_kill_switch: 3, self.step_long_delay: 1,
        }  # fmt: skip
        kernel.run(PRELUDE + "import gc; local = tf.Variable(0)" + INTERRUPTING)

    def take_step(self, step=None):
        if not step and not self.instances and self.random.random() < 0.5:
            step = self.step_replace
        elif not step:
            step = self.random.choices(list(self.steps), list(self.steps.values()))[0]
        print(step.__name__, flush=True)  # pytest shows the sequence when the test fails
        step()
        self.local_value += 1
        assert self.nb.value("int(local.assign_add(1))") == self.local_value
        if self.instances:
            dead = {name for name, state in self.nb.states().items() if state == "dead"}
            assert dead == {instance.name for instance in self.instances.values() if not instance.alive}
        self.processes |= set(self.nb.process.children(recursive=True))

    def living(self):
        instances = [instance for instance in self.instances.values() if instance.alive]
        return self.random.choice(instances) if instances else None

    def await_state(self, instance, state):
        self.nb.until(f"tfnb.current()[{instance.name!r}].state == {state!r}")

    def end_all(self):
        for instance in self.instances.values():
            instance.alive = False
        self.instances = {}

    def step_replace(self):
        shape = self.random.choice(SHAPES)
        self.nb.run(f"%tfcluster start {' '.join(f'{job}={count}' for job, count in shape.items())} --replace")
        self.end_all()
        names = [f"{job}:{index}" for job, count in shape.items() for index in range(count)]
        self.instances = {name: TaskInstance(name) for name in names}

    def step_stop(self):
        self.nb.run("%tfcluster stop")
        self.end_all()
        assert not self.nb.scratch_files()

    def step_kill(self):
        if instance := self.living():
            self.nb.run(f"%tfcluster kill {instance.name}")
            instance.alive = False

    def step_crash(self):
        if instance := self.living():
            self.nb.task_process(instance.name).kill()
            instance.alive = False
            self.await_state(instance, "dead")

    def step_double_fault(self):
        """One task dies while the kernel updates the cluster for another."""
        victim, other = self.living(), self.living()
        if victim is not other:
            process = self.nb.task_process(victim.name)
            cell = self.nb.begin(f"%tfcluster restart {other.name}")
            self.nb.wait(lambda: cell.widget_html or cell.done, "the restart to begin")
            process.kill()
            assert not self.nb.finish(cell).error, cell.text
            victim.alive = other.alive = False
            self.instances[other.name] = TaskInstance(other.name)
            self.await_state(victim, "dead")

    def step_restart(self):
        if self.instances:
            dead = [instance for instance in self.instances.values() if not instance.alive]
            instance = self.random.choice(dead * 3 + list(self.instances.values()))
            self.nb.run(f"%tfcluster restart {instance.name}")
            instance.alive = False
            self.instances[instance.name] = TaskInstance(instance.name)

    def step_pause(self):
        if instance := self.living():
            self.nb.run(f"%tfcluster pause {instance.name} --for {self.random.choice([0.05, 0.3, 1])}")

    def step_make_variable(self):
        if instance := self.living():
            self.serial += 1
            variable = Variable(f"v{self.serial}", instance, self.random.randrange(1000))
            self.nb.run(f"""
                %%tfdevice {instance.name}
                {variable.name} = tf.Variable({variable.value}.0)
                bump_{variable.name} = tf.function(lambda: {variable.name}.assign_add(1))
            """)
            self.variables.append(variable)

    def step_use_variable(self):
        surviving = [variable for variable in self.variables if variable.home.alive]
        if self.variables:
            self.use(self.random.choice(self.variables + surviving * 4))

    def use(self, variable):
        name = variable.name
        code, change = self.random.choice([(name, 0), (f"{name}.assign_add(1)", 1), (f"bump_{name}()", 1)])
        caller = self.living() if self.random.random() < 0.5 else None
        code = f"%%tfdevice {caller.name if caller else 'notebook'}\nrepr({name})\nresult = int({code})"
        if variable.home.alive:
            variable.value += change
            self.nb.run(code)
            assert self.nb.value("result") == variable.value
        else:
            assert f"`{name}` lived on {variable.home.name}" in self.nb.fail(code).traceback

    def step_forget(self):
        for variable in self.random.sample(self.variables, len(self.variables) // 2):
            self.nb.run(f"del {variable.name}, bump_{variable.name}")
            self.variables.remove(variable)
        self.sessions.clear()
        self.nb.run("sessions = {}; gc.collect()")

    def step_task_cell(self):
        if instance := self.living():
            instance.cells_run += 1
            cell = self.nb.run(f"%%tftask {instance.name}\ncount = globals().get('count', 0) + 1\ncount")
            assert f"[{instance.name}] Out: {instance.cells_run}" in cell.text

    def blocked_op(self, instance):
        # Each pause is over first: an op that waits for one has not reached the queue yet.
        self.nb.run("%tfcluster resume")
        return self.nb.begin_blocked(f"with tfnb.device({instance.name!r}): tf.queue.FIFOQueue(1, tf.int32).dequeue()")

    def interrupt(self, cell):
        assert self.nb.interrupt(cell).error["ename"] == "KeyboardInterrupt", cell.text

    def step_interrupt_op(self):
        if instance := self.living():
            self.interrupt(self.blocked_op(instance))

    def step_interrupt_frozen(self):
        if instance := self.living():
            self.nb.run(f"%tfcluster pause {instance.name} --for 3600")
            self.interrupt(self.nb.begin_blocked(f"with tfnb.device({instance.name!r}): (tf.ones(2) + 1).numpy()"))
            self.nb.run("%tfcluster resume")

    def step_interrupt_cell(self):
        if instance := self.living():
            cell = self.nb.begin(f"%%tftask {instance.name}\nimport time; print('asleep'); time.sleep(3600)")
            self.nb.wait(lambda: any("asleep" in html for html in cell.widget_html), "the pane")
            self.interrupt(cell)
            self.await_state(instance, "idle")

    def step_interrupt_magic(self, magic=None):
        """A real SIGINT at a random moment. The magic may or may not take effect, but nothing is left half done."""
        if not (instance := self.living()):
            return
        magic = magic or self.random.choice(list(MAGICS))
        delay = MAGICS[magic] * self.random.random() ** 2
        live = " ".join(name for name, other in self.instances.items() if other.alive)
        other = next((name for name in live.split() if name != instance.name), "")
        line, _, body = magic.format(task=instance.name, other=other, live=live).partition("\n")
        print(f"  {line}, after {delay:.4f} s", flush=True)
        call = f"get_ipython().run_cell_magic(*{[*f'{line[2:]} '.split(' ', 1), body]})" if body else line
        if line.startswith("%tfbench"):  # which refuses to wait for either
            self.nb.run("%tfcluster resume\n%tfnet off")
        before = self.nb.value("pids()")
        cell = self.nb.execute(f"""
            interrupt_in({delay})
            try:
                {call}
            except tfnb.Error:
                assert {line == "%tfdebug" or (line.startswith("%tfbench") and not other)}
            for _ in range(500): time.sleep(0.01)
        """)
        if cell.error or "Exception ignored" not in cell.stderr:  # as Python does with an interrupt in a destructor
            assert cell.error and cell.error["ename"] == "KeyboardInterrupt", cell.text
            assert "tfnb/_" not in cell.traceback and "restart" not in cell.stderr, cell.text
        self.nb.until("is_settled()")
        after = self.nb.value("pids()")
        assert after == before or any(word in line for word in ("start", "stop", "kill")), cell.text
        for name, old in self.instances.items():
            old.alive = old.alive and after.get(name) == before[name]
        self.instances = {
            name: self.instances[name] if pid == before.get(name) else TaskInstance(name, alive=bool(pid))
            for name, pid in after.items()
        }
        if live := [name for name, pid in after.items() if pid]:
            self.nb.run("%tfwait --timeout 30")
            assert self.nb.value(f"tfnb.current().run('task.name', on={live})") == {name: name for name in live}
        assert len(self.nb.scratch_files()) == bool(after)

    def step_death_during_op(self):
        blocked, victim = self.living(), self.living()
        if blocked:
            process = self.nb.task_process(victim.name)
            cell = self.blocked_op(blocked)
            process.send_signal(self.random.choice([signal.SIGKILL, signal.SIGTERM]))
            victim.alive = False
            if victim is blocked:
                assert f"{victim.name} died" in self.nb.finish(cell).traceback
            else:
                self.nb.wait(lambda: f"{victim.name} died" in cell.stderr, "the notice")
                self.interrupt(cell)
            self.await_state(victim, "dead")

    def step_session(self):
        if self.sessions and self.random.random() < 0.6:
            index = self.random.randrange(len(self.sessions))
            cell = self.nb.execute(f"session, seven = sessions[{index}]\nassert session.run(seven) == 7")
            assert bool(cell.error) != self.sessions[index].alive, cell.text
        elif instance := self.living():
            job, index = instance.name.split(":")
            self.nb.run(f"""
                with tf.Graph().as_default():
                    alone = tf.compat.v1.ConfigProto(device_filters=["/job:{job}/task:{index}"])
                    session = tf.compat.v1.Session(tfnb.current()[{instance.name!r}].target, config=alone)
                    sessions = globals().get("sessions", {{}}) | {{{len(self.sessions)}: (session, tf.constant(7))}}
                session.run(sessions[{len(self.sessions)}][1])
            """)
            self.sessions.append(instance)

    def step_slow(self):
        if instance := self.living():
            self.nb.run(f"%tfnet {self.random.choice(['off', '2ms', '200Mbit 1ms', f'500Mbit {instance.name}'])}")

    def step_cut(self):
        if instance := self.living():
            self.nb.run(f"%tfnet cut {instance.name} --for {self.random.choice([0.05, 0.3, 1])}")

    def step_interrupt_cut(self):
        if instance := self.living():
            self.nb.run(f"%tfnet cut {instance.name} --for 3600")
            self.interrupt(self.nb.begin_blocked(f"with tfnb.device({instance.name!r}): (tf.ones(2) + 1).numpy()"))
            self.nb.run("%tfnet off")

    def step_death_during_cut(self):
        if cut_off := self.living():
            self.nb.run(f"%tfnet cut {cut_off.name} --for 3600")
            self.random.choice([self.step_crash, self.step_restart])()
            self.nb.run("%tfnet off")

    def step_long_delay(self):
        """More is sent than the switch may hold, and then the sender is interrupted."""
        if instance := self.living():
            (switch,) = self.nb.helper(SWITCH)
            self.nb.run("%tfcluster resume\n%tfnet 3600s")
            self.interrupt(self.nb.begin_blocked(f"with tfnb.device({instance.name!r}): -tf.constant(np.ones(2**24))"))
            assert switch.memory_info().rss < 120e6
            self.nb.run("%tfnet off")

    def step_kill_switch(self):
        if self.instances:
            self.nb.helper(SWITCH)[0].kill()
            wait_for(lambda: "switch died and was replaced" in self.nb.run("pass").stderr, "a new switch")
            self.nb.run("pass")

    def step_kill_helper(self):
        if not self.instances:
            return
        if self.random.random() < 0.5:
            (watchdog,) = self.nb.helper(WATCHDOG)
            watchdog.kill()
            wait_for(lambda: self.nb.helper(WATCHDOG) not in ([], [watchdog]), "a new watchdog")
        else:
            self.nb.controller().kill()
            wait_for(lambda: "was replaced" in self.nb.run("pass").stderr, "a new controller")


REGISTERED = "[name for kind in get_ipython().magics_manager.magics.values() for name in kind if name[:2] == 'tf']"


@pytest.mark.timeout(240 + 3 * STEPS)
def test_chaos(new_kernel):
    kernel = new_kernel()
    chaos = Chaos(kernel, SEED)
    for _ in range(STEPS):
        chaos.take_step()
    assert set(kernel.value(REGISTERED)) == {magic.split()[0].lstrip("%") for magic in MAGICS}
    network_steps = (
        chaos.step_interrupt_cut,
        chaos.step_death_during_cut,
        chaos.step_kill_switch,
        chaos.step_long_delay,
    )
    for step in network_steps:
        if not chaos.living():
            chaos.step_replace()
        chaos.take_step(step)
    for magic in MAGICS:
        if not chaos.living():
            chaos.step_replace()
        chaos.take_step(lambda magic=magic: chaos.step_interrupt_magic(magic))
    for variable in chaos.variables:
        chaos.use(variable)
    chaos.end_all()
    kernel.process.kill()
    wait_for(lambda: not any(map(is_running, chaos.processes)), "every process to end", 30)
    wait_for(lambda: not kernel.scratch_files(), "the scratch files to go", 30)

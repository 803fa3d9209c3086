"""What the export makes of a notebook's cells, and what it refuses. test_exported_jobs.py runs such programs."""

import ast
import re
import textwrap
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

import tfnb
from tfnb._export.notebook import Report
from tfnb._export.translation import translate
from tfnb._spec.shape import Shape

from ..support.notebooks import Markdown, Tagged, cells_of, notebook_of

START = "%load_ext tfnb\n%tfcluster start 2 1\nimport os, tfnb\nimport tensorflow as tf"
STRATEGY = "%%tftask\nstrategy = tf.distribute.MultiWorkerMirroredStrategy()"
NOWHERE = Path(__file__).with_name("no such folder")


def translated(cells, start=START, name="a.ipynb", shape=None, report=None):
    cells = cells_of(cells) if isinstance(cells, str) else cells
    return translate(notebook_of([start, *cells]), name, NOWHERE, shape and Shape.parse(shape), report or Report())


def code_of(cells, **options):
    """The program's lines after the preamble's class, but for blank ones and the first cell's."""
    text = translated(cells, **options).text
    compile(text, "train.py", "exec")
    lines = re.split(r"\n(?=\w+ = (?:Task|Cluster)\()", text)[1].split("\n")
    return "".join(f"{line}\n" for line in lines if line and line != "import os")


def body_of(cells, **options):
    """Of those, only the ones that come from the cells."""
    start = r"(?s).*(?:\.connect\w*\(\)|task\.strategy = [^\n]*)\n(?:task\.\w+ = [^\n]*\n)*"
    return re.sub(r"[^\n]*\n$", "", re.sub(start, "", code_of(cells, **options), count=1))


def refusal(cells, **options):
    with pytest.raises(tfnb.Error) as raised:
        translated(cells, **options)
    return str(raised.value)


TRANSLATIONS = {
    "magics that only look": (
        """
        %%tfplacement -o report
        x = 1
        %tfvars x
        %tfnet 1Gbit
        %tfcluster status
        ---
        %%tfprofile --limit {unknown}
        for _ in range(2):
            %tfvars
            x += 1
        %tfforecast profile
        %matplotlib inline
        !pip install -q six
        !tfnb export a.ipynb job
        tfnb.export("a.ipynb", "job")
        x?
        ---
        %%time
        %time y = x + 1
        %tfcluster stop
        """,
        """
        x = 1
        for _ in range(2):
            x += 1
        y = x + 1
        """,
    ),
    "what only looks like a magic": (
        """
        text = '''
        %tfvars
        !ls'''
        rest = (7
        % 4)
        """,
        None,
    ),
    "a device, with text and comments as they were": (
        """
        INDEX = 1
        ---
        %%tfdevice worker:{INDEX} --strict  # the second
        # why
        text = '''a
          b'''
        with tfnb.device("ps"): pass
        ---
        %%tfdevice notebook --graph graph
        a = tf.constant(1)
        """,
        """
        INDEX = 1
        with tf.device("/job:worker/task:1"):
            # why
            text = '''a
          b'''
            with tf.device("/job:ps"): pass
        graph = tf.Graph()
        with graph.as_default(), tf.device("/job:chief"):
            a = tf.constant(1)
        """,
    ),
    "the cluster, under any name": (
        """
        from tfnb import current as running, local_copy
        cluster = sorted("ba")
        mine = running()
        print(mine.resolver(), running().spec, mine["ps:0"].device, local_copy(cluster))
        mine.stop()
        """,
        """
        cluster = sorted("ba")
        mine = tf_cluster
        print(mine.resolver(), tf_cluster.spec, '/job:ps/task:0', tfnb.local_copy(cluster))
        """,
    ),
    "what a cell shows": (
        """
        from IPython.display import display
        x = 1
        display(x)
        x, 2
        ---
        x;
        ---
        float(x)  # shown
        """,
        """
        x = 1
        print(x)
        print(x, 2)
        x;
        print(float(x))  # shown
        """,
    ),
    "the notebook's code runs on every worker only if a push needs it": (
        """
        x, y = list("ab"), list("cd")
        open("log", "w").close()
        x.append(1)
        def use(): return x
        %tfpush use
        ---
        %%tftask worker:1
        import tfnb
        def where():
            task = tfnb.this_task()
            return task.name
        os = 1
        """,
        """
        x, y = list("ab"), list("cd")
        if task.is_chief:
            open("log", "w").close()
        task.barrier()
        x.append(1)
        def use(): return x
        x = task.from_chief(x)
        if task.name == "worker:1":
            def where():
                return task.name
            os = 1
        """,
    ),
    "a class that holds settings": (
        """
        class Base: pass
        class Config: rate = 1
        Config.rate = abs(2)
        def use(it: Base): return Config.rate
        %tfpush use
        """,
        """
        class Base: pass
        class Config: rate = 1
        Config.rate = abs(2)
        def use(it: Base): return Config.rate
        """,
    ),
    "the notebook's seed does not reach the tasks": (
        """
        from keras.utils import set_random_seed
        set_random_seed(1)
        ---
        %%tftask
        x = tf.random.normal([])
        """,
        """
        from keras.utils import set_random_seed
        set_random_seed(1)
        task.barrier()
        task.swap_random_state()
        tf.random.set_seed(None)  # the seed above did not reach the notebook's tasks
        x = tf.random.normal([])
        """,
    ),
    "a file that the chief reads is there first": (
        """
        %%tftask
        open(task.name, "w").close()
        ---
        print(os.listdir())
        """,
        """
        open(task.name, "w").close()
        task.barrier()
        if task.is_chief:
            print(os.listdir())
        """,
    ),
    "a pushed function reads the task's value, and the notebook its own": (
        """
        x = 1
        def read(): return x
        %tfpush read
        ---
        %%tftask
        x = read() + 1
        ---
        print(f"{x} é {x:>3}", [x for x in "ab"], lambda x: x)
        """,
        """
        notebook_x = 1
        def read(): return x
        x = notebook_x
        x = read() + 1
        if task.is_chief:
            print(f"{notebook_x} é {notebook_x:>3}", [x for x in "ab"], lambda x: x)
        """,
    ),
    "an array that a function changes in place": (
        """
        x = [1]
        %tfpush x
        ---
        %%tftask
        def double(values): values[0] *= 2
        double(x)
        ---
        print(x)
        """,
        """
        notebook_x = [1]
        notebook_x = task.from_chief(notebook_x)
        x = task.copy(notebook_x)
        def double(values): values[0] *= 2
        double(x)
        if task.is_chief:
            print(notebook_x)
        """,
    ),
    "a pulled model is a copy, and the workers go on with theirs": (
        """
        %%tftask
        model = tf.keras.Sequential()
        models, loss = [], 1
        models.append(model)
        loss = float(loss)
        ---
        %tfpull model models loss --from worker:0
        ---
        %%tftask
        print(model)
        """,
        """
        model = tf.keras.Sequential()
        models, loss = [], 1
        models.append(model)
        loss = float(loss)
        if task.is_chief:
            notebook_model = tfnb.local_copy(model)
            models = tfnb.local_copy(models)
        print(model)
        """,
    ),
}


@pytest.mark.parametrize("name", TRANSLATIONS)
def test_a_translation(name):
    cells, expected = TRANSLATIONS[name]
    assert body_of(cells) == textwrap.dedent(expected or cells).lstrip("\n")


# The cell, the line in it, words of the message, and the cell as the advice has it.
REFUSALS = [
    ("x = 1\n!rm -r old", 2, "subprocess.run", "import subprocess\nsubprocess.run(['rm'], check=True)"),
    ("!pip install six; rm x", 1, "no shell commands", None),
    ("\n\nfiles = !ls\nprint(files)", 3, "no shell commands", None),
    ("%tfvars \\\n  model\n%cd data", 3, "before each path", None),
    ("os.chdir('data')", 1, "before each path", None),
    ("%%bash\nls", 1, "%%bash has no meaning", None),
    ("%timeit f()", 1, "%time", "%time print()"),
    ("%load_ext other", 1, "%load_ext has no meaning", None),
    ("%tfcluster kill worker:1", 1, "scheduler's", None),
    ("%tfcluster stop\n%tfcluster start 2 1", 2, "second cluster", None),
    ("%tfrun 2 script.py", 1, "scheduler", None),
    ("from tqdm.notebook import tqdm", 1, "Use tqdm.auto", "from tqdm.auto import tqdm"),
    ("%%tftask\n%%tfdevice /cpu:0\nx = 1", 2, "with tf.device", "%%tftask\nwith tf.device('/cpu:0'): x = 1"),
    ("%tfdebug", 1, "no meaning", None),
    ("%env A=$b", 1, "os.environ", 'os.environ["A"] = str(1)'),
    ("x = (1,\ny = 2", 1, "not Python", "x = 1"),
    ("import asyncio\nawait asyncio.sleep(1)", 2, "asyncio.run", "import asyncio\nasyncio.run(asyncio.sleep(1))"),
    ("def ask():\n    return input()", 2, "prompt", None),
    ("get_ipython().run_cell('x')", 1, "no Jupyter", None),
    ("import ipywidgets as w\nw.Button()", 2, "no Jupyter", None),
    ("print(Out[1])", 1, "No earlier cell defines `Out`", None),
    ("import no_such_module", 1, "No module 'no_such_module'", None),
    ("%%tfplacement -o report\nx = 1\nprint(report)", 3, "comes from %%tfplacement in cell 2", None),
    ("with tfnb.trace_placement():\n    pass", 1, "%%tfplacement", "%%tfplacement\npass"),
    ("tfnb.current().run('1')", 1, "%%tftask", "%%tftask\n1"),
    ("with tfnb.start(2, 1):\n    pass", 1, "a line of its own", "cluster = tfnb.start(2, 1)"),
    (
        "for i in range(2):\n    with tfnb.device(f'worker:{i}'): pass",
        2,
        "tf.device(f",
        'tf.device(f"/job:ps/task:{0}")',
    ),
    ("%%tfdevice worker:{os.getpid()}\nx = 1", 1, "known only when the notebook runs", "%%tfdevice worker:1\nx = 1"),
    ("%%tfdevice worker:5\nx = 1", 1, "no task worker:5", None),
    ("%%tftask --tf1\nx = 1", 1, "%tfrun --tf1", None),
    ("%%tftask\nprint(task.target)", 2, "TF1 sessions", None),
    ("%%tftask ps\nx = 1", 1, "this is for ps:0", "%%tftask worker\nx = 1"),
    ("%%tftask\nfor task in 'ab': pass", 2, "another name", "%%tftask\nfor letter in 'ab': pass"),
    ("%%tftask\nprint(os.getpid())", 2, "Import it in the task cell", "%%tftask\nimport os\nprint(os.getpid())"),
    ("%%tftask\nimport os\nos.environ.pop('TF_CONFIG')", 3, "scheduler sets TF_CONFIG", "%%tftask\nimport os"),
    ("for x in 'ab':\n    %tfpush x", 2, "top level", "x = 'a'\n%tfpush x"),
    ("%tfpull loss", 1, "No earlier cell defines `loss` on this task", None),
    ("tf.distribute.MultiWorkerMirroredStrategy()", 1, "%%tftask", STRATEGY),
    (f"{STRATEGY[:-1]}task.index)", 2, "from `tf` and literals", STRATEGY),
    (
        f"{STRATEGY}\ntf.distribute.MultiWorkerMirroredStrategy(None)",
        3,
        "Give both the same",
        f"{STRATEGY}\n{STRATEGY[9:]}",
    ),
    ("%%writefile ../up.py\nx = 1", 1, "inside its folder", "%%writefile up.py\nx = 1"),
]


@pytest.mark.parametrize(("cell", "line", "words", "mended"), REFUSALS)
def test_a_refusal_names_the_cell_and_the_line_and_its_advice_works(cell, line, words, mended):
    message = refusal([cell])
    assert f"because of 1 line.\n\nCell 2, line {line}: {cell.splitlines()[line - 1].strip()}\n" in message
    assert words in message
    translated([Tagged(cell)])
    translated([mended or ""])


POLICY, HIDING = "tf.keras.mixed_precision.set_global_policy('a')", "tf.config.set_visible_devices([], 'GPU')"


# `mended` has the cells that the advice changes, by their place in `cells`.
@pytest.mark.parametrize(
    ("cells", "place", "words", "mended"),
    [
        (["x = 1", "%%tftask\nprint(x)"], "Cell 3, line 2", "Add above: %tfpush x", {0: "x = 1\n%tfpush x"}),
        (["%%tftask\nx = 1", "print(x)"], "Cell 3, line 1", "Add above: %tfpull x", {1: "%tfpull x\nprint(x)"}),
        (
            ["annotations = []", "%%tftask\nprint(annotations)"],
            "Cell 3, line 2",
            "%tfpush",
            {0: "annotations = []\n%tfpush annotations"},
        ),
        (
            [Tagged("x = 1"), "def f():\n    return x\nf()"],
            "Cell 3, line 2",
            "cell 2, which is tagged skip-export",
            {1: Tagged("def f():\n    return x\nf()")},
        ),
        (["%%tfdevice ps\nx = 1", STRATEGY], "Cell 2, line 1", "in the cells 3", {1: Tagged(STRATEGY)}),
        (
            ["%%tftask --background\nx = 1", "print(1)", "%tfwait"],
            "Cell 2, line 1",
            "put %tfwait in the next cell",
            {1: "%tfwait", 2: "print(1)"},
        ),
        ([POLICY, STRATEGY], "Cell 2, line 1", "does not reach the tasks", {0: f"%%tftask\n{POLICY}"}),
        ([HIDING, STRATEGY], "Cell 2, line 1", "not for all workers", {0: f"%%tftask\n{HIDING}"}),
        (
            ["%%tftask\ntf.random.set_seed(1)", "tf.random.set_seed(2)", "%%tftask\nabs(1)"],
            "Cell 3, line 1",
            "seed",
            {2: "%%tftask\ntf.random.set_seed(1)"},
        ),
        (
            ["import numpy\nnumpy.pi = 3", "%%tftask\nimport numpy as np\nprint(np.pi)"],
            "Cell 2, line 2",
            "changes numpy",
            {1: "%%tftask\nimport numpy as np\nnp.pi = 3\nprint(np.pi)"},
        ),
        (
            ["def f(): pass", "%%tftask\ndef f(): pass", "f()"],
            "Cell 2, line 1",
            "under the name `f`",
            {1: "%%tftask\ndef g(): pass"},
        ),
        (
            ["x = 1", "%%tftask\nx = 2", "print(f'{x=}')"],
            "Cell 4, line 1",
            "under the name `x`",
            {1: "%%tftask\ny = 2"},
        ),
    ],
)
def test_a_refusal_that_takes_several_cells_and_its_advice(cells, place, words, mended):
    message = refusal(cells)
    assert f"because of 1 line.\n\n{place}: " in message and words in message
    translated([mended.get(number, cell) for number, cell in enumerate(cells)])


def test_all_refusals_come_at_once_and_count_markdown_cells_too():
    raising = Tagged("1 / 0")
    raising.tags = ["raises-exception"]
    message = refusal([Markdown("text"), "!a\n!b", raising])
    assert re.findall(r"Cell (\d), line (\d)", message) == [("3", "1"), ("3", "2"), ("4", "1")]


@pytest.mark.parametrize(
    ("cells", "calls"),
    [
        ([f"{STRATEGY}\ntf.keras.layers.Dense(1)(1)"], []),
        ([f"{STRATEGY}\ntf.keras.Sequential().fit()"], ["patch_keras"]),
        (["tf.keras.Sequential().fit()", STRATEGY], []),
        (["tf.distribute.ParameterServerStrategy(tfnb.current().resolver())"], []),
        (["tf.distribute.ParameterServerStrategy(tfnb.current().resolver())\nimport keras"], ["patch_keras"]),
        ([f"{STRATEGY}\nd = task.shard(1).batch(2)\nd = d.repeat()\nstrategy.experimental_distribute_dataset(d)"], []),
        ([f"{STRATEGY}\nd = task.shard(1)\nd = [2]\nstrategy.experimental_distribute_dataset(d)"], ["sharder"]),
        ([f"{STRATEGY}\ndef f(d): strategy.experimental_distribute_dataset(d)\nf(task.shard(1))"], ["sharder"]),
        ([f"{STRATEGY}\nme = task\nstrategy.experimental_distribute_dataset(me.shard(1))"], ["sharder"]),
        (["layer = tf.keras.layers.Normalization()\n%tfpush layer"], ["gather"]),
        (["x = tf.keras.utils.to_categorical([1])\n%tfpush x"], []),
        (["def make(): return lambda: 1\nf = make()\n%tfpush f"], ["gather"]),
        (["def load(): return sorted('a', key=lambda it: it)\nx = load()\n%tfpush x"], []),
        (["options = {'f': lambda: 1}\n%tfpush options"], ["gather"]),
    ],
)
def test_tfnb_is_imported_only_for_what_needs_it(cells, calls):
    result = translated(cells)
    assert re.findall(r"\btfnb\.(\w+)\(", result.text) == calls
    assert ("import tfnb" in result.text) == ("tfnb" in result.installed) == bool(calls)
    assert not re.search("ipython", result.text, re.IGNORECASE)


def test_settings_come_before_what_reads_them():
    start = "import os\nos.environ['A'] = 'a'\n%env B=b\n%tfcluster start 2 --env 'C=\"$c' --legacy-keras --threads 3"
    cell = (
        "%%tftask\ngpus = tf.config.list_physical_devices('GPU')\nfor gpu in gpus: tf.config.set_visible_devices(gpu)"
    )
    result = translated(["from __future__ import annotations", cell], start=start)
    words = ["__future__", '["A"] = "a"', '["B"] = "b"', '["C"] = \'"$c\'', "TF_USE_LEGACY_KERAS", "import tensorflow"]
    words += ["threads(3)", "gpus = ", "set_visible_devices", "task.strategy = "]
    places = [result.text.index(word) for word in words]
    assert places == sorted(places) and result.text.count("set_visible_devices") == 1
    assert "tf_keras" in result.installed and compile(result.text, "train.py", "exec")


@pytest.mark.parametrize(
    ("start", "cell", "given", "expected"),
    [
        ("%tfcluster start 2 1", STRATEGY, None, "worker=2"),
        ("%tfcluster start chief=1 worker=2", STRATEGY, "8", "worker=8"),
        ("%tfcluster start 2 1", "", None, "chief=1 worker=2 ps=1"),
        ("import tfnb\nPS = 3\ntfnb.start(2, ps=PS)", "", None, "chief=1 worker=2 ps=3"),
        ("%tfcluster connect", "%%tfdevice ps:1\nx = 1", "4 2", "chief=1 worker=4 ps=2"),
        ("%tfcluster start 2 1", STRATEGY, "4 1", "has only workers"),
        ("%tfcluster start 2 2", "%%tfdevice ps:1\nx = 1", "4 1", "needs ps:1"),
        ("%tfcluster start 2", "%%tftask worker:1\nx = 1", "1", "needs worker:1"),
        ("%tfcluster connect", "", None, "--shape 2 1"),
        ("x = 1", "", None, "starts no cluster"),
    ],
)
def test_the_shape_of_the_job(start, cell, given, expected):
    if "=" in expected:
        assert str(translated([cell], start=start, shape=given).job.shape) == expected
    else:
        assert expected in refusal([cell], start=start, shape=given)


def test_the_ways_in_which_the_job_differs_are_noted():
    report = Report()
    translated(["%%tftask --timeout 5\nimport matplotlib.pyplot as plt\nplt.show()"], report=report)
    assert [("--timeout" in note, "savefig" in note) for note in report.notes] == [(True, False), (False, True)]


ODD = st.sampled_from([*"\"'\\\n\r\0\f\x1c\x85\u2028\ud800 #%{}$`é", '"""', "coding: x"])
TEXT = st.lists(ODD | st.characters(), max_size=20).map("".join)


@given(TEXT, TEXT)
def test_markdown_and_the_notebooks_name_stay_text(markdown, name):
    plain, odd = (translated([Markdown(a), "x = 1"], name=b).text for a, b in [("", "a"), (markdown, name)])
    trees = [ast.parse(text.encode()) for text in (plain, odd)]
    assert trees[1].body[0].value.value.startswith(f"The notebook {name} as a program")
    assert [*map(ast.dump, trees[0].body[1:])] == [*map(ast.dump, trees[1].body[1:])]


PIECES = [
    *(
        "%%tftask",
        "%%tftask worker:1",
        "%%tfdevice ps",
        "%%time",
        "%tfpush x",
        "%tfpull x f",
        "%tfwait",
        "%time x",
        "!ls",
    ),
    *(
        "x = [1]",
        "x += f()",
        "del x",
        "def f():",
        "class A:",
        "if x:",
        "    global x",
        "    x = 2",
        "    %tfvars",
        "x;",
    ),
    *(
        "import os, tfnb",
        "pass; x",
        "'''",
        "(",
        ")",
        "\\",
        "# c",
        "",
        "\f",
        "\tx = 1",
        "x = 1 \\",
        "task",
        "@f",
        "%env A=b",
    ),
]


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=4).map("\n".join), max_size=4))
def test_any_cells_give_a_program_or_a_refusal(cells):
    try:
        text = translated(["x = [0]\ndef f(): return x", *cells]).text
    except tfnb.Error as error:
        assert re.search(r"Cell \d, line \d", str(error))
    else:
        compile(text, "train.py", "exec")
        assert "get_ipython" not in text

"""%%tftask and %tfwait."""

import re

import pytest

from ..support.kernel import WIDGET

WAIT_FOR_FILE = "import os, time\nwhile not os.path.exists({!r}): time.sleep(0.01)"


def test_runs_on_every_worker_with_task_and_tf_defined(nb):
    cell = nb.run("%%tftask\nprint(task.name, task.job, task.index, task.is_chief, int(tf.constant(2) + 3))")
    assert cell.text.splitlines() == [
        "[worker:0] worker:0 worker 0 True 5",
        "[worker:1] worker:1 worker 1 False 5",
    ]


def test_tasks_run_at_the_same_time(nb):
    nb.run("""
        %%tftask all --timeout 60
        import pathlib, time
        pathlib.Path(f"here-{task.name}").touch()
        while len(list(pathlib.Path().glob("here-*"))) < 3: time.sleep(0.01)
    """)
    assert len(list(nb.cwd.glob("here-*"))) == 3


def test_line_takes_selections_fields_and_a_comment(nb):
    nb.run("which = 1")
    cell = nb.run("%%tftask worker:{which} /job:ps/task:0  # {not_evaluated}\ntask.name")
    assert cell.text.splitlines() == ["[worker:1] Out: 'worker:1'", "[ps:0] Out: 'ps:0'"]


def test_pane_updates_while_the_cell_runs_and_is_saved_without_the_widget(nb):
    cell = nb.begin(f"%%tftask worker:0\nprint('first', end='')\n{WAIT_FOR_FILE.format('go')}\nprint(' last')")
    nb.wait(lambda: any("first" in html for html in cell.widget_html), "the live pane")
    assert not cell.done
    (nb.cwd / "go").touch()
    nb.finish(cell)
    assert cell.text == "[worker:0] first last"
    assert "first last" in cell.data("text/html")[0]
    assert not cell.data(WIDGET)


def test_python_and_native_output_keep_their_order(nb):
    cell = nb.run("""
        %%tftask worker:0
        import os, sys
        print("python")
        tf.print("native")
        print("stderr", file=sys.stderr)
        os.system("echo child");
    """)
    assert cell.text.replace("[worker:0] ", "").split() == ["python", "native", "stderr", "child"]


def test_markup_stays_text_and_terminal_codes_render(nb):
    cell = nb.run(r"""
        %%tftask worker:0
        print("<img src=x onerror=alert(1)>")
        print("10%\r100% \x1b[31mred\x1b[0m")
        "<b>value</b>"
    """)
    (html,) = cell.data("text/html")
    assert "<img" not in html and "&lt;img" in html and "<b>value" not in html
    assert re.search(r'\n100% <span style="color:#\w+">red</span>', html)


def test_the_kernels_own_log_noise_is_only_in_the_logs(nb):
    nb.run("""
        with tfnb.device("ps:0"): on_ps = tf.Variable(1.0)
        function = tf.function(lambda: on_ps + 1)
        function()
        def noise(): return tfnb.logs("notebook")["notebook"]
    """)
    cell = nb.begin("""
        earlier = noise()
        del function; import gc; gc.collect()
        while noise() == earlier: time.sleep(0.01)
        os.write(2, b"my own news\\n"); time.sleep(3600)
    """)
    nb.wait(lambda: "my own news" in cell.stderr, "the kernel's descriptor 2")
    assert "when releasing" not in nb.interrupt(cell).stderr
    assert "when releasing" in nb.run("%tfcluster logs notebook").text


def test_start_up_noise_is_only_in_the_logs(nb):
    nb.run("%tfcluster restart worker:0")
    assert nb.run("%%tftask worker:0\nx = tf.ones(3) + 1").text == "worker:0 done"
    logs = nb.run("%tfcluster logs worker:0").text
    assert "Started server with target" in logs and "worker:1" not in logs.replace("task:1", "")


def test_figures_and_rich_values_become_outputs_under_the_tasks_name(nb):
    cell = nb.run("""
        %%tftask
        import matplotlib.pyplot as plt
        from IPython.display import HTML
        plt.plot([0, task.index])
        HTML(f"<i>from {task.name}</i>")
    """)
    assert len(cell.data("image/png")) == 2
    assert cell.text.index("[worker:0]") < cell.text.index("[worker:1]")
    assert "<i>from worker:1</i>" in cell.data("text/html")


def test_a_task_can_update_and_clear_its_displays(nb):
    cell = nb.run("""
        %%tftask worker:0
        from IPython.display import Markdown, clear_output, display
        for step in range(3):
            clear_output(wait=True)
            display(Markdown(f"step {step}"))
        display(Markdown("old"), display_id=True).update(Markdown("new"))
    """)
    assert cell.data("text/markdown") == ["step 2", "new"]


def test_magics_and_autograph_work_on_a_task(nb):
    cell = nb.run("""
        %%tftask worker:0
        lines = !echo shell
        @tf.function
        def sign(x):
            if x > 0:
                return 1
            return -1
        lines[0], int(sign(tf.constant(-4)))
    """)
    assert cell.text == "[worker:0] Out: ('shell', -1)"


def test_first_error_ends_the_cell_after_that_tasks_prints(nb):
    cell = nb.fail(
        """
        %%tftask
        import time

        if task.index == 1:
            print("about to fail")
            raise ValueError("bad batch")
        time.sleep(3600)
        """,
        "TaskError",
    )
    assert cell.text.index("[worker:1] about to fail") < cell.text.index("worker:1 failed")
    assert re.search(r'Cell In\[\d+\], line 6, in <module>\n +raise ValueError\("bad batch"\)', cell.traceback)
    assert "Interrupted: worker:0" in cell.traceback
    assert ".py" not in cell.traceback
    assert set(nb.states().values()) == {"idle"}


def test_the_same_error_on_sixteen_tasks_shows_once(no_cluster):
    no_cluster.run("%tfcluster start 16")
    cell = no_cluster.fail("%%tftask\n1 / 0")
    assert "worker:0-15 failed" in cell.text
    assert cell.text.count("division by zero") == 1


def test_errors_from_one_line_share_a_traceback(nb):
    text = nb.fail("%%tftask\nraise KeyError(task.index)").traceback
    assert text.count("Traceback") == 1
    assert "[worker:0] KeyError: 0" in text and "[worker:1] KeyError: 1" in text


def test_syntax_errors_and_exit_leave_the_task_usable(nb):
    assert re.search(r"line 3\n.*\n.*\nSyntaxError", nb.fail("%%tftask worker:0\nx = 1\ny = (").traceback)
    assert "SystemExit: 3" in nb.fail("%%tftask worker:0\nimport sys; sys.exit(3)").traceback
    assert nb.run("%%tftask worker:0\n1 + 1").text == "[worker:0] Out: 2"


def test_timeout_interrupts_the_tasks(nb):
    cell = nb.fail("%%tftask worker:0 --timeout 0.3\nimport time; time.sleep(3600)", "TaskError")
    assert "worker:0 ran past the timeout of 0.3 s" in cell.traceback
    nb.until("tfnb.current()['worker:0'].state == 'idle'")


def test_background_cell_frees_the_notebook_and_is_joined(nb):
    cell = nb.run(f"%%tftask --background\n{WAIT_FOR_FILE.format('release')}\nprint('finished')")
    assert nb.states() == {"worker:0": "busy", "worker:1": "busy", "ps:0": "idle"}
    assert "%tfwait" in nb.fail("%%tftask worker:0\n1", "Error").traceback
    assert "timed out" in nb.fail("%tfwait --timeout 0.1", "Error").traceback
    (nb.cwd / "release").touch()
    assert "[worker:1] finished" in nb.run("%tfwait").text
    nb.wait(lambda: "[worker:1] finished" in cell.text and not cell.data(WIDGET), "the first cell to settle")
    assert "No task cell" in nb.run("%tfwait").text


def test_tfwait_raises_a_background_error_and_can_wait_for_the_rest(nb):
    nb.run(f"%%tftask --background\nassert task.index, 'oops'\n{WAIT_FOR_FILE.format('rest')}\nprint('rest')")
    first = nb.fail("%tfwait", "TaskError").traceback
    assert "AssertionError: oops" in first and "Still running: worker:1" in first
    again = nb.begin("%tfwait")
    nb.wait(lambda: again.widget_html, "the second wait")
    (nb.cwd / "rest").touch()
    assert "[worker:1] rest" in nb.finish(again).text


@pytest.mark.parametrize("cell_id", [None, "one"])
@pytest.mark.parametrize("flag", ["--background", ""])
def test_tfwait_forgets_the_error_of_a_cell_that_was_fixed_and_run_again(nb, cell_id, flag):
    nb.finish(nb.begin("%%tftask --background\nrate = 1\nprint(raet)", cell_id=cell_id))
    nb.until("all(result.done for result in tfnb.current().outstanding)")
    assert not nb.finish(nb.begin(f"%%tftask {flag}\nrate = 1\nprint(rate)", cell_id=cell_id)).error
    nb.run("%tfwait")


def test_tfwait_keeps_the_error_of_another_cell(nb):
    nb.finish(nb.begin("%%tftask --background\nprint(raet)", cell_id="one"))
    nb.until("all(result.done for result in tfnb.current().outstanding)")
    nb.finish(nb.begin("%%tftask --background\nprint(1)", cell_id="two"))
    assert "raet" in nb.fail("%tfwait", "TaskError").traceback


def test_flood_is_bounded_and_the_pane_says_where_the_rest_is(nb):
    cell = nb.run("%%tftask\nfor i in range(1_000_000): print(i)")
    assert "[worker:1] 999999" in cell.text
    left_out, path = re.search(r"\[worker:0\] … ([\d,]+) earlier lines left out.* is in (\S+)", cell.text).groups()
    assert int(left_out.replace(",", "")) + cell.text.count("[worker:0]") - 1 == 1_000_000
    with open(path) as log:  # noqa: PTH123
        assert "\n0\n1\n2\n" in log.read()
    assert max(map(len, [*cell.widget_html, *cell.data("text/html")])) < 50_000
    nb.run("%tfcluster stop")


def test_one_endless_line_is_bounded(nb):
    cell = nb.run("%%tftask worker:0\nprint('x' * 20_000_000)")
    assert len(cell.text) < 5000 and "earlier bytes left out" in cell.text
    nb.run("%tfcluster stop")


def test_tasks_follow_the_notebooks_directory_and_path(nb):
    (nb.cwd / "lesson/lib").mkdir(parents=True)
    (nb.cwd / "lesson/lib/helper.py").write_text("answer = 42")
    nb.run("import sys; os.chdir('lesson'); sys.path.append(os.path.abspath('lib'))")
    seen = nb.value("tfnb.current().run('import helper, os, sys; helper.answer, os.getcwd(), sys.argv')")
    nb.run("os.chdir('..')")
    assert seen["worker:1"] == (42, str(nb.cwd / "lesson"), [""])


def test_each_task_has_random_numbers_of_its_own(nb):
    nb.run("%tfcluster restart")
    nb.run("""
        def draw():
            import random, keras
            return [
                random.random(),
                float(np.random.rand()),
                float(tf.random.uniform(())),
                float(tf.random.get_global_generator().uniform(())),
                float(keras.random.uniform(())),
            ]
    """)
    draws = nb.value("tfnb.current().run(draw, on='all')")
    assert all(len(set(generator)) == 3 for generator in zip(*draws.values(), strict=True))


def test_the_end_of_a_tasks_dataset_gets_advice_that_works(nb):
    cell = """
        %%tftask worker:0
        rows, take = iter(tf.data.Dataset.range(1){}), tf.function(lambda rows: next(rows))
        [int(take(rows)) for _ in range(2)]
    """
    assert "End the dataset with .repeat()" in nb.fail(cell.format("")).traceback
    assert nb.run(cell.format(".repeat()")).text == "[worker:0] Out: [0, 0]"


def test_a_paused_tasks_pane_counts_down(nb):
    cell = nb.run("%%tftask worker:0 --background\nimport time\ntime.sleep(600)")
    nb.run("%tfcluster pause worker:0 --for 600")
    nb.wait(lambda: len(set(re.findall(r"resumes in \d+ s", "".join(cell.widget_html)))) > 1, "the countdown")
    nb.run("%tfcluster resume\n%tfcluster interrupt")

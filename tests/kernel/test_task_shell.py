"""A task cell is an IPython cell: exits, events, displays, names and streams."""

import pytest

WAIT_FOR_GO = "\nimport os, time\nwhile not os.path.exists('go'): time.sleep(0.01)"


def assert_usable(nb):
    assert "[worker:0] worker:0 2" in nb.run("%%tftask worker:0\nprint(task.name, int(tf.add(1, 1)))").text


@pytest.mark.parametrize(
    "ending",
    [
        "exit()",
        "quit(3)",
        "exit",
        "get_ipython().ask_exit()",
        "raise GeneratorExit",
        "raise KeyboardInterrupt",
        "import asyncio; raise asyncio.CancelledError",
    ],
)
def test_whatever_ends_a_cell_ends_only_the_cell(nb, ending):
    nb.run("%%tftask worker:0\nkept = 7")
    if ending == "exit":
        nb.fail("%%tftask worker:0\nexit", "TaskError")
    else:
        assert "ran on" not in nb.fail(f"%%tftask worker:0\n{ending}\nprint('ran', 'on')", "TaskError").text
        nb.fail(f"tfnb.current().run({ending!r}, on='worker:0')", "TaskError")
    assert nb.value("tfnb.current().pull('kept', 'worker:0')") == {"worker:0": 7}


def test_a_forked_child_that_exits_does_not_answer_for_the_task(nb):
    cell = nb.run(
        "%%tftask worker:0\nimport os, sys\nif not (pid := os.fork()): sys.exit()\nos.waitpid(pid, 0); 'parent'"
    )
    assert "Out: 'parent'" in cell.text
    assert_usable(nb)


@pytest.mark.parametrize("code", ["%reset -f", "%reset -sf", "del tf, task", "%reset_selective -f ^t"])
def test_tf_and_task_come_back(nb, code):
    nb.run(f"%%tftask worker:0\n{code}")
    assert_usable(nb)


def test_tf_and_task_are_there_after_a_reset_in_the_same_cell(nb):
    cell = nb.run("%%tftask worker:0\nmine = 1\n%reset -f\nprint(task.name, 'mine' in globals())")
    assert "worker:0 False" in cell.text


@pytest.mark.parametrize(
    "code",
    [
        "sys.stdout.close()",
        "sys.stderr.close()",
        "sys.stdout = None",
        "del sys.stdout",
        "os.close(1)",
        "with open('out.txt', 'w') as sys.stdout: pass",
    ],
)
def test_a_broken_stream_hangs_nothing_and_output_goes_on(nb, code):
    nb.run(f"%%tftask worker:0 --timeout 20\nimport os, sys\n{code}")
    assert_usable(nb)
    assert "[worker:0] again" in nb.run("%%tftask worker:0\nprint('again', file=sys.stderr)").text


def test_a_stream_with_no_flush_stays_in_place(nb):
    nb.run("""
        %%tftask worker:0 --timeout 20
        import sys, types
        written, original = [], sys.stdout
        sys.stdout = types.SimpleNamespace(write=written.append)
    """)
    assert "Out: ['kept', '\\n']" in nb.run("%%tftask worker:0\nprint('kept'); sys.stdout = original; written").text
    assert_usable(nb)


def test_ipythons_events_fire_around_a_cell(nb):
    nb.run("""
        %%tftask worker:0
        fired, events = [], get_ipython().events
        hooks = {
            "pre_execute": lambda: fired.append("pre_execute"),
            "pre_run_cell": lambda info: fired.append(info.raw_cell.strip()),
            "post_execute": lambda: fired.append("post_execute"),
            "post_run_cell": lambda result: fired.append(repr(result.result or result.error_in_exec)),
        }
        for name, hook in hooks.items(): events.register(name, hook)
    """)
    nb.run("%%tftask worker:0\nfired.clear(); 6 * 7")
    nb.fail("%%tftask worker:0\n{}[1]")
    last = "for name, hook in hooks.items(): events.unregister(name, hook)\nfired[:-2]"
    assert nb.value(f"tfnb.current().run({last!r}, on='worker:0')")["worker:0"] == [
        *("post_execute", "42"),
        *("pre_execute", "{}[1]", "post_execute", "KeyError(1)"),
    ]


def test_await_help_and_nested_errors_work_on_a_task(nb):
    (nb.cwd / "broken.py").write_text("raise ValueError('from the file')")
    cell = nb.run("%%tftask worker:0\nimport asyncio\nlen?\n%run broken.py\nawait asyncio.sleep(0.01, 'awaited')")
    assert "Return the number of items" in cell.text and "from the file" in cell.text and "Out: 'awaited'" in cell.text


def test_displays_and_progress_bars_show_while_the_cell_runs(nb):
    cell = nb.begin(
        "%%tftask worker:0\nfrom IPython.display import HTML\nfrom tqdm.auto import tqdm\nbar = tqdm(total=5)\n"
        f"handle = display(HTML('<b>first</b>'), display_id=True)\nhandle.update(HTML('<b>second</b>')){WAIT_FOR_GO}"
    )
    nb.wait(lambda: any(data.get("text/html") == "<b>second</b>" for data in cell.live_outputs), "the display")
    nb.wait(lambda: any("0/5" in html for html in cell.widget_html), "the bar")
    (nb.cwd / "go").touch()
    assert nb.finish(cell).data("text/html").count("<b>second</b>") == 1
    nb.run("%%tftask worker:0\nbar.close(); handle.update(HTML('<b>third</b>'))")
    assert "<b>third</b>" in cell.data("text/html") and "<b>second</b>" not in cell.data("text/html")


def test_a_python_calls_displays_are_shown(nb):
    cell = nb.run("tfnb.current().run(\"from IPython.display import HTML; display(HTML('<i>hi</i>'))\", on='ps');")
    assert "<i>hi</i>" in cell.data("text/html") and "[ps:0]" in cell.text


@pytest.mark.parametrize("removal", ["os.environ.pop('TF_CONFIG', None)", "os.environ['TF_CONFIG'] = ''"])
def test_the_strategy_spans_the_workers_after_tf_config_was_removed(nb, removal):
    nb.run(f"%%tftask\nimport os; {removal}")
    nb.run(f"%%tftask\nstrategy = tf.distribute.MultiWorkerMirroredStrategy()\n{removal}")
    code = "int(strategy.reduce('sum', strategy.run(lambda: tf.constant(1)), None)), strategy.cluster_resolver.task_id"
    assert nb.value(f"tfnb.current().run({code!r})") == {"worker:0": (2, 0), "worker:1": (2, 1)}

"""pdb and input() on tasks, through the notebook's input box."""

import pytest

FAILING = """
%%tftask
def scale(factor):
    local = factor * 100 + task.index
    return tf.matmul(tf.ones([2, 3]), tf.ones([2, 3]))
if task.index == 1:
    scale(7)
"""


def converse(nb, code, *answers):
    """Gives the cell, and the prompts that it showed."""
    cell, prompts = nb.begin(code, allow_stdin=True), []
    for answer in answers:
        prompts.append(nb.prompt())
        nb.client.input(answer)
    return nb.finish(cell), prompts


def assert_usable(nb):
    assert nb.value("tfnb.current().run('import sys; sys.gettrace()')") == {"worker:0": None, "worker:1": None}


def test_post_mortem_opens_at_the_users_line_in_the_task_that_raised(nb):
    nb.fail(FAILING, "TaskError")
    cell, prompts = converse(nb, "%tfdebug", "p local", "where", "no_such_name", "up", "q")
    assert not cell.error and set(prompts) == {"[worker:1] (Pdb) "}
    assert "-> return tf.matmul" in cell.text and "701\n" in cell.text and "-> scale(7)" in cell.text
    assert "NameError" in cell.text and "tfnb/_" not in cell.text and "> Cell In[" in cell.text
    assert "701" in converse(nb, "%tfdebug worker:1", "print(local)", "c")[0].text
    assert_usable(nb)


def test_post_mortem_needs_an_error_and_an_input_box(nb):
    nb.run("%tfcluster restart")
    nb.fail(FAILING, "TaskError")
    assert "ps:0 has raised no error since it started.\nThese have: " in nb.fail("%tfdebug ps:0", "Error").text
    assert nb.fail("%tfdebug", "Error").traceback.startswith("tfnb.Error: This notebook has no input box")
    nb.run("%tfcluster restart worker:1")
    assert "worker:1 has raised no error" in nb.fail("%tfdebug", "Error").text


def test_breakpoints_take_turns(nb):
    code = "%%tftask\nx = task.index + 40\nbreakpoint()\nx += 100\nx += 1000\nprint('end', x)"
    cell, prompts = converse(nb, code, *["p x", "n", "n", "x = 5", "c"] * 2)
    assert not cell.error, cell.text
    assert len({*prompts[:5]}) == len({*prompts[5:]}) == 1 and prompts[0] != prompts[5]
    assert "40\n" in cell.text and "41\n" in cell.text and cell.text.count("end 5") + cell.text.count("end 1005") == 2
    assert_usable(nb)


def test_stepping_past_the_end_stays_out_of_the_engine(nb):
    cell = nb.begin("%%tftask worker:0\nbreakpoint()\nx = 1\nx + 1", allow_stdin=True)
    steps = 0
    while nb.wait(lambda: cell.done or nb.client.stdin_channel.msg_ready(), "a prompt") and not cell.done:
        nb.prompt()
        nb.client.input("s")
        steps += 1
    assert not cell.error and "Out: 2" in cell.text and steps < 8 and ".py" not in cell.text
    assert_usable(nb)


def test_quitting_ends_the_cell_on_every_task(nb):
    cell, _ = converse(nb, "%%tftask\nimport pdb; pdb.set_trace()\nprint('after')", "q")
    assert "debugger was quit" in cell.text and "] after" not in cell.text
    assert_usable(nb)


def test_interrupt_at_the_prompt_leaves_the_tasks_usable(nb):
    nb.fail(FAILING)
    for code in ("%%tftask\nbreakpoint()\npass", "%tfdebug worker:1", "%%tftask\ninput()"):
        cell = nb.begin(code, allow_stdin=True)
        nb.prompt()
        assert nb.interrupt(cell).error["ename"] == "KeyboardInterrupt"
        nb.until("{task.state for task in tfnb.current().tasks} == {'idle'}")
        assert_usable(nb)


def test_background_breakpoint_waits_for_tfwait(nb):
    cell = nb.run("%%tftask worker:1 --background\nx = 6 * 7\nbreakpoint()\npass")
    nb.wait(lambda: any("Enter it with %tfwait" in html for html in cell.widget_html), "the hint")
    assert "42\n" in converse(nb, "%tfwait", "p x", "c")[0].text


def test_input(nb):
    cell, prompts = converse(nb, "%%tftask worker:1\nprint('Hello,', input('Name? '))", "Zoë")
    assert prompts == ["[worker:1] Name? "] and "[worker:1] Hello, Zoë" in cell.text


def test_input_fails_clearly_when_nobody_can_answer(nb):
    for statement in ("input()", "breakpoint()", "import getpass; getpass.getpass()"):
        assert "has no input box" in nb.fail(f"%%tftask\n{statement}\npass", "TaskError").text
    nb.run("%%tftask --background\ninput()")
    assert "nobody to answer" in nb.fail("%tfwait", "TaskError").text
    nb.execute("%tfwait")
    assert_usable(nb)


@pytest.mark.parametrize("leave", ["exit", "exit()", "quit()", "\x04"])
def test_interact_can_be_left(nb, leave):
    cell, prompts = converse(
        nb, "%%tftask worker:0\nx = 41\nbreakpoint()\nprint('end')", "interact", "x + 1", leave, "c"
    )
    assert [prompt.removeprefix("[worker:0] ") for prompt in prompts] == ["(Pdb) ", ">>> ", ">>> ", "(Pdb) "]
    assert "42\n" in cell.text and "[worker:0] end" in cell.text and not cell.error

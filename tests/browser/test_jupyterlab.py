"""The views in real JupyterLab."""

import json
import re

import pytest
from playwright.sync_api import expect

from ..support.kernel import wait_for

CELLS = {
    "start": "%load_ext tfnb\n%tfcluster start 2 1 --replace",
    "live": """%%tftask
import os, time
print("<img src=x onerror='document.title=1'> \\x1b[31mfirst\\x1b[0m")
for signal in ("one", "two"):
    while not os.path.exists(signal): time.sleep(0.01)
    print("after", signal)""",
    "flood": "%%tftask\nfor i in range(1_000_000): print('line', i)",
    "blocked": """import tensorflow as tf
with tf.device("/job:ps"):
    print("blocked")
    tf.queue.FIFOQueue(1, tf.int32).dequeue()""",
    "curves": """%%tftask
import os, time
for step in range(10**9):
    task.log(step=step, loss=1 / (1 + step + 5 * task.index))
    while step >= 30 and not os.path.exists("enough"): time.sleep(0.05)
    if step == 60: break""",
    "variable": "%%tfdevice ps\nimport tensorflow as tf\nweights = tf.Variable(tf.zeros(1000))",
    "debug": "%%tftask worker:1\nanswer = 6 * 7\nbreakpoint()\nprint('onward')",
    "complete": "%tfcluster resta",
    "notebook": "%tfcluster logs no",
    "last": "%%tftask worker:1\nanswer = 1\nbreakpoint()\nanswer + 1",
    "huge": "%%tftask\nfor i in range(1024): task.log(step=i, loss=(-2.0) ** i, a=1e308 * (-1) ** i)",
    # It signals from inside the call that holds the GIL: ipykernel could not send what was printed just before.
    "gil": "import ctypes\nctypes.PyDLL(None).system(b'touch holding; until [ -e free ]; do sleep 0.01; done');",
    "again": "%tfcluster stop\n%tfcluster start 2 1",
    "displays": """%%tftask worker:1
import os, time, ipywidgets
import matplotlib.pyplot as plt
from tqdm.auto import tqdm
display(label := ipywidgets.Label("before"))
plt.figure(figsize=(3, 1.5)); plt.plot([1, 3, 2]); plt.show()
for _ in tqdm(range(3)): pass
label.value = "changed"
while not os.path.exists("seen"): time.sleep(0.01)""",
}


@pytest.fixture
def lab(module_lab):
    module_lab.open_afresh("views.ipynb", list(CELLS.values()))
    module_lab.run(0)
    return module_lab


def begin(lab, name):
    return lab.begin(list(CELLS).index(name))


def row_of(lab, task):
    return lab.cell(0).locator(f'.tfnb-widget tr[data-task="{task}"]')


def test_pane_changes_while_its_cell_runs_and_is_saved_without_widgets(lab):
    cell = begin(lab, "live")
    pane = cell.locator('.tfnb-pane[data-task="worker:1"]:visible')
    expect(pane).to_contain_text("<img src=x")
    expect(pane.get_by_text("first")).to_have_css("color", "rgb(224, 70, 75)")
    (lab.root / "one").touch()
    expect(pane).to_contain_text("after one")
    expect(cell.locator(".jp-InputPrompt")).to_have_text("[*]:")
    (lab.root / "two").touch()
    lab.finish(cell)
    expect(pane).to_contain_text("after two")
    expect(pane.locator("img")).to_have_count(0)

    saved = json.dumps(lab.save().cells[1].outputs)
    assert "[worker:1] after two" in saved and "widget-view" not in saved


def test_a_tasks_figure_and_widget_show_while_its_cell_runs_and_once_afterwards(lab):
    cell = begin(lab, "displays")
    for _ in range(2):
        expect(cell.locator(".jp-OutputArea .widget-label:visible")).to_have_text(["changed"])
        expect(cell.locator(".jp-OutputArea img:visible")).to_have_count(1)
        expect(cell.locator(".tfnb-pane:visible")).to_contain_text("3/3")
        (lab.root / "seen").touch()
        lab.finish(cell)


def test_flood_leaves_the_page_small(lab):
    cell = lab.finish(begin(lab, "flood"))
    expect(cell.locator('.tfnb-pane[data-task="worker:0"]')).to_contain_text("line 999999")
    assert len(cell.inner_text()) < 20_000


def test_interrupt_button_frees_a_blocked_op(lab):
    cell = begin(lab, "blocked")
    expect(cell.locator(".jp-OutputArea")).to_contain_text("blocked")
    lab.command("notebook:interrupt-kernel")
    expect(lab.finish(cell).locator(".jp-OutputArea")).to_contain_text("KeyboardInterrupt")


def test_dashboard_shows_each_tasks_variables_and_none_that_an_earlier_cluster_lost(lab):
    lab.finish(begin(lab, "variable"))
    expect(row_of(lab, "ps:0")).to_contain_text("1 variable, 4.0 kB")
    row_of(lab, "ps:0").get_by_role("button", name="restart").click()
    expect(row_of(lab, "ps:0")).to_contain_text("1 lost")
    expect(row_of(lab, "ps:0").locator(".tfnb-state")).to_have_text("idle")
    row = lab.finish(begin(lab, "again")).locator('.tfnb-widget tr[data-task="ps:0"]')
    expect(row).to_contain_text("idle")
    expect(row).not_to_contain_text("lost")


def test_a_button_keeps_the_focus_while_its_row_changes_and_a_pause_counts_down(lab):
    row = row_of(lab, "worker:0")
    row.get_by_role("button", name="pause").focus()
    lab.page.keyboard.press("Enter")
    expect(row.get_by_role("button", name="resume")).to_be_focused()
    first = re.search(r"resumes in \d+ s", row.inner_text())[0]
    expect(row).not_to_contain_text(first)
    expect(row).to_contain_text("resumes in")
    lab.page.keyboard.press("Space")
    expect(row.locator(".tfnb-state")).to_have_text("idle")
    for state in ("dead", "idle"):  # Kill, and then Restart
        lab.page.keyboard.press("Tab")
        lab.page.keyboard.press("Enter")
        expect(row.locator(".tfnb-state")).to_have_text(state)
    expect(row.get_by_role("button", name="restart")).to_be_focused()


def test_the_stack_panel_has_its_time_and_goes_when_a_task_restarts(lab):
    panel = lab.cell(0).locator(".tfnb-stacks")
    lab.cell(0).get_by_role("button", name="Stack", exact=True).click()
    expect(panel).to_contain_text(re.compile(r"were at \d+:\d\d:\d\d"))
    assert panel.locator("time").evaluate("time => Math.abs(Date.now() - new Date(time.dateTime))") < 60_000
    row_of(lab, "worker:1").get_by_role("button", name="restart").click()
    expect(panel).to_have_count(0)


def test_a_button_says_when_the_kernel_is_too_busy_to_hear_it(lab):
    pause = row_of(lab, "ps:0").get_by_role("button", name="pause")
    expect(pause).to_be_enabled()
    begin(lab, "gil")
    try:
        wait_for((lab.root / "holding").exists, "the cell to hold the GIL")
        pause.click()
        expect(lab.cell(0).locator(".tfnb-notice")).to_contain_text("The kernel is busy")
    finally:
        (lab.root / "free").touch()
    expect(row_of(lab, "ps:0").locator(".tfnb-state")).to_have_text("paused")
    expect(lab.cell(0).locator(".tfnb-notice")).to_be_empty()
    row_of(lab, "ps:0").get_by_role("button", name="resume").click()


def test_a_diverging_loss_is_drawn(lab):
    cell = lab.finish(begin(lab, "huge"))
    expect(cell.locator(".jp-RenderedImage img")).to_be_visible()
    expect(lab.cell(0).get_by_alt_text("Curves of")).to_be_visible()
    expect(cell.locator('[data-mime-type="application/vnd.jupyter.stderr"]')).to_have_count(0)


def test_dashboard_buttons(lab):
    row = row_of(lab, "worker:0")
    for button, state in [("pause", "paused"), ("resume", "idle"), ("kill", "dead"), ("restart", "idle")]:
        row.get_by_role("button", name=button).click()
        expect(row.locator(".tfnb-state")).to_have_text(state)


def test_dashboard_buttons_work_while_a_cell_runs(lab):
    cell = begin(lab, "live")
    for worker in ("worker:0", "worker:1"):
        lab.cell(0).get_by_role("button", name=f"interrupt {worker}").click()
    expect(lab.finish(cell)).to_contain_text("Interrupted: worker:0-1")


def test_curves_hints_and_stacks_show_while_the_cell_runs(lab):
    cell = begin(lab, "curves")
    for place in (cell, lab.cell(0)):
        expect(place.get_by_alt_text("Curves of loss on worker:0-1")).to_be_visible()
        place.get_by_role("button", name="Stack", exact=True).click()
        expect(place.locator(".tfnb-stacks")).to_contain_text("while step >= 30")
    expect(cell.locator('.tfnb-pane[data-task="worker:1"]:visible')).to_contain_text("worker:1 is idle at line 5")
    expect(lab.cell(0).get_by_role("img", name="CPU, the last")).to_have_count(3)
    lab.cell(0).get_by_role("button", name="Hide").click()
    expect(lab.cell(0).locator(".tfnb-stacks")).to_have_count(0)
    expect(lab.cell(0).get_by_role("button", name="Stack", exact=True)).to_be_focused()
    cell.get_by_role("button", name="Stack", exact=True).focus()
    (lab.root / "enough").touch()
    expect(lab.finish(cell).locator(".jp-RenderedImage img")).to_be_visible()
    expect(cell).to_be_focused()  # its Stack button had the focus


@pytest.mark.parametrize(
    ("name", "line"), [("complete", "%tfcluster restart"), ("notebook", "%tfcluster logs notebook")]
)
def test_tab_completes(lab, name, line):
    editor = lab.cell(list(CELLS).index(name)).locator(".cm-content")
    editor.click()
    editor.press("End")
    editor.press("Tab")
    expect(lab.page.locator(".jp-Completer:visible")).to_contain_text(line.split()[-1])
    editor.press("Enter")
    expect(editor).to_have_text(line)


@pytest.mark.parametrize(
    ("name", "dialogue"),
    [
        ("debug", [("p answer + 1", "43"), ("c", "onward")]),
        ("last", [("!answer = 41", "-> answer + 1"), ("c", "Out: 42")]),
    ],
)
def test_breakpoint_uses_the_input_box_and_stops_before_the_next_line(lab, name, dialogue):
    cell = begin(lab, name)
    for line, shown in dialogue:
        box = cell.locator(".jp-Stdin-input").last  # the answered one lingers for a moment
        expect(box).to_have_value("")
        box.fill(line)
        box.press("Enter")
        expect(cell.locator(".jp-OutputArea")).to_contain_text(shown)
    expect(lab.finish(cell)).not_to_contain_text("--Return--")


def test_views_take_the_dark_themes_text_colour(lab):
    lab.use_theme("JupyterLab Dark")
    expect(lab.cell(0).locator(".tfnb-task").first).to_have_css("color", "rgb(255, 255, 255)")


def test_the_export_menu_has_the_program(module_lab):
    lab = module_lab
    lab.open_afresh("my job.ipynb", ["%tfcluster start 2", "%%tftask\nimport helper"])
    (lab.root / "helper.py").touch()
    lab.page.evaluate("() => { window.open = url => { window.exported = url } }")
    item = lab.page.locator(".lm-Menu-item", has_text="Tfnb")

    def is_in_the_menu():  # JupyterLab fills it when the server has answered
        for key in ("Escape", "Escape"):
            lab.page.keyboard.press(key)
        lab.page.locator(".lm-MenuBar-item", has_text="File").click()
        lab.page.locator(".lm-Menu-item", has_text="Save and Export Notebook As").click()
        return item.count()

    wait_for(is_in_the_menu, "the export's entry")
    item.click()
    url = lab.page.wait_for_function("window.exported").json_value()
    program = lab.page.request.get(lab.address_of(url[url.index("nbconvert/") :])).text()
    assert program.startswith('"""The notebook my job.ipynb as a program') and "\nimport helper\n" in program

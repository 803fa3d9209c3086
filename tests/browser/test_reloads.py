"""A page that is reloaded, or closed, while cells run."""

import re

import pytest
from playwright.sync_api import expect

from ..support.kernel import wait_for
from ..support.lab import expect_no_widget_error, in_both_browsers

pytestmark = in_both_browsers

BODY = """
import os, time
for step, signal in enumerate(["one", "two"]):
    print("before", signal)
    task.log(step=step, loss=1 / (1 + step))
    while not os.path.exists(signal): time.sleep(0.01)
print("the end")
"""
START, FOREGROUND, BACKGROUND, WAIT, AFTER = range(5)
CELLS = [
    "%load_ext tfnb\n%tfcluster start 2 1 --replace",
    f"%%tftask{BODY}assert task.index, 'too soon'",
    f"%%tftask --background{BODY}",
    "%tfwait\nopen('waited', 'w').close()",
    "%tfcluster last",
]


@pytest.fixture
def lab(module_lab):
    module_lab.open_afresh("reloads.ipynb", CELLS)
    module_lab.run(START)
    return module_lab


def pane(lab, index):
    return lab.cell(index).locator('.tfnb-pane[data-task="worker:1"]:visible')


def saved_text(lab, index):
    return "\n".join(output.get("data", {}).get("text/plain", "") for output in lab.save().cells[index].outputs)


def test_panes_and_buttons_carry_on_and_the_end_reaches_the_cell(lab):
    lab.begin(FOREGROUND)
    expect(pane(lab, FOREGROUND)).to_contain_text("before one")
    assert "[worker:1] before one" in saved_text(lab, FOREGROUND)
    lab.reload()
    expect(pane(lab, FOREGROUND)).to_contain_text("before one")
    expect_no_widget_error(lab.page)

    (lab.root / "one").touch()
    expect(lab.cell(FOREGROUND).locator(".tfnb-widget")).to_contain_text("before two")
    expect(lab.cell(FOREGROUND).get_by_alt_text("Curves of loss")).to_be_visible()
    wait_for(lambda: "[worker:1] before two" in saved_text(lab, FOREGROUND), "the snapshot")
    lab.cell(START).get_by_role("button", name="Stack", exact=True).click()
    expect(lab.cell(START).locator(".tfnb-stacks")).to_contain_text("os.path.exists(signal)")

    (lab.root / "two").touch()
    cell = lab.finish(lab.cell(FOREGROUND))
    expect(pane(lab, FOREGROUND)).to_contain_text("the end")
    expect(cell.locator(".jp-RenderedImage img")).to_be_visible()
    expect(cell.locator(".jp-OutputArea")).to_contain_text("AssertionError: too soon")
    outputs = str(lab.save().cells[FOREGROUND].outputs)
    assert outputs.count("[worker:1] the end") == outputs.count("Curves of loss") == 1 and "widget" not in outputs


def test_a_background_cell_and_its_wait_that_end_while_no_page_is_open(lab):
    lab.run(BACKGROUND)
    wait = lab.begin(WAIT)
    expect(wait.locator(".tfnb-widget")).to_contain_text("under the cell above")
    expect(pane(lab, BACKGROUND)).to_contain_text("before one")
    lab.save()
    lab.page.goto("about:blank")
    for signal in ("one", "two"):
        (lab.root / signal).touch()
    wait_for((lab.root / "waited").exists, "the wait to end")
    lab.load("reloads.ipynb")
    expect(pane(lab, BACKGROUND)).to_contain_text("the end")
    expect(lab.cell(BACKGROUND).locator(".jp-RenderedImage img")).to_be_visible()
    expect(lab.finish(wait).locator(".tfnb-state:visible")).to_have_text("done")
    expect(wait.locator(".tfnb-pane, img")).to_have_count(0)
    expect_no_widget_error(lab.page)


def test_one_command_shows_a_run_that_was_never_saved(lab):
    lab.save()
    lab.run(BACKGROUND)
    lab.page.on("dialog", lambda dialog: dialog.accept())  # about the changes that are not saved
    lab.reload()
    lab.await_kernel()
    expect(pane(lab, BACKGROUND)).to_have_count(0)
    cell = lab.run(AFTER)
    expect(cell.locator(".tfnb-widget")).to_contain_text("before one")
    for signal in ("one", "two"):
        (lab.root / signal).touch()
    expect(cell.locator(".jp-RenderedImage img")).to_be_visible()
    expect(pane(lab, AFTER)).to_contain_text("the end")


def test_after_a_restart_of_the_kernel_views_say_so_and_keep_what_was_printed(lab):
    cell = lab.begin(FOREGROUND)
    expect(pane(lab, FOREGROUND)).to_contain_text("before one")
    lab.restart_kernel()
    for view in (lab.cell(START), cell):
        expect(view.locator(".tfnb-notice")).to_contain_text("the kernel has restarted")
        expect(view.locator(".tfnb-widget button:visible")).to_have_count(0)
    lab.save()
    lab.reload()
    for view in (lab.cell(START), cell):
        expect(view.get_by_text("model not found")).to_have_count(1)
        expect(view.get_by_text(re.compile("^Not live"))).to_be_visible()
    expect_no_widget_error(lab.page)
    expect(pane(lab, FOREGROUND)).to_contain_text("before one")

    lab.await_kernel()
    lab.begin(START)  # as the notice advises
    expect(lab.cell(START).get_by_role("button", name="kill")).to_have_count(3)

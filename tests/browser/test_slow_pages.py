"""A slow browser, and a connection that is lost, as when a laptop's lid is closed. Only Chromium can imitate them."""

import pytest
from playwright.sync_api import expect

from ..support.kernel import wait_for
from ..support.lab import expect_no_widget_error

KERNEL = "jupyterapp.shell.currentWidget.sessionContext.session.kernel"
# anywidget loads each widget's script from such a URL. The throttle alone passes its 2 s only in some runs.
STALL = """() => {
    const create = URL.createObjectURL;
    URL.createObjectURL = (blob) => {
        for (const end = Date.now() + 2100; blob.type === "text/javascript" && Date.now() < end; );
        return create(blob);
    };
}"""
CELLS = [
    "%load_ext tfnb\n%tfcluster start 1 1 --replace",
    """%%tftask
import os, time
print("early")
while not os.path.exists("end"): time.sleep(0.01)
task.log(loss=1)
print("the end")""",
    "open('ended', 'w').close()",
]


@pytest.fixture
def lab(module_lab):
    module_lab.page.goto("about:blank")
    module_lab.open_afresh("slow.ipynb", CELLS)
    return module_lab


def test_views_that_start_late_are_live(lab):
    lab.page.evaluate(STALL)
    session = lab.page.context.new_cdp_session(lab.page)
    session.send("Emulation.setCPUThrottlingRate", {"rate": 6})
    try:
        row = lab.run(0).locator('.tfnb-widget tr[data-task="ps:0"]')
        cell = lab.begin(1)
        expect(cell.locator(".tfnb-widget")).to_contain_text("early")
        row.get_by_role("button", name="kill").click()
        expect(row.locator(".tfnb-state")).to_have_text("dead")
        (lab.root / "end").touch()
        expect(lab.finish(cell).locator(".tfnb-pane")).to_contain_text("the end")
    finally:
        session.send("Emulation.setCPUThrottlingRate", {"rate": 1})


def test_a_page_says_when_it_has_no_connection_and_then_gets_what_it_has_missed(lab):
    dashboard, cell = lab.run(0), lab.begin(1)
    lab.begin(2)
    expect(cell.locator(".tfnb-widget")).to_contain_text("early")
    lab.page.evaluate(f"{KERNEL}._ws.onmessage = null")  # the server goes on sending to a peer that is asleep
    (lab.root / "end").touch()
    wait_for((lab.root / "ended").exists, "the cell to end")
    lab.page.evaluate(f"{KERNEL}._ws.close(1000)")
    expect(dashboard.locator(".tfnb-notice")).to_contain_text("no connection")
    lab.page.evaluate(f"{KERNEL}.reconnect()")
    expect(lab.finish(cell).locator(".tfnb-pane")).to_contain_text("the end")
    expect(cell.locator(".jp-RenderedImage img")).to_have_count(1)
    expect(dashboard.locator(".tfnb-widget .tfnb-state")).to_have_text(["idle", "idle"])
    expect(dashboard.locator(".tfnb-notice")).to_be_empty()
    expect_no_widget_error(lab.page)


def test_a_dashboard_says_when_its_kernel_has_been_shut_down(lab):
    dashboard = lab.run(0)
    expect(dashboard.get_by_role("button", name="kill")).to_have_count(2)
    lab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    expect(dashboard.locator(".tfnb-notice")).to_contain_text("restarted or stopped")
    expect(dashboard.get_by_role("button", name="kill")).to_have_count(0)


def test_a_dashboard_from_widget_state_in_the_file_says_that_it_is_not_live(lab):
    """As after ``nbconvert --execute``, or with JupyterLab's Save Widget State Automatically."""
    expect(lab.run(0).get_by_role("button", name="kill")).to_have_count(2)
    lab.command("@jupyter-widgets/jupyterlab-manager:saveWidgetState")
    try:
        wait_for(lambda: "widgets" in lab.save().metadata, "the state to be saved")
    finally:
        for path in lab.root.parent.glob("settings/@jupyter-widgets/*/*"):
            path.unlink()
    lab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    lab.open("slow.ipynb")
    expect(lab.cell(0).locator(".tfnb-notice")).to_contain_text("Not live")

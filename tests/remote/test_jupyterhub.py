"""Two students at once on a real JupyterHub, each in a page of Chromium, and their instructor."""

import re

import pytest
from playwright.sync_api import expect, sync_playwright

from ..support.hub import STUDENTS, running_hub
from ..support.kernel import TIMEOUT
from ..support.lab import QUIET_BROWSER, SETTINGS, VIEWPORT, Lab, expect_no_widget_error
from ..support.requirements import require_program
from ..support.terminal import rows_of

LESSON = "tfnb-lessons/01-first-cluster.ipynb"
ADD_CELL = """source => {
    const notebook = jupyterapp.shell.currentWidget.content.model.sharedModel;
    notebook.addCell({cell_type: "code", source});
    return notebook.cells.length - 1;
}"""
ANSWER = """source => [...jupyterapp.shell.currentWidget.content.model.cells]
    .find(cell => cell.sharedModel.getSource().includes("YOUR CODE HERE")).sharedModel.setSource(source)"""


def log_in(browser, hub, student):
    page = browser.new_context(viewport=VIEWPORT).new_page()
    page.set_default_timeout(TIMEOUT * 1000)
    page.goto(hub.url)
    page.fill("input[name=username]", student)
    page.fill("input[name=password]", hub.password)
    page.click("#login_submit")
    return Lab(page, hub.url, "", hub.folder / student)


def run_new_cell(lab, source):
    return lab.run(lab.page.evaluate(ADD_CELL, source))


@pytest.mark.timeout(600)
def test_two_students_run_the_first_lesson_at_once_and_the_instructor_stops_one():
    chromium = require_program("chromium", "chromium-browser", "google-chrome")
    with running_hub(SETTINGS) as hub, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET_BROWSER)
        labs = first, second = [log_in(browser, hub, student) for student in STUDENTS]
        for lab in labs:
            lab.await_kernel()
            lab.page.evaluate(ANSWER, "%%tfdevice ps:0\nsteps_done = tf.Variable(0)")
        for lab in labs:
            lab.command("notebook:run-all-cells")
        for lab in labs:
            prompts = lab.page.locator(".jp-CodeCell .jp-InputPrompt")
            expect(prompts.last).to_contain_text(re.compile(r"\*"))
        for lab in labs:
            expect(lab.page.locator(".jp-InputPrompt", has_text="*")).to_have_count(0, timeout=300_000)
            expect_no_widget_error(lab.page)
            cells = [cell for cell in lab.save().cells if cell.cell_type == "code"]
            assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
            assert not [output for cell in cells for output in cell.outputs if output.output_type == "error"]
            assert (lab.root / LESSON).stat().st_uid == STUDENTS[lab.root.name]
            expect(run_new_cell(lab, "%tfcluster start 2 1 --replace")).to_contain_text("3 tasks, idle")
        expect(run_new_cell(first, "%tfcluster start 7 --replace")).to_contain_text("TFNB_MAX_TASKS allows 6")

        # Other tests' clusters are listed too.
        everyones = {pid: row for pid, row in rows_of(hub.tfnb("ps").stdout).items() if row["USER"] in STUDENTS}
        assert [(row["USER"], row["SHAPE"]) for row in everyones.values()] == [(s, "worker=2 ps=1") for s in STUDENTS]
        assert all(re.fullmatch(r"\d{3} MB|[12]\.\d GB", row["MEMORY"]) for row in everyones.values())
        firsts, seconds = everyones
        assert list(rows_of(hub.tfnb("ps", user=STUDENTS["student1"]).stdout)) == [firsts]
        assert "no cluster of yours" in hub.tfnb("stop", seconds, user=STUDENTS["student1"]).stderr
        assert "which keeps running" in hub.tfnb("stop", seconds).stdout
        expect(second.page.locator(".jp-Cell").last).to_contain_text("stopped by root with `tfnb stop`")
        expect(run_new_cell(second, "pass")).to_contain_text("The cluster was stopped by root")
        expect(run_new_cell(first, "%%tftask\nimport os; print(os.getuid())")).to_contain_text(
            str(STUDENTS["student1"])
        )

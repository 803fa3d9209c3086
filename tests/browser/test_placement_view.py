"""The placement report in real JupyterLab."""

import re

import nbformat
import pytest
from playwright.sync_api import expect

CELLS = [
    "%load_ext tfnb\n%tfcluster start 1 1 --replace\nimport tensorflow as tf",
    "%%tfdevice ps:0\nw = tf.Variable(tf.zeros([784, 10]))",
    """%%tfplacement
row = w[0]
with tf.device("/job:worker/task:0"):
    y = tf.ones([8, 784]) @ w""",
    """%%tfplacement
@tf.function
def deep(y):
    for scope in ("first", "second"):
        with tf.name_scope(scope):
            for _ in range(40):
                y = tf.cumsum(y)
    return tf.tanh(y)
deep(row);""",
]
LIT = re.compile("tfnb-lit")


@pytest.fixture
def lab(module_lab):
    module_lab.open_afresh("placement.ipynb", CELLS)
    for index in range(len(CELLS)):
        module_lab.run(index)
    return module_lab


def test_picking_a_line_an_arrow_or_an_op_lights_the_others(lab):
    view = lab.cell(2).locator(".tfnb-placement")
    view.locator(".tfnb-ops summary").click()
    line = view.locator(".tfnb-source tr", has_text="@ w")
    arrow, other_arrow = (view.locator(".tfnb-arrow", has_text=text) for text in ("line 4", "line 2"))
    op = view.locator(".tfnb-ops tr", has_text="MatMul")
    for picked in (line, arrow, op):
        picked.click()
        for part in (line, arrow, op):
            expect(part).to_have_class(LIT)
        expect(other_arrow).not_to_have_class(LIT)
    view.locator(".tfnb-finding").press("Enter")
    expect(other_arrow).to_have_class(LIT)
    expect(arrow).not_to_have_class(LIT)

    view.get_by_role("columnheader", name="Op", exact=True).click()
    expect(view.locator(".tfnb-ops tbody td:first-child")).to_have_text(
        ["Fill", "MatMul", "ReadVariableOp", "ReadVariableOp", "StridedSlice"]
    )
    view.locator("input").press_sequentially("read ps:0")  # in command mode, these keys would edit the notebook
    expect(view.locator(".tfnb-ops tbody tr:visible")).to_have_count(2)
    expect(lab.page.locator(".jp-Notebook:visible .jp-CodeCell")).to_have_count(len(CELLS))


def test_scopes_unfold(lab):
    view = lab.cell(3).locator(".tfnb-ops")
    view.locator("summary").click()
    rows = view.locator("tr[data-id]:visible")
    expect(rows).to_have_count(0)
    view.locator(".tfnb-scope", has_text="second").click()
    expect(rows).to_contain_text(["and 39 more"])
    view.locator("input").fill("tanh")
    expect(rows).to_contain_text(["Tanh"])


def test_picture_takes_the_dark_themes_text_colour(lab):
    lab.use_theme("JupyterLab Dark")
    expect(lab.cell(2).locator(".tfnb-picture text").first).to_have_css("fill", "rgb(255, 255, 255)")


def test_notebook_that_is_not_trusted_keeps_the_picture_and_the_findings(lab):
    lab.page.evaluate("jupyterapp.shell.currentWidget.context.save()")
    notebook = nbformat.read(lab.root / "placement.ipynb", as_version=4)
    notebook.cells[0].source += "  # someone else's"
    nbformat.write(notebook, lab.root / "copy.ipynb")
    lab.open("copy.ipynb")
    output = lab.cell(2).locator(".jp-RenderedHTML")
    expect(output).to_contain_text("tf.gather(w, rows)")
    expect(output.locator("script, svg")).to_have_count(0)
    expect(output.locator("img")).to_be_visible()
    assert output.locator("img").evaluate("image => image.naturalWidth") > 300

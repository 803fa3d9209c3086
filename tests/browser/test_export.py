"""Every view in an exported page, and in a notebook that is not trusted."""

import re

import nbformat
import pytest
from playwright.sync_api import expect

from ..support.lab import expect_no_widget_error, in_both_browsers

pytestmark = in_both_browsers

# A cell, words that its view shows once, and how many pictures.
VIEWS = [
    ("%load_ext tfnb\n%tfcluster start 2 1\nimport keras, numpy as np, tensorflow as tf, tfnb", "Devices", 0),
    ("%%tftask worker:1\nimport time\nprint('<b>' + 'bold'); time.sleep(0.2); task.log(loss=1)", "<b>bold", 1),
    ("%%tftask worker:0 --background\nprint('behind' * 2); task.log(loss=1)", "behindbehind", 1),
    ("%tfwait", "under the cell above", 0),
    ("%%tfdevice ps\nw = tf.Variable(tf.zeros([784, 10]))", "Made w", 0),
    ("%tfvars", "(784, 10)", 0),
    ("%%tfplacement\nw[0];", "tf.gather(w, rows)", 1),
    (
        """with tf.distribute.ParameterServerStrategy(tfnb.current().resolver()).scope():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
data = np.ones((960, 4), "f"), np.ones(960, "f")
model.fit(*data, verbose=0); print("fit" + "ted")""",
        "fitted",
        1,
    ),
    ("%%tfprofile -o profile\nmodel.fit(*data, verbose=0);", "Top ops", 2),
    ("%tfforecast profile --network 1Gbit", "It assumes", 1),
    ("%tfbench --sizes 0.01 --rounds 1", "Adding a vector", 1),
    ("%tfnet", "Bytes so far", 0),
    ("%tfcluster stack ps", "idle", 0),
    ("%tfcluster logs worker:0", "behindbehind", 0),
    (
        "%%tftask worker:0\nimport time\nprint('so' + ' far')\ntime.sleep(3600)",
        "so far",
        0,
    ),
]
SOURCE_CODE = re.compile(r"</?(style|svg|script|img|t[hb]\w*|details|div|button)\b|base64|[\w+/]{100}|\.tfnb|=>")


@pytest.fixture(scope="module")
def lab(module_lab):
    """A notebook that was saved while its last cell runs."""
    module_lab.open_afresh("views.ipynb", [source for source, _, _ in VIEWS])
    for index in range(len(VIEWS) - 1):
        module_lab.run(index)
    expect(module_lab.begin(len(VIEWS) - 1).locator(".tfnb-widget")).to_contain_text("so far")
    module_lab.save()
    module_lab.page.goto("about:blank")
    module_lab.page.route(re.compile("^https:"), lambda route: route.abort())  # an export asks for MathJax
    return module_lab


def expect_each_view_once(page, with_pictures):
    for index, (source, words, pictures) in enumerate(VIEWS):
        area = page.locator(".jp-Notebook:visible .jp-Cell").nth(index).locator(".jp-OutputArea")
        expect(area).to_contain_text(words, use_inner_text=True)
        expect(area.locator(with_pictures).filter(visible=True)).to_have_count(pictures)
        text = area.inner_text()
        assert text.count(words) == 1 and not SOURCE_CODE.search(text), (source, text)
    assert page.evaluate(
        "[...document.querySelectorAll('.jp-OutputArea img')].every(image => image.naturalWidth > 300)"
    )


def test_a_sanitised_export_through_the_menu(lab):
    lab.load("views.ipynb")
    lab.page.evaluate("() => { window.open = url => { window.exported = url } }")
    lab.command("notebook:export-to-format", format="html")
    expect(lab.page.locator(".jp-Dialog").get_by_role("checkbox")).to_be_checked()
    lab.page.locator(".jp-Dialog .jp-mod-accept").click()
    url = lab.page.wait_for_function("window.exported").json_value()
    assert "sanitize_html=true" in url
    lab.page.goto(lab.address_of(url[url.index("nbconvert/") :].replace("download=true", "download=false")))
    expect_each_view_once(lab.page, "img")
    expect(lab.page.locator(".jp-Cell").nth(11).locator(".jp-OutputArea")).to_contain_text(re.compile(r"\d kB"))


def test_an_export_that_is_not_sanitised_keeps_the_styles_and_the_zoom(lab):
    lab.page.goto(lab.address_of("nbconvert/html/views.ipynb?sanitize_html=false"))
    expect_each_view_once(lab.page, "img, svg")
    expect(lab.page.locator(".tfnb-pane").first).to_have_css("border-left-width", "3px")
    lab.page.get_by_role("button", name="Zoom in").click()
    expect(lab.page.locator(".tfnb-length")).to_contain_text(" of ")


def test_a_notebook_that_is_not_trusted(lab):
    notebook = nbformat.read(lab.root / "views.ipynb", as_version=4)
    notebook.cells[0].source += "  # someone else's"
    nbformat.write(notebook, lab.root / "downloaded.ipynb")
    lab.open("downloaded.ipynb")
    expect_each_view_once(lab.page, "img")
    expect(lab.page.locator("#tfnb-base-css")).to_have_count(0)
    expect_no_widget_error(lab.page)

    lab.command("notebook:trust")  # as the manual advises
    lab.page.locator(".jp-Dialog .jp-mod-accept").click()
    expect(lab.page.get_by_role("button", name="Zoom in")).to_be_visible()
    expect_each_view_once(lab.page, "img, .tfnb svg")
    expect_no_widget_error(lab.page)

"""A profile's timeline, which the browser draws."""

import json
import re

import pytest
from playwright.sync_api import expect

from tfnb._views.profile import MOST_SAVED_SPANS

from ..support.lab import in_both_browsers

pytestmark = in_both_browsers

START, SHORT, SUMS, LONG, BUSY = range(5)
CELLS = [
    """%load_ext tfnb
%tfcluster start 2 1
import json, os, time, tensorflow as tf
with tf.device("/job:ps"):
    weights = tf.Variable(tf.ones([1000, 1000]))""",
    """%%tfprofile -o profile
with tf.device("/job:worker/task:1"):
    for _ in range(3):
        (weights @ weights).numpy()""",
    """profile.save("saved.json")
window = profile.seconds / 4, 3 * profile.seconds / 4
times = {task: tracks.time_within(*window) for task, tracks in profile._tracks.items()}
shares = lambda time: [2 * it / profile.seconds for it in (time.compute, time.transfer, time.waiting)]
with open("sums.json", "w") as file:
    json.dump({task: [shares(time), [op.op for op in time.ops[:3]]] for task, time in times.items()}, file)""",
    f"""%%tfprofile --limit 60
@tf.function
def chain(x):
    for _ in range(100):
        x = tf.cumsum(x)
    return x
for _ in range({MOST_SAVED_SPANS} // 50):
    chain(tf.zeros(3))""",
    "while not os.path.exists('end'): time.sleep(0.01)",
]


@pytest.fixture
def lab(module_lab):
    module_lab.open_afresh("timeline.ipynb", CELLS)
    module_lab.run(START)
    return module_lab


def exported(lab, view):
    """The file's name and events. Firefox's driver reports no downloads, so this reads what the link points at."""
    lab.page.evaluate("""() => { window.saving = new Promise(resolve => {
        HTMLAnchorElement.prototype.click = async function () {
            delete HTMLAnchorElement.prototype.click;
            resolve([this.download, await (await fetch(this.href)).text()]);
        } }) }""")
    view.get_by_role("button", name="Export").click()
    name, text = lab.page.evaluate("window.saving")
    return name, json.loads(text)["traceEvents"]


def reopen_with_no_kernel(lab):
    lab.save()
    lab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    lab.reload()
    expect(lab.cell(START).get_by_text("model not found")).to_have_count(1)  # until then, the cells below it move


def test_it_zooms_explains_and_exports_as_the_kernel_would_after_the_kernel_has_gone(lab):
    view, mouse = lab.run(SHORT).locator(".tfnb-zoomable"), lab.page.mouse
    lab.run(SUMS)
    reopen_with_no_kernel(lab)
    length, chart = view.locator(".tfnb-length"), view.locator(".tfnb-chart svg")
    multiplications = view.locator('[data-tip^="MatMul"]')
    expect(multiplications).to_have_count(3)
    expect(lab.cell(SHORT).locator("img")).to_be_hidden()
    multiplications.nth(1).hover()
    expect(view.locator(".tfnb-tooltip")).to_contain_text("compute on worker:1")

    box = multiplications.nth(1).bounding_box()
    mouse.move(box["x"] - 3, box["y"] + 5)
    mouse.down()
    mouse.move(box["x"] + box["width"] + 3, box["y"] + 5, steps=3)
    mouse.up()
    expect(length).to_contain_text(" of ")
    expect(multiplications).to_have_count(1)
    assert multiplications.bounding_box()["width"] > chart.bounding_box()["width"] / 3
    if lab.page.context.browser.browser_type.name == "firefox":  # whose driver makes two single clicks
        chart.dispatch_event("dblclick")
    else:
        chart.dblclick()
    expect(multiplications).to_have_count(3)

    view.get_by_role("button", name="Zoom in").click()
    expect(length).to_contain_text(" of ")
    for task, (shares, ops) in json.loads((lab.root / "sums.json").read_text()).items():
        row = view.locator(f'tr[data-task="{task}"]')
        shown = [int(text[:-1]) / 100 for text in row.locator(".tfnb-number").all_inner_texts()]
        assert shown == pytest.approx(shares, abs=0.0051)
        assert [text.split()[0] for text in row.locator(".tfnb-op").all_inner_texts()] == ops

    name, events = exported(lab, view)
    saved = json.loads((lab.root / "saved.json").read_text())["traceEvents"]
    assert name == "tfprofile.json" and sum(event["name"] == "MatMul" for event in events) >= 3
    assert events == [
        event | {key: pytest.approx(event[key], abs=0.002) for key in {"ts", "dur"} & set(event)} for event in saved
    ]


def test_a_long_one_comes_whole_from_a_busy_kernel_and_says_what_the_notebook_keeps(lab):
    def sums(events):
        return sum(event["name"] == "Cumsum" for event in events)

    view = lab.run(LONG).locator(".tfnb-zoomable")
    busy = lab.begin(BUSY)
    name, events = exported(lab, view)
    assert (name, sums(events)) == ("tfprofile.json", 2 * MOST_SAVED_SPANS)
    (lab.root / "end").touch()
    lab.finish(busy)
    assert len(str(lab.save().cells[LONG].outputs)) < 500_000

    reopen_with_no_kernel(lab)
    name, events = exported(lab, view)
    assert name == "tfprofile-part.json" and 0.9 * MOST_SAVED_SPANS < sums(events) <= MOST_SAVED_SPANS
    expect(view.locator(".tfnb-part")).to_contain_text(re.compile("single spans only from .* No connected kernel"))
    view.get_by_role("button", name="Zoom in").click()
    expect(view.locator(".tfnb-length")).to_contain_text(" of ")

"""The placement report in real JupyterLab."""

import json
import re

import pytest
from playwright.sync_api import expect

from ..support.kernel import wait_for
from ..support.lab import in_both_browsers

pytestmark = in_both_browsers

START, SMALL, NEXT, MODEL, KERAS, FACTS, VARIABLES = range(7)
CELLS = [
    """%load_ext tfnb
%tfcluster start 1 1
import json, keras, tensorflow as tf
with tf.device("/job:ps"):
    w = tf.Variable(tf.zeros([784, 10]))""",
    """%%tfplacement
row = w[0]
with tf.device("/job:worker/task:0"):
    y = tf.ones([8, 784]) @ w""",
    "",
    """%%tfdevice ps
keras.backend.clear_session()
model = keras.Sequential([keras.Input((8,)), *(keras.layers.Dense(8, "relu") for _ in range(4))])
optimizer = keras.optimizers.Adam()
optimizer.build(model.trainable_variables)
WWWWMMMMWWWWMMMMWWWWMMMMWWWW = tf.Variable(tf.zeros(30_000))
many = [tf.Variable(1.0) for _ in range(100)]

@tf.function
def step(x):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(model(x))
    optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)""",
    """%%tfplacement -o report
with tf.device("/job:worker/task:0"):
    step(tf.ones([4, 8]))
    for _ in range(7):
        tf.tanh(WWWWMMMMWWWWMMMMWWWWMMMMWWWW)
model(tf.ones([4, 8]));""",
    """with open("facts.json", "w") as file:
    json.dump({"names": [op.name for op in report.ops], "runs": [op.count for op in report.ops],
               "transfers": len(report.transfers), "variables": len(report.variables)}, file)""",
    "%tfvars",
]
LIT = re.compile("tfnb-lit")
# Whether any two texts on one line of the picture overlap.
OVERLAPS = """svg => [...svg.querySelectorAll("text")].map(text => text.getBBox()).some((a, index, boxes) =>
    boxes.slice(index + 1).some(b =>
        a.width && b.width && Math.abs(a.y - b.y) < 4 && a.x < b.x + b.width && b.x < a.x + a.width))"""


@pytest.fixture
def lab(module_lab):
    module_lab.open_afresh("placement.ipynb", CELLS)
    module_lab.run(START)
    return module_lab


@pytest.fixture
def keras_step(lab):
    for index in (MODEL, KERAS, FACTS):
        lab.run(index)
    return lab.cell(KERAS).locator(".tfnb-placement"), json.loads((lab.root / "facts.json").read_text())


def test_picking_a_line_an_arrow_or_an_op_lights_the_others(lab):
    view = lab.run(SMALL).locator(".tfnb-placement")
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
    lab.use_theme("JupyterLab Dark")
    expect(view.locator(".tfnb-picture text").first).to_have_css("fill", "rgb(255, 255, 255)")


def test_only_the_filter_box_takes_keys(lab):
    view = lab.run(SMALL).locator(".tfnb-placement")
    view.locator(".tfnb-ops summary").click()
    view.locator("input").press_sequentially("read ps:0")  # in command mode, these keys would edit the notebook
    expect(view.locator(".tfnb-ops tbody tr")).to_have_count(2)
    expect(lab.page.locator(".jp-Notebook:visible .jp-CodeCell")).to_have_count(len(CELLS))

    view.locator(".tfnb-source tr", has_text="@ w").click()
    lab.page.keyboard.press("Control+s")
    wait_for(lambda: "Placement" in (lab.root / "placement.ipynb").read_text(), "the save")
    prompt = lab.cell(SMALL).locator(".jp-InputPrompt")
    count = int(prompt.inner_text().strip("[]:"))
    lab.page.keyboard.press("Shift+Enter")
    expect(prompt).to_have_text(f"[{count + 1}]:")
    expect(lab.cell(NEXT)).to_have_class(re.compile("jp-mod-active"))


def test_the_filter_and_the_sort_cover_every_op(keras_step):
    view, facts = keras_step
    table, total = view.locator(".tfnb-ops"), len(facts["names"])
    rows, box = table.locator("tr[data-id]"), table.locator("input")
    table.locator("summary").click()
    expect(table.locator(".tfnb-scope").first).to_be_visible()
    expect(rows).to_have_count(0)

    matches = [name for name in facts["names"] if "dense_1" in name]
    assert total > 200 and len(matches) > 5
    box.fill("dense_1")
    expect(table.get_by_role("status")).to_have_text(f"{len(matches)} of {total} ops")
    assert sorted(rows.locator("td:nth-child(2)").all_inner_texts()) == sorted(matches)
    tallies = table.locator(".tfnb-scope .tfnb-note").all_inner_texts()
    assert sum(int(re.match(r"(\d+) of", tally)[1]) for tally in tallies) == len(matches)
    box.fill("no such op")
    expect(table.get_by_role("status")).to_contain_text("No match")

    table.get_by_role("button", name="Show all").click()
    table.get_by_role("columnheader", name="Runs").click()
    table.get_by_role("button", name=f"and {total - 200} more").click()
    runs = [int(text.split()[0]) for text in rows.locator("td:last-child").all_inner_texts()]
    assert runs == sorted(facts["runs"], reverse=True) and runs[0] > runs[-1]


def test_whatever_is_cut_short_opens_and_names_keep_clear_of_their_sizes(keras_step, lab):
    view, facts = keras_step
    expect(view.locator("svg")).to_contain_text("WWWW")
    assert not view.locator("svg").evaluate(OVERLAPS)

    transfers = view.locator(".tfnb-transfers")
    view.locator("tspan[data-opens]", has_text="more").first.click()
    expect(transfers.get_by_role("status")).to_have_text(re.compile(rf"^\d+ of {facts['transfers']} transfers"))
    transfers.get_by_role("button", name="Show all").click()
    expect(transfers.locator("tr[data-id]")).to_have_count(facts["transfers"])
    expect(transfers.locator("tr[data-id]").first).to_contain_text(re.compile("WWWW.*840 kB"))
    view.get_by_role("button", name="more variables").click()
    expect(view.locator(".tfnb-variables tr[data-id]")).to_have_count(facts["variables"])
    view.get_by_role("button", name="more kinds of op").first.click()
    expect(view.locator(".tfnb-ops tr[data-id]").first).to_be_visible()

    lab.run(VARIABLES)
    places = (".tfnb-finding", ".tfnb-bytes", ".tfnb-inventory", ".tfnb-note:has-text('Made')")
    for place in (lab.page.locator(f".jp-Notebook:visible {selector}") for selector in places):
        expect(place.locator(".tfnb-more button").first).to_be_visible()
        before = len("".join(place.all_inner_texts()))
        while place.locator(".tfnb-more button").count():
            place.locator(".tfnb-more button").first.click()
        assert len("".join(place.all_inner_texts())) > before and not place.locator("[hidden]").count()

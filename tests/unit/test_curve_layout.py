"""The text of a picture of curves stays inside it, and clear of other text, whatever was logged."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from matplotlib.backends.backend_agg import FigureCanvasAgg

from tfnb._cluster.metrics import Curve, MetricStore
from tfnb._views.axes import axis_for
from tfnb._views.curves import Picture, figure_of, figure_of_values

STEPS = np.arange(0, 100_001, 100.0)
LONG = "validation_sparse_categorical_accuracy"
WAVE = np.sin(STEPS / 9000)


def check(by_name):
    figure = figure_of(by_name)
    figure.set_dpi(192)
    FigureCanvasAgg(figure).draw()
    texts = [*figure.texts, *figure.legends[0].get_texts()]
    for axes in figure.axes:
        texts += [*axes.get_xticklabels(), *axes.get_yticklabels(), axes.xaxis.label]
    boxes = [(text.get_text(), text.get_window_extent().padded(-1)) for text in texts]
    for words, box in boxes:
        assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max), words
        assert not any(box.overlaps(axes.bbox) for axes in figure.axes), words
    for (words, box), (others, other) in itertools.combinations(boxes, 2):
        assert not box.overlaps(other), (words, others)
    return figure


def test_single_values_are_written_out_and_not_plotted():
    store = MetricStore()
    for name, value in [("loss", 0.25), (f"${LONG * 5}$", np.nan)]:
        store.add("worker:0", name, np.array([1200, value]), source=None)
    figure = figure_of_values(store.read())
    figure.set_dpi(192)
    FigureCanvasAgg(figure).draw()
    assert figure.texts[0].get_text() == "loss: 0.25 at step 1,200, on worker:0" and not figure.axes
    assert all(figure.bbox.contains(*text.get_window_extent().max) for text in figure.texts)

    written = Picture(store)
    store.add("worker:0", "loss", np.array([1201, 0.2]), source=None)
    assert Picture(store)._height > 4 * written._height and Picture(store).description == written.description


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("plots", [1, 2, 4])
@pytest.mark.parametrize(
    "values",
    [1e-5 * (2 + WAVE), 1e7 + WAVE, -1e7 * WAVE, 1.7e308 * WAVE, 1e-320 * WAVE, 0 * WAVE, WAVE + np.inf],
    ids=["small", "offset", "large", "largest", "smallest", "zero", "infinite"],
)
def test_real_sizes(values, plots):
    figure = check({f"{LONG}_{n}": {f"worker:{i}": Curve(STEPS, values) for i in range(2)} for n in range(plots)})
    assert LONG in "".join(text.get_text() for text in figure.texts)


def test_many_tasks_and_an_endless_name():
    curves = {f"worker:{index}": Curve(STEPS[:3], np.array([1, np.nan if index % 2 else 2, 3])) for index in range(64)}
    assert len(check({"W" * 300: curves, "$\\x{": curves}).legends[0].get_texts()) == 64


@settings(max_examples=25)
@given(st.lists(st.tuples(st.floats(allow_nan=False, allow_infinity=False), st.floats()), min_size=1, max_size=5))
def test_any_numbers(points):
    check({name: {"notebook": Curve(*np.array(points).T)} for name in "abc"})


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=4), st.booleans())
def test_an_axis_holds_its_values_and_each_label_is_its_ticks_value(values, counts):
    axis = axis_for(np.array(values), 6, counts)
    assert axis.ticks and all(axis.low <= value <= axis.high for value in axis.scaled(np.array(values)))
    for tick, label in axis.ticks.items():
        number = label.translate(str.maketrans({",": "", "\N{MINUS SIGN}": "-", "k": "e3", "M": "e6", "G": "e9"}))
        figure, _, power = number.partition("e")
        assert float(figure) == pytest.approx(tick, rel=1e-12) and (not tick or int(power or 0) == axis.power)

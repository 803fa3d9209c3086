"""task.log, and the bound on what it keeps."""

import pytest

from tfnb._cluster import metrics


def logged(nb, name):
    return nb.value(
        f"{{t: (c.steps.tolist(), c.values.tolist()) for t, c in tfnb.current().metrics()[{name!r}].items()}}"
    )


def test_numbers_come_back_exactly_and_the_cell_keeps_a_picture(nb):
    cell = nb.run("""
        %%tftask
        for step in range(3):
            task.log(step=tf.constant(10 * step), exact=tf.constant(step + task.index / 2), **{"$<b>": 1})
    """)
    assert logged(nb, "exact") == {"worker:0": ([0, 10, 20], [0, 1, 2]), "worker:1": ([0, 10, 20], [0.5, 1.5, 2.5])}
    assert len(cell.data("image/png")) == 1 and "Curves of exact, $<b> on worker:0-1" in cell.text


def test_a_later_cell_continues_a_curve_or_begins_it_afresh(nb):
    nb.run("%%tftask worker:0\ntask.log(again=1); task.log(again=2)")
    nb.run("%%tftask worker:0\ntask.log(step=2, again=3)")
    assert logged(nb, "again") == {"worker:0": ([0, 1, 2], [1, 2, 3])}
    nb.run("%%tftask worker:0\ntask.log(again=float('nan'))")
    assert nb.value("np.isnan(tfnb.current().metrics()['again']['worker:0'].values).tolist()") == [True]


def test_a_diverging_loss_does_not_fail_its_cell(nb):
    cell = nb.run("%%tftask worker:0\nfor i in range(1030): task.log(whole=(-2) ** i, edge=1e308 * (-1) ** i)")
    assert nb.value("str(tfnb.current().metrics()['whole']['worker:0'].values[-2:])") == "[ inf -inf]"
    assert cell.data("image/png") and not cell.stderr


def test_background_cell_draws_while_it_runs(nb):
    cell = nb.run("%%tftask --background\nimport time\nfor i in range(5): task.log(live=i)\ntime.sleep(600)")
    nb.wait(lambda: any("Curves of live on worker:0-1" in html for html in cell.pictures), "the curves")
    nb.until("len(tfnb.current().metrics()['live']['worker:1'].steps) == 5")
    nb.run("%tfcluster interrupt")
    nb.wait(lambda: cell.data("image/png") and "Curves of live" in cell.text, "the saved picture")


def test_a_million_points_stay_bounded_and_keep_their_spike(nb):
    cell = nb.run("%%tftask worker:0\nfor i in range(1_000_000): task.log(step=i, many=99 if i == 123_457 else i % 7)")
    nb.run("steps, values = tfnb.current().metrics()['many']['worker:0']")
    assert metrics.MOST_POINTS / 4 < nb.value("len(steps)") <= metrics.MOST_POINTS
    assert nb.value("[int(steps[values.argmax()]), int(steps[-1])]") == [123_457, 999_999]
    assert max(map(len, [*cell.pictures, *cell.data("image/png")])) < 300_000


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("task.log(step=1)", "nothing to log"),
        ("task.log(loss=tf.ones(3))", "`loss` is a EagerTensor of shape (3,)"),
        ("task.log(loss='0.5')", "`loss` is a str"),
        ("task.log(step=float('inf'), loss=1)", "The step is inf"),
        ("tf.function(lambda x: task.log(loss=x))(tf.ones(()))", "outside the tf.function"),
        ("for i in range(100): task.log(**{f'loss{i}': 1}) if i else None", "at most 64 different names"),
    ],
)
def test_bad_values(nb, code, message):
    assert message in nb.fail(f"%%tftask worker:0\n{code}", "TaskError").text

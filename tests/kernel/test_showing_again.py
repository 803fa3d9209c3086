"""``%tfcluster last``, what ``%tfwait`` repeats, and the widgets of a page that is loaded."""

from ..support.kernel import TIMEOUT, WIDGET

BACKGROUND = "%%tftask worker:{} --background\nprint('once' * 2); task.log(loss=1)"


def html(cell):
    return "".join(cell.data("text/html"))


def test_a_wait_repeats_no_panes_or_curves_that_stand_right_above_it(nb):
    cells = [nb.run(BACKGROUND.format(index)) for index in (0, 1)]
    wait = nb.run("%tfwait")
    assert "onceonce" not in html(wait) and not wait.data("image/png") and wait.text.count("onceonce") == 2
    nb.wait(lambda: all("onceonce" in html(cell) and cell.data("image/png") for cell in cells), "the cells to settle")


def test_a_wait_further_down_shows_them(nb):
    nb.run(BACKGROUND.format(0))
    nb.run("1 + 1")
    wait = nb.run("%tfwait")
    assert "onceonce" in html(wait) and wait.data("image/png")


def test_last_shows_panes_rich_output_curves_and_the_error_even_after_the_cluster_has_stopped(nb):
    nb.fail(
        "%%tftask worker:1\nprint('said' * 2); display({'text/html': '<i>rich</i>'}, raw=True); task.log(a=1); 1 / 0"
    )
    nb.run("%tfcluster stop")
    for _ in range(2):
        cell = nb.run("%tfcluster last")
        assert all(words in html(cell) for words in ("saidsaid", "<i>rich</i>", "ZeroDivisionError"))
        assert len(cell.data("image/png")) == 1


def test_last_shows_a_scripts_run(nb):
    (nb.cwd / "speak.py").write_text("print('spoke' * 2)")
    nb.run("%tfrun 1 speak.py")
    assert "spokespoke" in html(nb.run("%tfcluster last"))


def test_last_before_any_run(new_kernel):
    assert "No cell has shown" in new_kernel().fail("%load_ext tfnb\n%tfcluster last", "Error").text


def test_a_page_gets_every_widget_that_a_busy_kernel_has_listed_even_one_that_has_closed_since(nb):
    cell = nb.begin(
        "%%tftask worker:0\nimport os, time\nprint('up' * 2)\nwhile not os.path.exists('go'): time.sleep(0.01)"
    )
    nb.wait(lambda: any("upup" in html for html in cell.widget_html), "the pane")
    model = nb.wait(lambda: cell.data(WIDGET), "the widget")[0]["model_id"]
    assert model in nb.client.comm_info("jupyter.widget", reply=True, timeout=TIMEOUT)["content"]["comms"]
    (nb.cwd / "go").touch()
    nb.finish(cell)
    del nb.widgets[model]
    nb.client.shell_channel.send(
        nb.client.session.msg("comm_msg", {"comm_id": model, "data": {"method": "request_state"}})
    )
    assert "upup" in nb.wait(lambda: nb.widgets.get(model), "the state")

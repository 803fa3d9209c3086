"""Tab, and the magics' help."""

import pytest


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("%tfcluster sta", ["%tfcluster start", "%tfcluster status", "%tfcluster stack"]),
        ("x = 1\n%tfcluster kil", ["x = 1\n%tfcluster kill"]),
        ("%tfcluster start 2 1 --rep", ["%tfcluster start 2 1 --replace"]),
        ("%tfcluster pause ps --", ["%tfcluster pause ps --for"]),
        ("%tfcluster kill worker:", ["%tfcluster kill worker:0", "%tfcluster kill worker:1"]),
        ("%tfcluster kill ps /job:p", ["%tfcluster kill ps /job:ps/task:0"]),
        ("%%tftask --back", ["%%tftask --background"]),
        ("%%tftask --timeout 3 p", ["%%tftask --timeout 3 ps", "%%tftask --timeout 3 ps:0"]),
        ("%%tfdevice ps:", ["%%tfdevice ps:0"]),
        ("%%tfdevice /job:ps/task:0/", ["%%tfdevice /job:ps/task:0/device:CPU:0"]),
        ("%tfpush x --to ps worker:1", ["%tfpush x --to ps worker:1"]),
        ("%tfdebug ps:", ["%tfdebug ps:0"]),
    ],
)
def test_magics_line(nb, typed, expected):
    assert sorted(nb.complete(typed)) == sorted(expected)


def test_every_subcommand_is_offered(nb):
    commands = nb.fail("%tfcluster nothing").text.rpartition("Its commands are: ")[2].split(", ")
    assert sorted(nb.complete("%tfcluster ")) == sorted(f"%tfcluster {command}" for command in commands)


def test_task_cell_completes_the_tasks_own_names(nb):
    nb.run("quince_in_notebook = 1")
    nb.run("%%tftask worker:1\nclass Quince: pips = 5\nquince_on_task = Quince()")
    head = "%%tftask worker:1 --timeout 5\n"
    assert nb.complete(f"{head}print(quince_") == [f"{head}print(quince_on_task"]
    assert nb.complete(f"{head}quince_on_task.p") == [f"{head}quince_on_task.pips"]
    assert nb.complete(f"{head}task.is_") == [f"{head}task.is_chief"]
    assert nb.complete("%tfpush quince_") == ["%tfpush quince_in_notebook"]
    nb.run("%%tftask\nquince_to_pull = 1")
    assert nb.complete("%tfpull quince_t") == ["%tfpull quince_to_pull"]


def test_task_that_cannot_answer_leaves_completion_to_the_notebook(nb):
    nb.run("medlar = 1\n%tfcluster pause worker:0 --for 600\n%tfcluster kill worker:1")
    assert nb.complete("%%tftask\nmedla") == ["%%tftask\nmedlar"]
    nb.run("%tfcluster stop")
    assert nb.complete("%%tftask\nmedla") == ["%%tftask\nmedlar"]


def test_every_magic_has_help_with_an_example(nb):
    manuals = nb.value(
        "{name: magic.__doc__ for kind in get_ipython().magics_manager.magics.values()"
        " for name, magic in kind.items() if name.startswith('tf')}"
    )
    assert len(manuals) >= 7
    for name, manual in manuals.items():
        assert f"%{name}" in manual.partition("::")[2], name


@pytest.mark.parametrize("line", ["%tfcluster logs no", "%tfnet cut no", "%tfnet cut ps --from worker:0 no"])
def test_tab_offers_the_notebook_where_it_can_be_named(nb, line):
    assert nb.complete(line) == [f"{line}tebook"] and "%tfcluster kill notebook" not in nb.complete(
        "%tfcluster kill no"
    )

"""A command's parser, help, usage and completion all follow from its one declaration."""

import re
from pathlib import Path

import pytest

import tfnb
from tfnb._ipython.completion import _on_line
from tfnb._magics import cluster, device, measure, placement, scripts, tasks
from tfnb._magics.base import Magic

MODULES = (cluster, device, measure, placement, scripts, tasks)
MAGICS = [value.command for module in MODULES for value in vars(module).values() if isinstance(value, Magic)]
COMMANDS = [(magic, command) for magic in MAGICS for command in magic.subcommands or [magic]]
MANUAL = "".join(page.read_text() for page in (Path(__file__).parents[2] / "docs").glob("*.md"))


@pytest.mark.parametrize(("magic", "command"), COMMANDS, ids=[command.name for _, command in COMMANDS])
def test_each_option_is_in_the_help_the_usage_the_completions_and_the_manual(magic, command):
    with pytest.raises(tfnb.Error, match="no option --nothing") as caught:
        command.parse(["--nothing"])
    offered = _on_line(None, magic, [command.word] if magic.subcommands else [], "-")
    assert list(offered) == [option.flag for option in command.options]
    assert command.name in magic.help()
    for option in command.options:
        assert re.search(rf"{re.escape(option.spelling)} +{re.escape(option.help)}", magic.help())
        assert f"[{option.spelling}]" in caught.value.fix
        assert option.flag in MANUAL


def test_the_terminal_has_every_option_of_tfrun(terminal):
    _, output, _ = terminal.run("run --help")
    assert "--gpus N" in output and "%tfrun" not in output
    assert all(option.spelling in output for option in scripts.tfrun.command.options)


def test_the_manual_gives_each_magics_python_twin():
    page = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
    rows = page.partition("## From magic to Python")[2].partition("\n## ")[0]
    assert not [command.name for _, command in COMMANDS if command.word not in rows]

"""How panes render what a task writes."""

import html
import re

import pytest
from hypothesis import given, strategies as st

from tfnb._views.terminal import Terminal

pieces = ["a", "<b>", "é", '"', "\n", "\r", "\b", "\t", "\x1b[31m", "\x1b[38;5;200m", "\x1b[0m", "\x1b[K", "\x1b[2C"]


def rendered(*chunks, height=100):
    terminal = Terminal(height)
    for chunk in chunks:
        terminal.feed(chunk)
    return terminal


@pytest.mark.parametrize(
    ("written", "seen"),
    [
        ("one\r\ntwo\n", ["one", "two"]),
        ("loading\rdone", ["doneing"]),
        ("loading\r\x1b[Kdone", ["done"]),
        ("1/2\b\b\b2/2", ["2/2"]),
        ("outer 0\ninner\x1b[A\router 1\n", ["outer 1", "inner"]),
        ("a\tb", ["a       b"]),
        ("\x1b]0;title\x07\x1b[?25lhidden cursor\x00", ["hidden cursor"]),
        ("x" * 2005, ["x" * 2000 + "… (5 more characters)"]),
    ],
    ids=range(8),
)
def test_text(written, seen):
    assert [line.text() for line in rendered(written).lines] == seen


def test_styles():
    (line,) = rendered("\x1b[1;38;2;1;2;3mA\x1b[22;48;5;196mB\x1b[mC").lines
    assert line.html() == (
        '<span style="color:#010203;font-weight:bold">A</span>'
        '<span style="color:#010203;background-color:#ff000055">B</span>C'
    )


@given(st.lists(st.sampled_from(pieces), max_size=30).map("".join), st.integers(0, 100))
def test_the_picture_does_not_depend_on_how_text_is_chunked(text, cut):
    assert rendered(text[:cut], text[cut:]).lines == rendered(text).lines


@given(st.lists(st.sampled_from([*pieces, "\x1b[", "38;", "9" * 70, "m", "A"]) | st.text(max_size=3)).map("".join))
def test_html_holds_exactly_the_text(text):
    for line in rendered(text).lines:
        without_styles = re.sub(r'<span style="[\w#:;.-]+">|</span>', "", line.html())
        assert "<" not in without_styles
        assert html.unescape(without_styles).startswith(line.characters)


@given(st.lists(st.integers(0, 40), max_size=6))
def test_every_line_is_shown_or_counted(chunk_sizes):
    terminal = rendered(*("line\n" * size for size in chunk_sizes), height=10)
    assert len(terminal.lines) <= 10
    assert terminal.scrolled + len(terminal.lines) == sum(chunk_sizes)

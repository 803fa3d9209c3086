"""Shapes, task selections, device strings and magic lines."""

import contextlib
import shlex

import pytest
from hypothesis import given, strategies as st

import tfnb
from tfnb import Error
from tfnb._magics import line
from tfnb._spec import names
from tfnb._spec.names import Device
from tfnb._spec.shape import Shape

CLUSTER = Shape.parse("chief=1 worker=12 ps=2").names
job_names = st.from_regex(r"[A-Za-z][A-Za-z0-9_]{0,6}", fullmatch=True).filter(lambda job: job not in ("all", "job"))
fragments = ["worker", "ps", "all", "/job:", "/task:", "cpu", "device:", "0", "7", "٣", "9" * 5000, *":,-=/* \t'\"{}#"]
near_misses = st.lists(st.sampled_from(fragments), max_size=8).map("".join) | st.text(max_size=20)


@pytest.mark.parametrize(
    ("text", "jobs"),
    [
        ("2", {"worker": 2}),
        (" 2  1 ", {"worker": 2, "ps": 1}),
        ("2, 0", {"worker": 2}),
        ("0 1", {"ps": 1}),
        ("master = 1 local=2", {"master": 1, "local": 2}),
    ],
)
def test_shapes(text, jobs):
    assert Shape.parse(text).jobs == jobs


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 2 3", "more than two"),
        ("2 ps=1", "no job name"),
        ("ps=1 ps=2", "twice"),
        ("my-job=1", "does not accept"),
        ("localhost=1", "reserved"),
        ("1.5", "not a number"),
        ("100 29", "limit is 128"),
    ],
)
def test_bad_shapes(text, cause):
    with pytest.raises(Error, match=cause):
        Shape.parse(text)


@pytest.mark.parametrize(
    ("text", "chief"),
    [("2 1", "worker:0"), ("worker=1 chief=1", "chief:0"), ("ps=1 local=2", "local:0"), ("0 1", None)],
)
def test_chief(text, chief):
    assert Shape.parse(text).chief == chief


@given(st.dictionaries(job_names, st.integers(1, 20), min_size=1, max_size=5))
def test_a_shape_reads_back_from_its_text(jobs):
    assert Shape.parse(str(Shape.of(jobs))).jobs == jobs


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ps", "ps:0 ps:1"),
        ("worker:2,0", "worker:0 worker:2"),
        ("worker:0, 2", "worker:0 worker:2"),
        ("worker:9-11", "worker:9 worker:10 worker:11"),
        ("ps:1 chief ps:1", "chief:0 ps:1"),
        ("worker:1,ps:0", "worker:1 ps:0"),
        ("/job:ps/replica:0/task:1/device:CPU:0", "ps:1"),
        ("/job:ps", "ps:0 ps:1"),
    ],
)
def test_selections(text, expected):
    assert names.select(text, CLUSTER) == expected.split()


@pytest.mark.parametrize(
    "text", ["", "worker:", "worker:3-1", "worker:0-12", "worker:x", "/job:ps/task:x", "/job:ps/replica:1"]
)
def test_bad_selections(text):
    with pytest.raises(Error):
        names.select(text, CLUSTER)


@given(st.sets(st.sampled_from(CLUSTER), min_size=1))
def test_an_abbreviation_selects_the_same_tasks(chosen):
    assert set(names.select(names.abbreviate(chosen), CLUSTER)) == chosen


@given(
    st.none() | job_names,
    st.none() | st.integers(0, 99),
    st.sampled_from(["CPU", "GPU"]),
    st.none() | st.integers(0, 9),
)
def test_a_device_reads_back_from_its_text(job, task, kind, index):
    device = Device(job, task, kind, index)
    assert Device.parse(str(device)) == device


def test_a_job_may_be_named_like_a_device():
    assert Device.parse("gpu:1") == Device(kind="GPU", index=1)
    assert Device.parse("gpu:1", frozenset({"gpu"})) == Device(job="gpu", task=1)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a  b # c {missing}", ["a", "b"]),
        ("--env K=a#b '#' \"\"", ["--env", "K=a#b", "#", ""]),
        ("{shape} x={shape} '{shape}'", ["2", "1", "x=2 1", "2 1"]),
        ("worker:{n + 1} {tasks}", ["worker:2", "ps", "chief"]),
        ("""J='{"a": 1}' {{n}}""", ['J={"a": 1}', "{n}"]),
        ("K={tricky}", ["K=' # {n}"]),
    ],
)
def test_lines(text, words):
    assert line.split(text, {"shape": "2 1", "n": 1, "tasks": ["ps", "chief"], "tricky": "' # {n}"}) == words


@given(st.lists(st.text(st.characters(exclude_characters="{}"), max_size=8), max_size=4))
def test_quoted_words_come_back_whole(words):
    assert line.split(shlex.join(words), {}) == words


@pytest.mark.parametrize(
    "parse",
    [Shape.parse, Device.parse, lambda text: names.select(text, CLUSTER), lambda text: line.split(text, {})],
    ids=["shape", "device", "selection", "line"],
)
@given(text=near_misses)
def test_any_text_is_read_or_raises_tfnb_error(parse, text):
    with contextlib.suppress(Error):
        assert parse(text) is not None


def test_an_error_in_tasks_or_in_a_device_shows_the_syntax_of_that():
    with pytest.raises(Error, match="Name tasks as in"):
        names.select("worker:x", CLUSTER)
    with pytest.raises(Error, match="Name a device as in"):
        Device.parse("/what")


def test_a_value_with_a_name_stands_on_a_line_as_its_text_unless_it_is_a_task():
    variable = tfnb.Variable("w", "ps:0", (), "float32", 4)
    assert line.split("'{variable}'", {"variable": variable}) == [str(variable)]

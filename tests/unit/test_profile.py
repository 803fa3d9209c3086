"""How a profile shares a task's time among the kinds of work."""

import pytest
from hypothesis import given, strategies as st

from tfnb._profile.spans import KINDS, Span, TaskTracks


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(1, 10), st.sampled_from(KINDS))))
def test_each_instant_counts_once_for_its_most_productive_kind(pieces):
    spans = [Span("ps:0", kind, "Op", "op", start, start + length) for start, length, kind in sorted(pieces)]
    time = TaskTracks(spans).time_within(5, 35)
    running = [{span.kind for span in spans if span.start <= instant < span.end} for instant in range(5, 35)]
    expected = [next((kind for kind in KINDS if kind in kinds), "other") for kinds in running]
    for kind in (*KINDS, "other"):
        assert getattr(time, kind) == pytest.approx(expected.count(kind))

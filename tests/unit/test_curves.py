"""How a long curve is thinned."""

import numpy as np
import pytest
from hypothesis import given, strategies as st

from tfnb._cluster import metrics


@given(st.lists(st.integers(1, 400), min_size=1, max_size=40), st.integers(0, 2**32 - 1))
def test_thinning_keeps_real_points_in_order_with_the_extremes_and_the_last(batches, seed):
    values = np.random.default_rng(seed).normal(size=sum(batches))
    points = np.stack([np.arange(len(values)), values], 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(metrics, "MOST_POINTS", 500)
        store = metrics.MetricStore()
        for batch in np.split(points, np.cumsum(batches)[:-1]):
            store.add("worker:0", "x", batch.tobytes(), source=1)
    steps, kept = store.read()["x"]["worker:0"]
    assert len(steps) <= 500 and (len(values) > 500 or len(steps) == len(values))
    assert (np.diff(steps) > 0).all() and (values[steps.astype(int)] == kept).all()
    assert (kept.min(), kept.max(), kept[-1]) == (values.min(), values.max(), values[-1])

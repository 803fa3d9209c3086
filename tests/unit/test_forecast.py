"""The forecast's model, its arguments and its view, on steps whose costs are given."""

import re

import pytest
from hypothesis import given, settings, strategies as st

import tfnb
from tfnb._profile.step import Collective, Step, Weight
from tfnb._spec.counts import parse_counts
from tfnb._spec.network import LinkSettings
from tfnb._views.forecast import _Chart, forecast_view

MB = 1e6


def profile_of(**fields):
    profile = tfnb.Profile()
    profile._step = Step(
        **{"workers": 2, "link": LinkSettings(), "steps": 50, "seconds": 0.1, "compute": 0.05} | fields
    )
    return profile


def on_servers(*sizes, **fields):
    weights = tuple(Weight(turn, 0, size, size, 2, size, False) for turn, size in enumerate(sizes))
    return profile_of(**{"servers": 1, "weights": weights} | fields)


def all_reduced(*sizes, **fields):
    return profile_of(servers=0, collectives=tuple(Collective(False, size) for size in sizes), **fields)


def rate(profile, **arguments):
    return tfnb.forecast(profile, **arguments).steps_per_second


@pytest.mark.parametrize("link", [LinkSettings(), LinkSettings(1e9, 0.001)])
def test_the_profiles_own_cluster_gets_the_profiles_own_rate(link):
    assert rate(on_servers(MB, link=link, server_compute=0.01, coordinator_compute=0.002)) == pytest.approx(20)
    assert rate(all_reduced(MB, link=link)) == pytest.approx(10)


def test_one_worker_adds_up_its_time_the_bytes_and_the_hops():
    expected = 0.1 + 2 * MB * 8 / 1e8 + 8 * 0.01
    assert 1 / rate(on_servers(MB), workers=1, bandwidth="100Mbit", latency="10ms") == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(
    ("profile", "arguments", "limit", "bottleneck"),
    [
        (on_servers(10 * MB), {"bandwidth": "1Gbit"}, 12.5, "ps link"),
        (on_servers(*[MB] * 4), {"bandwidth": "1Gbit", "ps": 4}, 125, "ps link"),
        (on_servers(4 * MB, 1, 4 * MB, 1), {"bandwidth": "1Gbit", "ps": 2}, 125 / 8, "ps link"),
        (on_servers(MB, server_compute=0.02), {}, 50, "ps compute"),
        (on_servers(MB, coordinator_compute=0.004), {}, 250, "coordinator"),
        (on_servers(1, batch_bytes=MB), {"bandwidth": "1Gbit"}, 125, "coordinator"),
    ],
)
def test_many_workers_reach_the_limit_of_what_they_share(profile, arguments, limit, bottleneck):
    forecast = tfnb.forecast(profile, workers=1000, **arguments)
    assert (forecast.steps_per_second, forecast.bottleneck) == (pytest.approx(limit, rel=0.02), bottleneck)
    assert forecast.worthwhile_workers[forecast.chosen.ps] < 100


def test_all_reduce_sends_twice_the_gradients_and_pays_a_hop_for_each_worker():
    profile = all_reduced(10 * MB)
    wide = tfnb.forecast(profile, workers=100, bandwidth="100Mbit")
    assert 1 / wide.steps_per_second == pytest.approx(0.1 + 1.6 * 0.99 + 0.04, rel=0.01)
    assert wide.bottleneck == "worker link"
    assert wide.chosen.batches_per_second == pytest.approx(100 * wide.steps_per_second)
    far = tfnb.forecast(profile, workers=100, latency="10ms")
    assert (1 / far.steps_per_second, far.bottleneck) == (pytest.approx(0.1 + 201 * 0.0102, rel=0.01), "latency")
    assert tfnb.forecast(profile, workers=1, bandwidth="1Mbit").bottleneck == "worker compute"


def test_a_tables_rows_make_all_reduce_slower_with_every_worker():
    table = profile_of(servers=1, weights=(Weight(0, 0, MB, MB + 4000, 3, MB, True),))
    sizes = [1 / rate(table, workers=count, ps=0, bandwidth="80Mbit") - 0.1 for count in (11, 21)]
    assert sizes == pytest.approx([1, 2], rel=0.03)


def test_all_reduce_from_a_fit_on_servers_has_a_second_collective_for_the_metrics():
    def seconds_of_delay(profile):
        return 1 / rate(profile, workers=4, ps=0, latency="10ms") - 1 / rate(profile, workers=4, ps=0)

    assert seconds_of_delay(on_servers(MB)) == pytest.approx(9 * 0.01)
    assert seconds_of_delay(on_servers(MB, batch_bytes=1000)) == pytest.approx(2 * 9 * 0.01)


def test_whole_variables_in_turn_are_named_with_what_splitting_gives():
    forecast = tfnb.forecast(on_servers(4 * MB, 1, 4 * MB, 1), workers=64, ps=2, bandwidth="1Gbit")
    (note,) = [note for note in forecast.notes if "partitioner" in note]
    split = rate(on_servers(4 * MB, 4 * MB), workers=64, ps=2, bandwidth="1Gbit")
    assert f"a second: {split:.3g} with 2 ps." in note


@pytest.mark.parametrize(("bandwidth", "is_faster_alone"), [("1Mbit", True), ("10Gbit", False)])
def test_a_forecast_says_when_one_worker_alone_beats_every_cluster(bandwidth, is_faster_alone):
    forecast = tfnb.forecast(all_reduced(MB), workers="1-8", bandwidth=bandwidth)
    said = [note for note in forecast.notes if "One worker alone, with no network, is faster still: 10.1 b" in note]
    assert bool(said) == is_faster_alone
    # The plot's scale is that of the clusters.
    top = max(estimate.batches_per_second for estimate in forecast.estimates if estimate.workers > 1)
    assert top < _Chart(forecast)._levels[-1] < 1.5 * top


@settings(max_examples=25)
@given(
    st.lists(st.floats(4, 1e8), min_size=1, max_size=5),
    st.integers(1, 4),
    st.sampled_from(["10Mbit", "1Gbit", None]),
    st.sampled_from(["0ms", "5ms"]),
)
def test_more_workers_never_train_slower_on_servers_nor_better_than_perfectly(sizes, servers, bandwidth, latency):
    forecast = tfnb.forecast(on_servers(*sizes), workers="1-12", ps=servers, bandwidth=bandwidth, latency=latency)
    rates = [estimate.steps_per_second for estimate in forecast.estimates if estimate.ps == servers]
    assert rates == sorted(rates) and all(rate <= 1.0001 * count * rates[0] for count, rate in enumerate(rates, 1))


@pytest.mark.parametrize("workers", [1, 3, "1-64", "8,1000", range(1, 1001), None])
def test_the_view_has_both_strategies_and_says_that_it_is_an_estimate(workers):
    bundle = forecast_view(tfnb.forecast(on_servers(MB, 1000), workers=workers, bandwidth="1Gbit"))[1].data
    for form in bundle.values():
        assert all(words in form for words in ("an estimate", "all-reduce", "4 ps", "stop paying", "It assumes"))
    assert len(bundle["text/html"]) < 40_000 and not re.search(r"\b(nan|inf)\b", bundle["text/plain"])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"workers": 0}, "from 1 to 10,000"),
        ({"workers": 2.5}, "whole numbers"),
        ({"workers": True}, "whole numbers"),
        ({"workers": []}, "no number"),
        ({"workers": range(1, 10**12)}, "10,000"),
        ({"workers": "8-2"}, "is empty"),
        ({"workers": "many"}, "1-64"),
        ({"ps": -1}, "from 0"),
        ({"ps": "1-64"}, "too many to compare"),
        ({"bandwidth": "fast"}, "not a rate"),
        ({"latency": "-1ms"}, "not a delay"),
    ],
)
def test_bad_arguments(arguments, words):
    with pytest.raises(tfnb.Error, match=words):
        tfnb.forecast(on_servers(MB), **arguments)


def test_only_a_finished_profile_is_taken():
    with pytest.raises(tfnb.Error, match="this is a str"):
        tfnb.forecast("profile")
    with pytest.raises(tfnb.Error, match="still recording"):
        tfnb.forecast(tfnb.Profile())


@given(st.text("0123456789,- x", max_size=8))
def test_counts_are_parsed_or_refused(text):
    try:
        counts = parse_counts(text)
    except tfnb.Error:
        return
    assert counts and set(map(int, re.findall("[0-9]+", text))) <= set(counts)

"""How the benchmarks judge a figure against its goal."""

from benchmarks.common import compared


def test_goals_are_judged_on_the_ratio_of_the_medians():
    row = compared("Start", [1, 3, 100], "import", [2, 2], "s", at_most=1.4)
    assert row == ("Start", "3.00 s (1.00-100)", "import: 2.00 s (2.00-2.00)", "1.50", "≤ 1.4: missed")
    assert compared("Rate", [3], "plain", [2], "MB/s", at_least=1.4)[-1] == "≥ 1.4: met"

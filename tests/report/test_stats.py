import itertools
import math
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
import simulated_scores
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up_results import COLLAPSED_CELL, PUBLISHED
from pytest import approx

from campaign.report import holm, iqm, mann_whitney, stats, summarise, win_probability
from campaign.report.comparing import first_places, three_seeds
from campaign.report.ranking import ranks
from campaign.report.sections.factorial import CONTRASTS, effects

samples = st.lists(st.integers(-1000, 1000).map(lambda value: value / 8), min_size=2, max_size=14)
coarse = st.lists(st.integers(0, 6), min_size=2, max_size=6)


@pytest.mark.parametrize("seeds", simulated_scores.SEEDS)
@pytest.mark.parametrize("kind", simulated_scores.KINDS)
def test_coverage_and_false_verdicts_are_as_the_manual_states(kind, seeds):
    found = simulated_scores.rates(kind, seeds)
    manual = (Path(__file__).parents[2] / "docs/report.md").read_text(encoding="utf-8")
    assert simulated_scores.row(kind, seeds, found) in manual
    assert max(found["pair"], found["group"]) <= 0.05
    assert kind != "normal" or min(found["mean"], found["iqm"] or 1) >= 0.93
    assert seeds < 10 or found["found"] >= 0.99


@pytest.mark.parametrize(("sizes", "sd"), [((2, 2), 5), ((2, 10), 5), ((3, 30), 3), ((3, 3), 0)])
def test_unequal_seeds_and_spreads_keep_the_level_and_the_win_interval_covers(sizes, sd):
    rng = np.random.default_rng(sizes)
    a, b = rng.normal(0, sd, (4000, sizes[0])), rng.normal(0, 1, (4000, sizes[1]))
    equal = stats.gaps(list(zip(stats.summarise_all(a), stats.summarise_all(b), strict=True)))
    assert (equal.p_value < 0.05).mean() <= 0.055  # with one side fixed, it is exactly 5%
    truth = scipy.stats.norm.cdf(4 / math.hypot(sd, 1))
    wins = [win_probability(first, second + 4) for first, second in zip(a[:400], b[:400], strict=True)]
    assert np.mean([win.low <= truth <= win.high for win in wins]) >= 0.93


def test_the_collapsed_cell_has_its_check_values():
    found = summarise(COLLAPSED_CELL)
    assert (found.n, found.mean, found.sd, found.iqm) == approx((10, 2.4101, 0.9114, 2.127), abs=5e-5)
    assert found.cv == approx(0.9114 / 2.4101, abs=1e-4)
    assert found.mean - summarise(COLLAPSED_CELL[:-1]).mean == approx(0.2881)


def test_the_published_means_give_the_published_interactions():
    corners = np.array([[c, a, s, m] for m, s, a, c in PUBLISHED.values()])
    assert 100 * effects(corners)[1][:, 2] == approx([1.45, -4.54, -4.81, -3.35], abs=0.005)
    corners[0, 0] = 2.1219
    assert 100 * effects(corners)[1][0, 2] == approx(-5.14, abs=0.005)


def test_main_effects_by_hand():
    sizes, shares = effects(np.array([10.0, 12, 15, 23]))
    assert sizes.tolist() == [5, 8, 3]
    assert shares == approx(sizes / 15)
    assert np.isnan(effects(np.array([-1.0, 1, -1, 1]))[1]).all()


@settings(max_examples=25)
@given(samples)
def test_a_summary_agrees_with_scipy(values):
    found = summarise(values)
    assert (found.mean, found.sd) == approx((np.mean(values), scipy.stats.tstd(values)))
    assert found.iqm == approx(scipy.stats.trim_mean(values, 0.25)) == iqm(values)
    if found.sd:
        interval = scipy.stats.ttest_1samp(values, 0).confidence_interval()
        assert (found.low, found.high) == approx(tuple(interval), abs=1e-9)
    if not math.isnan(found.iqm_low):
        # Yuen's test of the sample against itself has √2 times the error, and twice the freedom.
        yuen = scipy.stats.ttest_ind(values, np.add(values, 1), equal_var=False, trim=0.25)
        reach = scipy.stats.t.ppf(0.975, yuen.df / 2) / abs(yuen.statistic) / math.sqrt(2)
        assert (found.iqm_low, found.iqm_high) == approx((found.iqm - reach, found.iqm + reach), abs=1e-9)


@given(st.lists(samples, min_size=1, max_size=4), st.randoms())
def test_a_summary_depends_neither_on_order_nor_on_other_cells_nor_on_nan(cells, random):
    for together, values in zip(stats.summarise_all(cells), cells, strict=True):
        mixed = random.sample([*values, math.nan, math.inf], len(values) + 2)
        assert together[:-1] == approx(summarise(mixed)[:-1], nan_ok=True)


def test_equal_values_are_one_result_with_no_interval():
    found = summarise([0.1] * 7)
    assert found[:5] == (7, 0.1, 0, 0, 0.1) and np.isnan(found[5:9]).all() and "one result" in found.reason
    assert win_probability([1] * 5, [2] * 5).separates is None


def test_a_fixed_score_is_tested_as_a_constant():
    values = [1.0, 1.2, 0.9, 1.1]
    tested = stats.gaps([(summarise(values), summarise([1.5] * 30))])
    assert tested.p_value == approx([scipy.stats.ttest_1samp(values, 1.5).pvalue])


@given(st.lists(samples, min_size=2, max_size=5))
def test_a_pairs_p_and_both_its_intervals_give_one_verdict(cells):
    found = stats.gaps(list(itertools.combinations(stats.summarise_all(cells), 2)))
    apart = found.p_holm < 0.05
    assert (apart == ((found.gap_low > 0) | (found.gap_high < 0))).all()
    assert (apart == ((found.low > 0.5) | (found.high < 0.5))).all()


@pytest.mark.parametrize("values", [[-1, 1], [-3, -2], [0, 0], [0.1, 0.2, -0.3]])
def test_a_mean_that_is_not_positive_has_no_cv(values):
    found = summarise(values)
    assert math.isnan(found.cv) and math.isnan(found.seeds_needed) and "not positive" in found.reason
    assert found.sd == approx(np.std(values, ddof=1))


def test_too_few_values_give_blanks_with_reasons():
    assert summarise([]).reason == summarise([math.nan]).reason == "no value"
    one = summarise([3])
    assert (
        (one.mean, one.iqm) == (3, 3)
        and np.isnan([one.sd, one.low, one.cv]).all()
        and "one seed" in one.reason
    )
    assert win_probability([1], [2, 3]) == approx((1, math.nan, math.nan, None), nan_ok=True)
    assert np.isnan([iqm([]), win_probability([], [1, 2]).p, mann_whitney([1], [2, 3])]).all()


@given(st.floats(0.001, 2))
def test_seeds_needed_is_the_least_that_reach_the_precision(cv):
    def half_width(n):
        return scipy.stats.t.ppf(0.975, n - 1) * cv / math.sqrt(n)

    n = stats.seeds_needed(np.array([cv]))[0]
    assert half_width(n) <= 0.01 and (n == 2 or half_width(n - 1) > 0.01)


@given(coarse, coarse)
def test_win_probability_is_scipys_u_and_has_a_mirror_image(a, b):
    win, mirror = win_probability(a, b), win_probability(b, a)
    assert win.p == approx(scipy.stats.mannwhitneyu(b, a, method="exact").statistic / len(a) / len(b))
    assert win_probability(a, b, "max").p == approx(1 - win.p)
    assert win[:3] == approx((1 - mirror.p, 1 - mirror.high, 1 - mirror.low), nan_ok=True)
    assert win.separates == mirror.separates
    if win.separates is not None:
        assert win.low <= win.p <= win.high and win.separates == (not win.low <= 0.5 <= win.high)


def test_a_misspelt_goal_is_refused():
    with pytest.raises(ValueError, match="'min' or 'max'"):
        win_probability([1, 2], [3, 4], "maximum")


@given(coarse, coarse)
def test_mann_whitney_counts_the_orders_even_with_ties(a, b):
    places = scipy.stats.rankdata(a + b)
    sums, seen = (
        np.array([sum(some) for some in itertools.combinations(places, len(a))]),
        places[: len(a)].sum(),
    )
    assert mann_whitney(a, b) == approx(min(1, 2 * min((sums <= seen).mean(), (sums >= seen).mean())))


def test_mann_whitney_at_ten_seeds():
    assert mann_whitney(range(10), range(10, 20)) == approx(2 / math.comb(20, 10))
    a, b = [1, 2, 2, 3, 4, 5, 5, 6, 7, 8], [3, 5, 6, 6, 7, 8, 9, 9, 10, 11]
    assert mann_whitney(a, b) == approx(scipy.stats.mannwhitneyu(a, b).pvalue)


def test_holm_by_hand():
    assert holm([0.01, 0.04, math.nan, 0.03, 0.005]) == approx(
        [0.03, 0.06, math.nan, 0.06, 0.02], nan_ok=True
    )
    assert holm([0.6, 0.01], family=5) == approx([1, 0.05])
    assert holm([]).size == 0


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_holm_rejects_what_the_stepwise_procedure_rejects(p):
    ordered = sorted(p)
    rejected = list(itertools.takewhile(lambda at: ordered[at] * (len(p) - at) <= 0.5, range(len(p))))
    assert (holm(p) <= 0.5).sum() == len(rejected)


@given(st.lists(st.sampled_from([0.0, 1.0, 2.5, -3.0, math.nan]), min_size=1, max_size=8))
def test_ranks_agree_with_scipy(scores):
    expected = scipy.stats.rankdata(scores, "min", nan_policy="omit")
    assert ranks(np.array(scores)) == approx(expected, nan_ok=True)


def test_rounding_error_breaks_no_tie():
    assert ranks(np.array([0.1 + 0.2, 0.3, 0.4])).tolist() == [1, 1, 3]


def test_first_places_and_three_seed_subsets_by_hand():
    assert first_places(np.array([[1, 2, 3], [1, 1, 3], [2, 2, 1.0]])).tolist() == [1.5, 0.5, 1]
    # The first column is last over all four seeds, but first in the one subset without the bad seed.
    scores = np.array([[1, 2, 3], [1, 2, 3], [1, 2, 3], [20, 2, 3.0]])
    assert three_seeds(scores) == (0.25, 0.25)
    assert np.isnan(three_seeds(scores[:3])).all()
    many = np.array([[1, 2]] * 39 + [[100.0, 2]])
    assert three_seeds(many)[0] == approx(1 - 3 / 40, abs=0.015)


@pytest.mark.parametrize(("seeds", "trimmed"), [(3, False), (10, False), (10, True)])
def test_a_factorial_effects_interval_covers(seeds, trimmed):
    squares = np.random.default_rng(3).normal([[0], [1], [2], [5]], [[1], [1], [1], [3]], (1000, 4, seeds))
    low, high = np.array([stats.contrast_intervals(each, CONTRASTS, trimmed)[2] for each in squares]).T
    assert ((low <= 1) & (high >= 1)).mean() >= 0.94
    assert np.isnan(stats.contrast_intervals([*squares[0, :3], [1]], CONTRASTS)).all()


def test_the_block_bootstrap_is_paired():
    rng = np.random.default_rng(5)
    weather, own = rng.normal(0, 10, 26), rng.normal(0, 1, 26)
    errors = stats.block_errors(np.array([weather, weather + own]), np.ones((2, 26)))
    assert errors[0, 1] == errors[1, 0] == approx(scipy.stats.sem(own), rel=0.05)


def test_outliers_are_found_also_in_pairs_and_rarely_by_chance():
    assert np.flatnonzero(stats.outliers(COLLAPSED_CELL)).tolist() == [9]
    assert np.flatnonzero(stats.outliers([5.1, *COLLAPSED_CELL[1:]])).tolist() == [0, 9]
    assert not stats.outliers([0.9, 0.9, 0.9, 0.9, 0.91]).any()
    assert not stats.outliers([0.0] * 8).any()
    assert sum(stats.outliers(cell).any() for cell in np.random.default_rng(4).normal(size=(2000, 10))) <= 8

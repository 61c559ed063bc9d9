import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

from campaign_jobs import metrics
from campaign_jobs.metrics import Ranking

ERRORS = {
    metrics.mae: sk.mean_absolute_error,
    metrics.mse: sk.mean_squared_error,
    metrics.rmse: sk.root_mean_squared_error,
    metrics.r2: sk.r2_score,
    metrics.mape: lambda *pair: 100 * sk.mean_absolute_percentage_error(*pair),
}


@pytest.mark.parametrize("ours", ERRORS)
def test_errors_agree_with_scikit_learn_on_the_counted_pairs(ours):
    random = np.random.default_rng(0)
    observed, forecast = random.normal(5, 1, (2, 40, 3))
    observed[random.random((40, 3)) < 0.2] = np.nan
    mask = random.random((40, 3)) < 0.8
    counted = mask & ~np.isnan(observed)
    assert ours(forecast, observed, mask) == pytest.approx(ERRORS[ours](observed[counted], forecast[counted]))
    columns = [ERRORS[ours](observed[rows, i], forecast[rows, i]) for i, rows in enumerate(counted.T)]
    assert ours(forecast, observed, mask, axis=0) == pytest.approx(columns)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("error", ERRORS)
def test_errors_are_nan_where_undefined(error):
    assert np.isnan(error([1.0, 2.0], [np.nan, np.nan]))
    assert np.isnan(error([], []))
    assert np.isnan(error([np.nan, 2.0], [1.0, 3.0]))
    with pytest.raises(ValueError, match="shape"):
        error(np.ones((3, 1)), np.ones(3))


def test_r2_of_a_constant_and_mape_of_zeros_are_blank():
    assert np.isnan(metrics.r2([0.0, 0.2, 0.3], [0.1, 0.1, 0.1]))
    assert np.isnan(metrics.mape([1.0], [0.0]))
    assert metrics.mape([1.0, 3.0], [0.0, 2.0]) == 50


@given(st.lists(st.tuples(st.integers(0, 8), st.sampled_from([-1, 0, 1])), max_size=40))
def test_detection_scores_agree_with_scikit_learn_under_ties_and_gaps(pairs):
    scores, labels = np.array([*pairs, (3, 0), (5, 1)]).T
    ranking = Ranking(scores / 8, labels)
    s, y = scores[labels >= 0] / 8, labels[labels >= 0]
    assert ranking.pr_auc == pytest.approx(sk.average_precision_score(y, s))
    assert ranking.roc_auc == pytest.approx(sk.roc_auc_score(y, s))
    counts = ranking.at(0.5)
    theirs = [score(y, s >= 0.5) for score in (sk.precision_score, sk.f1_score, sk.jaccard_score)]
    assert [counts.precision, counts.f1, counts.csi] == pytest.approx(theirs)
    assert (counts.recall, counts.accuracy) == (np.mean(s[y == 1] >= 0.5), np.mean((s >= 0.5) == y))
    assert ranking.best_threshold() == max(np.unique(s), key=lambda cut: ranking.at(cut).f1)


def test_the_lowest_of_equally_good_thresholds_wins():
    assert Ranking([0.1, 0.8], [0, 1]).best_threshold([0.7, 0.05, 0.3, 0.9]) == 0.3


def test_the_precision_curve():
    ranking = Ranking([0.9, 0.8, 0.7, 0.6], [1, 0, 1, 0])
    assert ranking.precision_at([0.1, 0.5, 0.6, 1]) == pytest.approx([1, 1, 2 / 3, 2 / 3])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("scores", "labels"), [([0.2, 0.9], [0, 0]), ([], []), ([np.nan, 0.9], [0, 1])])
def test_no_positives_or_a_nan_score_give_blanks(scores, labels):
    ranking = Ranking(scores, labels)
    counts = ranking.at(0.5)
    blanks = [ranking.pr_auc, ranking.roc_auc, ranking.best_threshold(), counts.f1, counts.csi, counts.recall]
    assert np.isnan([*blanks, *ranking.precision_at([0.5])]).all()

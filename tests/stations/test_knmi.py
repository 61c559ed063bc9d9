"""Figures that were computed independently, in float64, from the 32 KNMI stations of 2015 to 2024."""

import numpy as np
import pytest

from campaign_jobs.metrics import Ranking, masked_mean
from campaign_jobs.stations import climate, detection, regression
from campaign_jobs.stations.prepare import prepare
from campaign_jobs.stations.variables import LEADS

# The mean over leads 1 to 3, 6, 9, 12, 24 and 48.
ERRORS = {
    "temperature": {
        "persistence": [1.065, 1.629, 2.084, 2.421, 2.667, 3.010],
        "seasonal_naive": [2.246, 2.246, 2.246, 2.246, 2.245, 2.538],
        "training_mean": [5.134, 5.134, 5.134, 5.135, 5.136, 5.138],
        "calendar_mean": [2.806, 2.806, 2.805, 2.805, 2.803, 2.802],
        "cell_mean": [2.958, 2.957, 2.957, 2.957, 2.955, 2.953],
    },
    "pressure": {
        "persistence": [0.711, 1.175, 1.604, 2.004, 3.389, 5.303],
        "seasonal_naive": [5.731, 5.730, 5.730, 5.729, 5.728, 7.011],
        "training_mean": [8.676, 8.677, 8.678, 8.678, 8.681, 8.684],
        "calendar_mean": [8.860, 8.861, 8.861, 8.861, 8.861, 8.862],
        "cell_mean": [9.238, 9.238, 9.238, 9.238, 9.237, 9.237],
    },
    "humidity": {
        "persistence": [4.991, 7.321, 9.162, 10.508, 11.383, 12.247],
        "seasonal_naive": [9.413, 9.412, 9.412, 9.410, 9.405, 9.828],
        "training_mean": [11.404, 11.405, 11.406, 11.406, 11.406, 11.406],
        "calendar_mean": [8.449, 8.448, 8.448, 8.448, 8.448, 8.448],
        "cell_mean": [8.952, 8.952, 8.952, 8.952, 8.953, 8.951],
    },
    "wind_speed": {
        "persistence": [0.952, 1.202, 1.400, 1.554, 1.825, 2.094],
        "seasonal_naive": [2.066, 2.066, 2.066, 2.066, 2.065, 2.184],
        "training_mean": [1.940, 1.940, 1.940, 1.940, 1.940, 1.941],
        "calendar_mean": [1.795, 1.795, 1.795, 1.795, 1.795, 1.795],
        "cell_mean": [1.931, 1.931, 1.931, 1.931, 1.931, 1.931],
    },
}
# Training positives and values, test rate in percent, and the lifts of the plain frequency by cell, by pool
# and over the network. Precipitation is here thresholded like the others, on all its hours.
LABELS = {
    ("temperature", "static"): (81_542, 1_657_583, 5.109, 4.211, 6.055, 5.232),
    ("temperature", "relative"): (73_130, 1_657_583, 8.188, 0.961, 0.778, 0.910),
    ("pressure", "static"): (58_494, 1_184_111, 4.917, 1.258, 2.179, 1.251),
    ("pressure", "relative"): (58_007, 1_184_111, 5.106, 0.969, 0.760, 0.965),
    ("humidity", "static"): (39_611, 1_657_456, 2.087, 1.361, 2.909, 1.767),
    ("humidity", "relative"): (53_600, 1_657_456, 4.412, 1.025, 1.091, 1.060),
    ("wind_speed", "static"): (61_588, 1_657_583, 3.606, 1.208, 1.985, 1.454),
    ("wind_speed", "relative"): (58_968, 1_657_583, 3.996, 1.028, 0.875, 1.068),
    ("precipitation", "static"): (75_527, 1_628_492, 6.160, 1.014, 1.070, 1.038),
    ("precipitation", "relative"): (75_874, 1_628_492, 6.931, 0.991, 0.848, 0.977),
}


def near(expected):
    return pytest.approx(expected, abs=5.1e-4)


def at_leads(values):
    return [values[lead - 1] for lead in LEADS]


@pytest.fixture(scope="module")
def knmi(shared, tmp_path_factory):
    return prepare(shared / "data/stations/knmi-32", tmp_path_factory.mktemp("cache"))


def test_the_split_and_pools(knmi):
    found = knmi.dataset.assessment
    assert [part.first for part in found.parts] == [
        "2015-01-01 00:00",
        "2021-01-01 00:00",
        "2023-01-01 00:00",
    ]
    assert found.parts[2].windows == 17_485
    assert (found.pools["temperature"].smallest, found.pools["precipitation"].smallest) == (135, 90)


@pytest.mark.parametrize("target", ERRORS)
def test_baselines(knmi, target):
    starts = knmi.split.starts("test")
    found = {
        name: regression.errors(knmi, target, starts, forecast, gaps=True)
        for name, forecast in regression.simple_baselines(knmi, target, starts).items()
    }
    cell = knmi.calendar.along(knmi.calendar.pool_means(knmi.values(target), (0, 0)))
    found["cell_mean"] = regression.errors(
        knmi, target, starts, lambda lead: cell[starts + 11 + lead], gaps=True
    )
    assert {name: at_leads(errors.mae_up_to) for name, errors in found.items()} == {
        name: near(values) for name, values in ERRORS[target].items()
    }
    if target == "temperature":
        errors = found["persistence"]
        assert at_leads(errors.mae_at) == near([1.487, 2.511, 3.198, 3.502, 2.245, 2.826])
        assert (errors.mae, errors.extreme_mae, errors.other_mae) == near((3.010, 5.542, 2.875))
        assert [regression.valid_horizon(errors.nrmse_at, limit) for limit in (0.3, 0.5)] == [2, 5]


def test_the_fitted_baselines_are_as_good_as_independent_ones(knmi):
    """On every 7th window. Humidity is the variable whose anomalies vary most in size through the day."""
    starts = knmi.split.starts("test", 7)
    forecasts = regression.baselines(knmi, "humidity", starts)
    for name, independent in {"damped_anomaly": 7.667, "ridge": 7.418}.items():
        assert (
            0.95 * independent
            < regression.errors(knmi, "humidity", starts, forecasts[name]).mae
            < independent
        )
    chances = detection.baselines(knmi, "humidity")["damped_anomaly"](starts)
    assert 0.092 < Ranking(chances, knmi.split.ahead(knmi.labels("humidity"), starts)).pr_auc < 0.11


def counts(knmi, labels):
    train, test = labels[knmi.split.train], labels[knmi.split.test]
    return (train == 1).sum(), (train >= 0).sum(), 100 * (test == 1).sum() / (test >= 0).sum()


@pytest.mark.parametrize(("variable", "kind"), LABELS)
def test_labels_and_lifts(knmi, variable, kind):
    calendar, values, test = knmi.calendar, knmi.values(variable), knmi.split.test
    if variable != "precipitation":
        labels = climate.label(values, knmi.static(variable)) if kind == "static" else knmi.labels(variable)
    elif kind == "static":
        labels = climate.label(values, climate.static_thresholds(calendar, values))
    else:
        labels = climate.label(values, calendar.along(climate.relative_thresholds(calendar, values)))
    floats = climate.as_floats(labels)
    cube = calendar.cube(floats)
    network = masked_mean(cube, ~np.isnan(cube), axis=(2, 3))[..., None].repeat(32, -1)
    lifts = []
    for table in (calendar.pool_means(floats, (0, 0)), calendar.pool_means(floats), network):
        ranking = Ranking(calendar.along(table)[test], labels[test])
        lifts.append(ranking.pr_auc / ranking.prevalence)
    assert (*counts(knmi, labels), *lifts) == near(LABELS[variable, kind])


def test_the_rain_rule(knmi):
    assert counts(knmi, knmi.labels("precipitation")) == near((10_316, 1_628_492, 1.241))


def test_de_bilt(knmi):
    at = [station.id for station in knmi.dataset.stations].index("260")
    table = climate.relative_thresholds(knmi.calendar, knmi.values("temperature")[:, [at]])
    assert (knmi.static("temperature")[at], table[0, 0, 0], table[195, 12, 0]) == near((22.5, 10.055, 26.955))


def test_relative_thresholds_close_the_calendar_leak(knmi):
    static = climate.label(knmi.values("temperature"), knmi.static("temperature"))
    assert detection.calendar_lift(knmi, static) == pytest.approx(6, abs=0.1)
    assert detection.calendar_lift(knmi, knmi.labels("temperature")) == near(0.778)

import subprocess
import sys
from typing import get_args

import numpy as np
import pytest
import torch
from pydantic import ValidationError

from campaign import Run
from campaign_jobs.cities import train
from campaign_jobs.cities.networks import build
from campaign_jobs.cities.power import read_power
from campaign_jobs.cities.samples import make_samples
from campaign_jobs.cities.task import BASELINES, COLUMNS, SAME_DAY, ForecastParams
from campaign_jobs.training.trainer import finish

MODELS = get_args(ForecastParams.model_fields["model"].annotation)
NETWORKS = [name for name in MODELS if name not in BASELINES]
# R², MAE and RMSE of persistence, the same of ridge, and the days that MAPE drops.
REFERENCE = {
    ("abidjan", "temperature"): (0.8355, 0.3148, 0.4173, 0.8577, 0.2946, 0.3882, 0),
    ("abidjan", "pressure"): (0.8043, 0.0553, 0.0697, 0.8550, 0.0479, 0.0600, 0),
    ("abidjan", "precipitation"): (-0.1374, 3.7426, 7.4475, 0.2310, 3.3106, 6.1236, 12),
    ("kigali", "temperature"): (0.6894, 0.5240, 0.6974, 0.7435, 0.4894, 0.6338, 0),
    ("kigali", "pressure"): (0.8087, 0.0452, 0.0572, 0.8583, 0.0390, 0.0493, 0),
    ("kigali", "precipitation"): (-0.2048, 3.2505, 6.7260, 0.2084, 3.0006, 5.4521, 58),
}


@pytest.mark.parametrize(("name", "target"), REFERENCE)
def test_the_baselines_match_the_reference(shared, score, name, target):
    scored = [score(shared / "data/cities", model, city=name, target=target)[0] for model in BASELINES]
    found = [metrics[f"test_{kind}"] for metrics in scored for kind in ("r2", "mae", "rmse")]
    assert [*found, scored[1]["test_mape_dropped"]] == pytest.approx(REFERENCE[name, target], abs=0.0005)
    assert scored[1]["test_skill"] == pytest.approx(1 - (found[5] / found[2]) ** 2)


def test_the_real_split(shared):
    samples = make_samples(read_power(shared / "data/cities/Kigali_data.csv", COLUMNS), 14)
    assert [len(samples.train), len(samples.val), len(samples.test)] == [3668, 395, 1009]
    assert samples.daily.days[samples.test[[0, -1]]].astype(str).tolist() == ["2021-03-29", "2024-01-01"]


def test_only_same_day_inputs_give_the_temperature_away(shared, score):
    data, params = shared / "data/cities", {"city": "kigali", "max_epochs": 12, "lr": 0.01}
    assert score(data, SAME_DAY, **params)[0]["test_r2"] > 0.98
    assert 0.68 < score(data, "kan-lag1", **params)[0]["test_r2"] < 0.8


@pytest.mark.parametrize("model", MODELS)
def test_a_forecast_ignores_its_own_day_and_all_later_ones(city, score, model):
    before = score(city, model)[1]
    city.loc[270:, list(COLUMNS)] += 0.5
    after = score(city, model)[1]
    day = 270 - 240 - 14
    assert after.days[day] == np.datetime64("2020-01-01") + 270
    np.testing.assert_array_equal(after.forecast[: day + 1], before.forecast[: day + 1])
    assert after.forecast[day + 1] != before.forecast[day + 1]


@pytest.mark.parametrize("model", NETWORKS)
def test_a_forecast_ignores_the_rest_of_its_batch(model):
    torch.manual_seed(0)
    network, windows = build(model).eval(), torch.rand(5, 14, 10)
    others = torch.cat([windows[:1], 3 * torch.randn(4, 14, 10)])
    assert torch.equal(network(windows)[0], network(others)[0])
    torch.testing.assert_close(network(windows)[0], network(windows[:1])[0])


def test_the_scaler_sees_only_training_rows_and_does_not_clip(city, tmp_path):
    training = city[list(COLUMNS)][:216].to_numpy()
    city.loc[216:, list(COLUMNS)] *= 3
    city.to_csv(tmp_path / "a.csv", index=False)
    samples = make_samples(read_power(tmp_path / "a.csv", COLUMNS), 14)
    np.testing.assert_array_equal([samples.low, samples.span], [training.min(0), np.ptp(training, axis=0)])
    assert samples.windows(samples.test).min() > 1


@pytest.mark.parametrize(
    ("model", "parameters"),
    [("lstm", 39_951), ("bigru", 220_149), ("kan", 29_610), ("kan-lag1", 2_310), ("tkan-mish", 1_670)],
)
def test_sizes(model, parameters):
    assert sum(weights.numel() for weights in build(model).parameters()) == parameters


def test_a_stopped_run_resumes_to_the_same_result(city, score, tmp_path):
    whole = score(city, "bigru", max_epochs=2)[0]
    assert score(city, "bigru", seed=1, max_epochs=2)[0] != whole
    params = {"data": str(tmp_path), "city": "town", "model": "bigru", "max_epochs": 2, "hidden": 8}
    answers = iter([False] * 6)
    assert not finish(train.forecast(Run(params, 0, tmp_path / "r", should_stop=lambda: next(answers, True))))
    assert finish(train.forecast(Run(params, 0, tmp_path / "r"))) == whole


def test_a_temperature_too_good_to_be_true_is_flagged(city, tmp_path):
    city["T2M"] = np.random.default_rng(1).normal(20, 1, 300)
    city["T2MWET"] = city["T2M"].shift(-1).fillna(20)
    city.to_csv(tmp_path / "town.csv", index=False)
    run = Run({"data": str(tmp_path), "city": "town", "model": "ridge", "window": 1}, 0, tmp_path / "r")
    finish(train.forecast(run))
    assert "suspected_leak" in run.flags


def test_a_city_resolves_to_its_own_file(tmp_path):
    for name in (
        "Cape Town.csv",
        "Town_data.csv",
        "POWER_Lagos_2020.CSV",
        "east london.csv",
        "new london.csv",
    ):
        (tmp_path / name).touch()

    def file(city, **params):
        return ForecastParams(**{"data": str(tmp_path), "city": city, "model": "gru"} | params).data.name

    assert [file("cape-town"), file("town"), file("lagos")] == [
        "Cape Town.csv",
        "Town_data.csv",
        "POWER_Lagos_2020.CSV",
    ]
    for message, params in {
        "no CSV files named after the city 'accra'": {"city": "accra"},
        "has 2 CSV files": {"city": "london"},
        "Put each city's NASA POWER daily CSV there": {"city": "town", "data": "absent"},
        "inputs must include T2M": {"city": "town", "inputs": ["PS"]},
        "Input should be 'persistence'": {"city": "town", "model": SAME_DAY},
    }.items():
        with pytest.raises(ValidationError, match=message):
            file(**params)


def test_the_task_loads_no_heavy_library():
    code = "import sys, campaign_jobs.cities.task; print({'numpy', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"

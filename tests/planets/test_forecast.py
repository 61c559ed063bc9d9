"""The task, from its parameters to its scores."""

import itertools
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from pydantic import ValidationError
from synthetic_planet import SMALL, atmosphere, graph_of, network_on, saved

from campaign import Diverged, Run
from campaign_jobs.planets import summary
from campaign_jobs.planets.forecast import forecast
from campaign_jobs.planets.scores import Forecasts, score
from campaign_jobs.planets.task import ForecastParams
from campaign_jobs.training.trainer import finish

ROOT = Path(__file__).parents[2]
MODELS = ["magma", "linear", "forest", "lstm", "gru", "tcn", "last_value", "window_mean"]
DATA = atmosphere(180, steps_a_year=60)
YEARS = {"year": "MY", "start_ls": None, "test_years": [29, 30], "val_fraction": 0.3}
QUICK = SMALL | {"width": 8, "max_epochs": 2, "trees": 3, "device": "cpu"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return saved(DATA, tmp_path_factory.mktemp("planet") / "data")


def resolved(data, **settings):
    return ForecastParams(**QUICK | {"data": data} | settings).model_dump(mode="json")


def execute(data, folder, seed=1, should_stop=lambda: False, **settings):
    run = Run(resolved(data, **settings), seed, folder, cache=data.parent / "cache", should_stop=should_stop)
    return finish(forecast(run))


@pytest.fixture(scope="module")
def runs(data, tmp_path_factory):
    """Each model's folder and metrics."""
    folders = {model: tmp_path_factory.mktemp(model) for model in MODELS}
    return {model: (folder, execute(data, folder, model=model, **YEARS)) for model, folder in folders.items()}


def test_every_model_is_scored_on_every_year(runs):
    found = {model: metrics for model, (_, metrics) in runs.items()}
    assert all(np.isfinite(list(metrics.values())).all() for metrics in found.values())
    assert found["linear"]["primary_r2"] > 0.9 > found["last_value"]["primary_r2"]
    scores = summary.read(runs["magma"][0])["scores"]
    assert list(scores) == ["MY29", "MY30"]
    assert found["magma"]["primary_r2_h3"] == pytest.approx(np.mean([s["r2"][1][2] for s in scores.values()]))
    without = scores["MY29"]["without"]
    assert without["nothing"] == {
        "overall": scores["MY29"]["overall"]["r2"],
        "primary": pytest.approx(scores["MY29"]["r2"][1][2]),
    }
    assert len({part["overall"] for part in without.values()}) == 8


def test_every_run_keeps_the_errors_of_each_slice_and_of_persistence(runs):
    scores = {model: summary.read(folder)["scores"]["MY29"] for model, (folder, _) in runs.items()}
    dust = DATA.dustcol[60:120].coarsen(lat=2, lon=2).mean().values
    by_hand = ((dust[1:-2:2] - (dust[2::2] + dust[3::2]) / 2) ** 2).mean(axis=(1, 2))
    std = summary.read(runs["magma"][0])["statistics"]["targets"]["std"][2]
    np.testing.assert_allclose(scores["last_value"]["by_slice"][0], [*by_hand / std**2, np.nan], rtol=1e-3)
    for one in scores.values():
        np.testing.assert_allclose(np.nanmean(one["by_slice"], 1) ** 0.5, np.array(one["rmse"])[:, 2], 1e-5)
        for name in ("last_value", "window_mean"):
            own = {"r2": [row[2] for row in scores[name]["r2"]], "by_slice": scores[name]["by_slice"]}
            for key, values in own.items():
                np.testing.assert_allclose(one["persistence"][name][key], values, rtol=1e-5)


@pytest.mark.parametrize("model", ["magma", "linear", "gru"])
def test_no_forecast_of_dust_is_negative(tmp_path, model):
    storms = DATA.assign(dustcol=(DATA.dustcol - 0.35).clip(min=0))
    execute(saved(storms, tmp_path / "data"), tmp_path / "run", model=model)
    examples = summary.read(tmp_path / "run")["scores"]["test"]["patches"]["examples"]
    assert 0 <= min(min(example["forecast"]) for example in examples.values()) < 1e-7


def test_negative_dust_is_scored_as_none_and_other_outputs_keep_their_sign(tmp_path):
    graph = graph_of(DATA.assign(dustcol=(DATA.dustcol - 0.35).clip(min=0)), tmp_path)
    period, scale = graph.periods[1], graph.statistics.targets
    observed = scale.undo(graph.slices(period)["targets"])
    values = scale.apply(np.full(observed.shape, -5, np.float32))
    found = score(graph, period, Forecasts(values, without={"edges": values}), "dustcol")
    expected = np.nanmean(np.abs(observed - [-5, -5, 0, -5, -5, -5, -5]), axis=(0, 1))
    np.testing.assert_allclose(np.multiply(found["mae"], scale.std), expected, rtol=1e-4)
    assert found["without"]["edges"]["primary"] == pytest.approx(found["r2"][1][2])


def test_a_stopped_run_resumes_to_the_same_result(data, tmp_path, runs):
    for limit in (3, 4):  # in training, then in testing
        checks = itertools.count()
        assert execute(data, tmp_path, should_stop=lambda: next(checks) >= limit, **YEARS) == {}  # noqa: B023
    assert (tmp_path / "best.pt").exists()
    assert execute(data, tmp_path, **YEARS) == runs["magma"][1]


def test_training_lowers_the_loss_and_a_wild_rate_diverges(data, tmp_path):
    losses = [execute(data, tmp_path / f"{n}", max_epochs=n, lr=0.01, **YEARS)["val_loss"] for n in (1, 6)]
    assert losses[1] < 0.8 * losses[0]
    with pytest.raises(Diverged):
        execute(data, tmp_path / "wild", lr=1e30, **YEARS)


@pytest.mark.parametrize("model", ["magma", "linear", "forest"])
def test_a_planet_needs_no_levels_regime_or_uplift(data, tmp_path, model):
    bare = {"variables": ["tsurf"], "level": None, "wrap": False, "horizons": [2], "patch": 3}
    assert np.isfinite(execute(data, tmp_path, model=model, **bare)["primary_r2_h2"])
    assert "regime" not in summary.read(tmp_path)["scores"]["test"]


def test_no_edge_crosses_a_gap(tmp_path):
    graph = graph_of(DATA.drop_isel(time=[20, 21]), tmp_path, allow_gaps=True)
    network = network_on(graph)
    pieces = network.batches(graph.periods[0], torch.arange(9, 13), context=8)
    assert [(len(piece.features), piece.context) for piece in pieces] == [(9, 8), (3, 0)]
    assert network.loss(torch.arange(8, 16)).isfinite()


def test_defaults_are_the_papers_and_resolve_once(data):
    params = ForecastParams(data=data)
    assert list(params.weights.values()) == [1, 1, 4, 1, 1, 1, 5]
    assert (params.primary, params.regime_threshold, params.start_ls, params.uplift) == (
        "dustcol",
        0.4,
        110,
        True,
    )
    for one in (
        params,
        ForecastParams(data=data, variables=["w"], year=None, regime="w", regime_quantile=0.9),
    ):
        assert ForecastParams.model_validate(json.loads(one.model_dump_json())) == one


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data": "nowhere"}, "does not exist. Name a NetCDF file"),
        ({"data": ROOT / "sbatch_templates"}, "holds no NetCDF files"),
        ({"regime": "rain"}, "regime names 'rain'"),
        ({"regime": "ps"}, "needs one of regime_threshold and regime_quantile"),
        ({"weights": {"dust": 2}}, "'dust' is in primary or weights"),
        ({"test_years": [28]}, "also in test_years"),
        ({"year": None, "test_years": [35]}, "test_years needs `year`"),
        ({"test_fraction": 0.5}, "only with `year: null`"),
        ({"variables": ["ps"], "uplift": True}, "uplift needs"),
        ({"horizons": [1, 1]}, "twice"),
        ({"without": "edges", "model": "gru"}, "ablation of magma, not of gru"),
        ({"without": "column", "column": []}, "removes nothing"),
    ],
)
def test_bad_parameters_are_named(data, settings, message):
    with pytest.raises(ValidationError, match=message):
        ForecastParams(**{"data": data} | settings)


def test_parameters_are_checked_without_heavy_imports(data):
    code = "import sys; from campaign_jobs.planets.task import *; ForecastParams(data=sys.argv[1])"
    loaded = subprocess.check_output(
        [sys.executable, "-c", f"{code}; print(*sys.modules)", data], text=True
    ).split()
    assert not {"numpy", "torch", "xarray"} & set(loaded)


@pytest.mark.parametrize("name", ["mars", "mars-sample", "earth-sample"])
def test_shipped_manifests_hold_every_model(data, name):
    manifest = yaml.safe_load((ROOT / f"manifests/{name}.yaml").read_text(encoding="utf-8"))
    models = manifest["groups"]["forecast"]["grid"]["model"]
    assert [ForecastParams(**manifest["params"] | {"data": data, "model": m}).model for m in models] == MODELS


@pytest.mark.parametrize(
    ("number", "names"),
    [
        (0, {"dustcol": "vitw", "u": "vitu", "v": "vitv", "time": "time_counter", "lev": "presnivs"}),
        (1, {"lat": "latitude", "lon": "longitude", "lev": "altitude"}),
    ],
    ids=["Venus", "Titan"],
)
def test_the_descriptions_in_the_docs_run(tmp_path, number, names):
    blocks = re.findall(
        r"```yaml\n(.*?)```", (ROOT / "docs/planets.md").read_text(encoding="utf-8"), re.DOTALL
    )
    settings = yaml.safe_load(blocks[number])["params"]
    del settings["data"]
    DATA.rename(names).to_netcdf(tmp_path / "data.nc")
    metrics = execute(tmp_path / "data.nc", tmp_path / "run", **settings)
    assert np.isfinite(metrics["primary_r2"])

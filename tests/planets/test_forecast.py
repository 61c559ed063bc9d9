"""The task from its parameters to its sections of the report."""

import importlib.util
import itertools
import json
import re
import subprocess
import sys
from pathlib import Path

import made_up_results
import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from pydantic import ValidationError
from synthetic_planet import SMALL, atmosphere, graph_of, network_on, saved

from campaign import Diverged, Run
from campaign.report.build import write
from campaign.state.records import Group
from campaign_jobs.planets import summary
from campaign_jobs.planets.forecast import forecast
from campaign_jobs.planets.report import sections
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
def results(data, tmp_path_factory):
    results = made_up_results.empty(tmp_path_factory.mktemp("campaign"))
    group = Group("forecast", "planets.forecast", {"model": MODELS}, "primary_r2", "max", "model")
    made_up_results.add(results, group, [1, 2], lambda seed, model: {})
    results.runs = [run for run in results.runs if run.seed == 1 or run.params["model"] == "magma"]
    for run in results.runs:
        run.attempts[0].metrics = execute(data, results.dir(run), run.seed, **run.params, **YEARS)
        run.params = resolved(data, **run.params, **YEARS)
    return results


def test_every_model_is_scored_on_every_year(results):
    found = {run.params["model"]: run.metrics for run in results.runs}
    assert all(np.isfinite(list(metrics.values())).all() for metrics in found.values())
    assert found["linear"]["primary_r2"] > 0.9 > found["last_value"]["primary_r2"]
    scores = summary.read(results.dir(results.runs[0]))["scores"]
    assert list(scores) == ["MY29", "MY30"]
    assert results.runs[0].metrics["primary_r2_h3"] == pytest.approx(
        np.mean([s["r2"][1][2] for s in scores.values()])
    )
    without = scores["MY29"]["without"]
    assert without["nothing"] == {
        "overall": scores["MY29"]["overall"]["r2"],
        "primary": pytest.approx(scores["MY29"]["r2"][1][2]),
    }
    assert len({part["overall"] for part in without.values()}) == 8


def test_the_report_holds_the_scores(results):
    page = write(results, hooks={"planets": sections})
    assert not page.problems
    folder = results.folder.report
    errors = pd.read_csv(folder / "tables/forecast-errors.csv").set_index(
        ["period", "horizon", "variable", "model"]
    )
    assert len(errors) == 2 * 3 * 7 * 8
    ps = DATA.ps[60:120].coarsen(lat=2, lon=2).mean().values
    by_hand = np.abs(ps[1:-2:2] - (ps[2::2] + ps[3::2]) / 2).mean()
    assert errors.loc[("MY29", "H1", "ps", "last_value"), "MAE physical"] == pytest.approx(by_hand, rel=1e-4)
    sensitivity = pd.read_csv(folder / "tables/forecast-sensitivity.csv")
    assert (sensitivity["seeds"].tolist(), sensitivity["change in overall R² mean"][0]) == ([2] * 8, 0)
    assert (folder / "figures/forecast-patch-map.svg").exists()
    linear, text = results.runs[1], (folder / "report.md").read_text(encoding="utf-8")
    assert f"at H6 (the best, linear, has {linear.metrics['primary_r2_h6']:.4f};" in text
    assert f"**{summary.read(results.dir(linear))['scores']['MY30']['overall']['mae']:.3f}**" in text


def test_a_stopped_run_resumes_to_the_same_result(data, tmp_path, results):
    for limit in (3, 4):  # in training, then in testing
        checks = itertools.count()
        assert execute(data, tmp_path, should_stop=lambda: next(checks) >= limit, **YEARS) == {}  # noqa: B023
    assert (tmp_path / "best.pt").exists()
    assert execute(data, tmp_path, **YEARS) == results.runs[0].metrics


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
    ],
)
def test_bad_parameters_are_named(data, settings, message):
    with pytest.raises(ValidationError, match=message):
        ForecastParams(**{"data": data} | settings)


def test_a_missing_extra_is_named_at_submit(data, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "xarray")
    with pytest.raises(ValidationError, match=r"needs xarray.*\.\[planets\]"):
        ForecastParams(data=data)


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

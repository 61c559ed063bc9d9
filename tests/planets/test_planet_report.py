"""The planetary study's part of a report, from real runs on a synthetic atmosphere."""

import copy
import json

import made_up_results as made_up
import numpy as np
import pandas as pd
import pytest
from synthetic_planet import SMALL, atmosphere, saved

from campaign import Group, Run
from campaign.report.build import write
from campaign_jobs.planets import summary
from campaign_jobs.planets.forecast import forecast
from campaign_jobs.planets.report import sections
from campaign_jobs.planets.task import ForecastParams
from campaign_jobs.training.trainer import finish

DATA = atmosphere(300, steps_a_year=100)
SETTINGS = SMALL | {"width": 8, "max_epochs": 1, "device": "cpu", "val_fraction": 0.3}
SETTINGS |= {"year": "MY", "start_ls": None, "test_years": [29, 30]}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planet")
    data = saved(DATA, folder / "data")
    grid = {"model": ["magma", "linear", "gru", "last_value", "window_mean"]}
    group = Group("forecast", "planets.forecast", grid, "primary_r2", "max", "model")
    results = made_up.add(made_up.empty(folder), group, [1, 2], lambda seed, model: 0)
    for run in results.runs:
        run.params = ForecastParams(**SETTINGS, **run.params, data=data).model_dump(mode="json")
        task = forecast(Run(run.params, run.seed, results.dir(run), cache=folder / "cache"))
        run.attempts[0].metrics = finish(task)
    return results


def report(results, figures=False):
    with pytest.MonkeyPatch.context() as patch:
        if not figures:
            patch.setattr("campaign.report.drawing.render", lambda figure: (b"", b""))
        page = write(results, hooks={"planets": sections})
    assert not page.problems, page.problems[0].trace
    tables = (results.folder.report / "tables").glob("forecast-*.csv")
    return page, {path.stem.removeprefix("forecast-"): pd.read_csv(path) for path in tables}


def r2(results, model):
    return np.mean([run.metrics["primary_r2"] for run in results.runs if run.params["model"] == model])


def test_a_task_that_is_named_by_its_path_gets_the_same_sections(finished):
    by_path = copy.deepcopy(finished)
    by_path.groups["forecast"].task = "campaign_jobs.planets.task:forecast"
    titles = [[getattr(part, "title", "") for part in sections(each)] for each in (finished, by_path)]
    assert titles[0] == titles[1] and "Forecast skill" in titles[1]


def test_the_report_holds_the_scores(finished):
    _, tables = report(finished, figures=True)
    errors = tables["errors"].set_index(["period", "horizon", "variable", "model"])
    assert len(errors) == 2 * 3 * 7 * 5
    ps = DATA.ps[100:200].coarsen(lat=2, lon=2).mean().values
    by_hand = np.abs(ps[1:-2:2] - (ps[2::2] + ps[3::2]) / 2).mean()
    assert errors.loc[("MY29", "H1", "ps", "last_value"), "MAE physical"] == pytest.approx(by_hand, rel=1e-4)
    assert (len(tables["sensitivity"]), tables["sensitivity"]["change in overall R²"][0]) == (8, 0)
    assert (finished.folder.report / "figures/forecast-patch-map.svg").exists()
    text = (finished.folder.report / "report.md").read_text(encoding="utf-8")
    assert "one of its inputs. High scores are no evidence" in text

    dust = errors["R²"].xs("dustcol", level="variable").unstack("model")
    families = {"classical": ["linear"], "temporal": ["gru"], "persistence": ["last_value", "window_mean"]}
    wins = {name: f"{(dust['magma'] > dust[some].max(axis=1)).sum()} of 6" for name, some in families.items()}
    assert tables["wins"].set_index("family")["dustcol R²"].to_dict() == wins


@pytest.mark.parametrize("models", [None, ["magma", "linear"]])
def test_it_leads_with_skill_against_persistence_even_if_that_was_not_run(finished, models):
    results = copy.deepcopy(finished)
    results.runs = [run for run in results.runs if not models or run.params["model"] in models]
    page, tables = report(results)
    missed = 1 - max(r2(finished, "last_value"), r2(finished, "window_mean"))
    ranks = tables["ranks"].set_index("name")
    assert ranks["mean"]["linear"] == pytest.approx(1 - (1 - r2(finished, "linear")) / missed)
    assert ranks["mean"][["last_value", "window_mean"]].max() == pytest.approx(0, abs=1e-6)
    assert tables["pairs"]["p_period"].notna().all()
    said = " ".join(page.summary)
    assert "has the highest skill against persistence" in said and "training MY28, test MY29 and MY30" in said


def test_the_blocks_add_up_to_each_cells_score(finished):
    for rival in next(sections(finished)).benchmarks[0].rivals:
        scores, weights = rival.blocks
        assert np.average(scores, weights=weights) == pytest.approx(r2(finished, rival.name))


def test_runs_of_an_earlier_release_and_a_lost_file(finished):
    paths = [finished.dir(run) / summary.NAME for run in finished.runs]
    kept = [path.read_bytes() for path in paths]
    try:
        for path, content in zip(paths, map(json.loads, kept), strict=True):
            for scores in content["scores"].values():
                del scores["by_slice"], scores["persistence"]
            path.write_text(json.dumps(content))
        paths[0].unlink()
        page, tables = report(finished)
    finally:
        for path, content in zip(paths, kept, strict=True):
            path.write_bytes(content)
    assert "skill against persistence" in " ".join(page.summary)
    assert any("cannot be read: r00000" in item.text for item in page.items)
    assert tables["ranks"].set_index("name")["n"]["magma"] == 2 and tables["pairs"]["p_period"].isna().all()

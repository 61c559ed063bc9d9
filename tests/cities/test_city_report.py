import shutil

import made_up_results
import pandas as pd
import pytest

from campaign.report.build import write
from campaign.state.records import Group, State
from campaign_jobs.cities.report import sections
from campaign_jobs.cities.task import SAME_DAY


def test_the_sections_show_skill_plots_and_the_paper_and_keep_the_leak_apart(city, score, tmp_path):
    city.to_csv(tmp_path / "Kigali.csv", index=False)
    results, place = made_up_results.empty(tmp_path), {"city": ["kigali"], "target": ["temperature"]}
    forecasts = Group(
        "f", "cities.forecast", place | {"model": ["persistence", "ridge", "lstm"]}, "test_r2", "max"
    )
    leak = Group("leak", "cities.same_day", place | {"model": [SAME_DAY]}, "test_r2", "max")
    for group in (forecasts, leak):
        made_up_results.add(
            results, group, [0, 1], lambda seed, **point: score(tmp_path, seed=seed, **point)[0]
        )
    for number, run in enumerate(results.runs):
        shutil.copytree(tmp_path / f"run{number}", results.dir(run))
    results.runs[4].state, results.runs[4].attempts = State.PENDING, []

    page = write(results, {"cities": sections})
    assert not page.problems
    tables = {path.stem: pd.read_csv(path) for path in (results.folder.report / "tables").glob("*.csv")}
    skill = tables["f-skill"].set_index("model")["kigali, temperature"]
    errors = [run.metrics["test_mse"] for run in results.runs[:2]]
    assert skill[["persistence", "ridge"]].tolist() == pytest.approx([0, 1 - errors[1] / errors[0]])
    assert tables["f-paper"][["model", "authors' R²"]].to_numpy().tolist() == [["lstm", 0.7416]]
    assert tables["leak-paper"]["authors' R²"].tolist() == [0.9998]
    assert SAME_DAY not in skill
    assert (results.folder.report / "figures/f-scatter.svg").exists()
    assert "Not a forecast" in (results.folder.report / "report.md").read_text(encoding="utf-8")

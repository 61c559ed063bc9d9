import shutil

import made_up_results
import numpy as np
import pandas as pd
import pytest

from campaign.report.build import write
from campaign.state.records import Group, State
from campaign_jobs.cities.report import sections
from campaign_jobs.cities.task import SAME_DAY


@pytest.mark.parametrize("named", ["cities.", "campaign_jobs.cities.task:"])
def test_the_sections_show_skill_plots_and_the_paper_and_keep_the_leak_apart(city, score, tmp_path, named):
    city.to_csv(tmp_path / "Kigali.csv", index=False)
    results, place = made_up_results.empty(tmp_path), {"city": ["kigali"], "target": ["temperature"]}
    forecasts = Group(
        "f", f"{named}forecast", place | {"model": ["persistence", "ridge", "lstm"]}, "test_r2", "max"
    )
    leak = Group("leak", f"{named}same_day", place | {"model": [SAME_DAY]}, "test_r2", "max")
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
    skill = tables["f-ranks"].set_index("name")["mean"]
    persistence, ridge = (run.metrics for run in results.runs[:2])
    constant = persistence["test_mse"] / (1 - persistence["test_r2"])
    expected = [0, ridge["test_skill"], 1 - constant / persistence["test_mse"]]
    assert skill[["persistence", "ridge", "constant"]].tolist() == pytest.approx(expected)
    assert tables["f-errors"].set_index("model")["n"].to_dict() == {"persistence": 1, "ridge": 1, "lstm": 2}
    assert not any(name.startswith("across") for name in tables) and "not forecasts" in " ".join(page.summary)
    assert tables["f-paper"][["model", "authors' R²"]].to_numpy().tolist() == [["lstm", 0.7416]]
    assert tables["leak-paper"]["authors' R²"].tolist() == [0.9998]
    assert SAME_DAY not in skill
    assert (results.folder.report / "figures/f-scatter.svg").exists()
    assert "Not a forecast" in (results.folder.report / "report.md").read_text(encoding="utf-8")

    (results.dir(results.runs[0]) / "forecasts.npz").write_bytes(b"PK cut short")
    study, left_out, *rest = sections(results)
    assert "cannot be read: r00000" in left_out.blocks[0].text and rest
    # The months' scores add up to the run's.
    scores, days = study.benchmarks[0].rivals[1].blocks
    assert np.average(scores, weights=days) == pytest.approx(ridge["test_r2"])

import copy
import csv
import itertools
import shutil
from dataclasses import replace

import made_up_results as made_up
import numpy as np
import pytest
from scipy import stats
from station_networks import absent, execute, network, write

from campaign.report import Figure, Finding, Section, Table, Text
from campaign.report.build import write as write_report
from campaign.state.records import Attempt, Group, Outcome, RunRecord, State
from campaign_jobs.stations.network import Station
from campaign_jobs.stations.report import quoted, sections
from campaign_jobs.stations.summary import Reference, Summary

MODELS = ["mtgode", "agcrn"]


def dry_later(rain):
    rain[900:] = 0
    return rain


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Real runs on a network with no pressure, and no rain after training."""
    folder = tmp_path_factory.mktemp("campaign")
    data = write(folder / "data", network(8, pressure=absent, precipitation=dry_later))
    results = made_up.empty(folder)
    for group in (
        Group("regression", "stations.regression", {"model": MODELS, "target": ["temperature", "pressure"]}),
        Group("detection", "stations.detection", {"model": MODELS}, "test_pr_auc", "max"),
    ):
        results.groups[group.name] = replace(group, metric=group.metric or "test_mae", compare="model")
        for seed, *values in itertools.product([1, 2][: len(group.grid)], *group.grid.values()):
            id, point = f"r{len(results.runs)}", dict(zip(group.grid, values, strict=True))
            run, metrics = execute(group.name, results.folder.run_dir(id), seed, folder, data=data, **point)
            attempt = Attempt(id, 1, "w", outcome=Outcome.SUCCEEDED, metrics=metrics, flags=run.flags)
            results.runs.append(
                RunRecord(id, group.name, seed, run.params, state=State.SUCCEEDED, attempts=[attempt])
            )
    return results


@pytest.fixture
def results(finished, tmp_path, monkeypatch):
    monkeypatch.delenv("CAMPAIGN_PUBLISHED", raising=False)
    own = replace(copy.deepcopy(finished), folder=replace(finished.folder, path=tmp_path / "trial"))
    shutil.copytree(finished.folder.path, own.folder.path)
    return own


def blocks(results, kind):
    def walk(parts):
        for part in parts:
            yield from walk(part.blocks) if isinstance(part, Section) else [part]

    return [block for block in walk(sections(results)) if isinstance(block, kind)]


def tables(results):
    """Each table as numbers."""
    found = blocks(results, Table)
    return {t.name: t.data if t.data is not None and "n" in t.frame else t.frame for t in found}


def summary(results):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("campaign.report.drawing.render", lambda figure: (b"", b""))
        page = write_report(results, hooks={"stations": sections})
    assert not page.problems and len(page.summary) <= 6
    return " ".join(page.summary)


def prose(results):
    return " ".join(block.text for block in blocks(results, Text | Finding))


def edit(results, kind, change):
    """Apply `change(content, run)` to every stored Summary or Reference."""
    for run in results.runs:
        if (path := results.dir(run) / f"{kind.__name__.lower()}.json").exists():
            change(content := kind.read(path), run)
            content.write(path)


def test_the_whole_report_is_written(results):
    page = write_report(results, hooks={"stations": sections})
    assert not page.problems
    names = {figure.name for figure in blocks(results, Figure)}
    assert names == {"error-by-lead", "station-map", "pr-curves", "pr-auc-by-lead", "event"}
    assert "nan" not in prose(results) + str(tables(results)["rules"].to_numpy())
    assert "published-mae" not in tables(results)


def test_a_task_that_is_named_by_its_path_gets_the_same_report(results):
    expected = list(tables(results)), summary(results)
    for name, group in results.groups.items():
        results.groups[name] = replace(group, task=f"campaign_jobs.stations.task:{name}")
    assert list(tables(results)) == expected[0]
    assert summary(results) == expected[1]


def test_tables_agree_with_the_runs(results):
    found = tables(results)
    maes = [
        made_up.find(results, seed, model="agcrn", target="temperature").metrics["test_mae"]
        for seed in (1, 2)
    ]
    assert found["baselines"].set_index("forecaster")["MAE"]["agcrn"] == pytest.approx(np.mean(maes))
    assert found["error-up-to-lead"]["48 h"].tolist() == pytest.approx(found["baselines"]["MAE"].tolist())
    at = found["error-at-lead"].set_index("forecaster")["24 h"][MODELS]
    assert found["spread-by-lead"]["24 h"][0] == pytest.approx((at.max() - at.min()) / at.mean())
    stored = [Summary.read(results.dir(run) / "summary.json").errors for run in results.runs[:8:4]]
    extremes = found["extremes"].set_index("forecaster").loc["mtgode"]
    assert extremes["other MAE"] == pytest.approx(np.mean([errors.other_mae for errors in stored]))
    assert extremes["extreme ÷ other"] == pytest.approx(
        np.mean([e.extreme_mae / e.other_mae for e in stored])
    )
    assert not (found["extremes"]["bias on extremes"].abs() > found["extremes"]["extreme MAE"] + 1e-9).any()
    nrmse = Reference.read(results.dir(results.runs[0]) / "reference.json").baselines["persistence"].nrmse_at
    horizons = found["valid-horizon-0.5"].set_index("forecaster")["temperature"]
    assert horizons["persistence"] == np.argmax(np.array(nrmse) > 0.5) > 0
    best = found["baselines"].set_index("forecaster")["MAE"].idxmin()
    assert found["leaders"].set_index("variable")["mean error"]["temperature"] == best


def test_station_statistics_agree_with_scipy(results):
    found = tables(results)
    errors = found["stations-temperature"]
    expected = stats.spearmanr(errors["mtgode"], errors["agcrn"]).statistic
    assert found["station-correlations"]["temperature"][0] == pytest.approx(expected)
    coast, inland = (errors["agcrn"][errors["coastal"] == side] for side in (True, False))
    row = found["coast"].set_index("model").loc["agcrn"]
    assert (row["median, coastal"], row["p"]) == pytest.approx(
        (coast.median(), stats.mannwhitneyu(coast, inland).pvalue)
    )


def test_blanks_come_with_reasons(results):
    labels = tables(results)["labels"].set_index("label")
    assert labels.loc["precipitation"].drop(columns=["forecaster", "n"]).isna().all(axis=None)
    assert labels["PR-AUC sd"].isna().all() and labels.loc["humidity", "PR-AUC"].notna().all()
    for reason in (
        "no pressure to score",
        "No test window holds a positive of precipitation",
    ):
        assert reason in prose(results)
    edit(
        results,
        Reference,
        lambda it, _: setattr(
            it.dataset, "stations", [replace(s, coastal=None) for s in it.dataset.stations]
        ),
    )
    assert "no coastal-inland test" in prose(results) and "coast" not in tables(results)


@pytest.mark.parametrize(("calendar", "lift", "verdict"), [(0.0, 1.15, "pass"), (1.0, 1.16, "FAIL")])
def test_each_rule_passes_or_fails(results, calendar, lift, verdict):
    def change(reference, _):
        for name in reference.labels.keys() - {"precipitation"}:
            reference.labels[name].relative_lift = lift
            baseline = reference.labels[name].baselines["calendar"]
            baseline.pooled = replace(baseline.pooled, pr_auc=calendar)

    edit(results, Reference, change)
    rules = tables(results)["rules"].set_index("label")["result"]
    assert rules["humidity"].tolist() == [verdict, verdict, "pass"] and rules["mean of labels"] == verdict
    assert rules["precipitation"].tolist()[:2] == ["no positives to judge by"] * 2
    assert (
        ("No model beats the calendar" in prose(results))
        == ("are suspect" in prose(results))
        == (verdict == "FAIL")
    )


@pytest.mark.parametrize("kept", [0, 1, 3, 9])
def test_an_unfinished_campaign(results, kept):
    for run in results.runs[kept:]:
        run.state, run.attempts = State.PENDING, []
    assert ("baselines" in tables(results)) == bool(kept)
    assert ("rules" in tables(results)) == (kept == 9)


def test_a_lost_summary_is_named(results):
    (results.dir(results.runs[0]) / "summary.json").unlink()
    assert "cannot be read: r0" in prose(results)
    assert tables(results)["baselines"]["n"][:2].tolist() == [1, 2]


def test_only_the_same_test_windows_are_compared(results):
    for run in results.runs:
        run.params["test_stride"] = 7 if run.params["model"] == "agcrn" else 14
    found = tables(results)
    assert found["baselines"].groupby("target").head(1)["forecaster"].tolist() == MODELS
    assert "scored on different test sets" in summary(results)


def test_a_search_shows_no_test_score(results):
    results.groups = {"regression": replace(results.groups["regression"], select="val_loss")}
    assert list(tables(results)) == ["split"]


def test_the_first_screen_has_the_data_the_baselines_and_the_caveats(results):
    def change(reference, _):
        for errors in reference.baselines.values():
            errors.mae = 0.001 if errors is reference.baselines["calendar_mean"] else errors.mae
        if reference.labels:
            reference.labels["humidity"].train_rate = 0.9

    edit(results, Reference, change)
    said = summary(results)
    for words in (
        "on the 8 stations in ",
        "/data (training ",
        "shortened to one window in 7",
        "the baseline calendar mean has the lowest MAE, 0.00100 °C",
        "humidity from 90.0% to ",
    ):
        assert words in said
    with (results.folder.report / "tables/detection-ranks.csv").open(encoding="utf-8") as file:
        ranks = {row["name"]: float(row["mean"]) for row in csv.DictReader(file)}
    assert ranks["calendar"] == pytest.approx(results.runs[-1].metrics["calendar_pr_auc"])


def test_synthetic_data_and_a_stride_that_skips_hours_are_called_out(results):
    edit(results, Reference, lambda it, _: setattr(it.dataset, "synthetic", True))
    for run in results.runs:
        run.params["stride"] = 36
    said = summary(results)
    assert "one window in 36" in said and "the data is synthetic" in said and "only 2 of the day's 24" in said


def test_a_cell_that_lost_a_seed_leads_under_no_criterion(results):
    edit(
        results,
        Summary,
        lambda it, run: it.errors and run.params["model"] == "agcrn" and setattr(it.errors, "mae", 0),
    )
    assert tables(results)["leaders"]["mean error"][0] == "agcrn"
    made_up.fail(results, made_up.find(results, 2, model="agcrn", target="temperature"), "diverged")
    assert tables(results)["leaders"]["mean error"][0] != "agcrn"


def move(results, stations):
    edit(results, Reference, lambda it, _: setattr(it.dataset, "stations", stations))


def test_headline_figures_stand_beside_ours_on_a_saws_network(results):
    move(results, [Station(f"000000{n} 1", "made up", -30, 25 + n / 10) for n in range(8)])
    found = tables(results)
    beside = found["published-mae"].set_index("forecaster")
    expected = {"agcrn": 2.197, "mtgode": 2.108, "persistence": 5.318, "training mean": 5.005}
    assert beside["published"].to_dict() == expected
    assert beside["ours"]["agcrn"] == found["baselines"].set_index("forecaster")["MAE"]["agcrn"]
    assert found["published-pr-auc"]["published"][0] == 0.167 and "may differ" in prose(results)
    move(results, [Station(f"SFM0006849{n}", "NOAA's", -30, 25) for n in range(8)])
    assert "published-mae" not in tables(results)


def test_all_published_tables_need_the_studys_own_stations(results, shared, monkeypatch):
    monkeypatch.setenv("CAMPAIGN_PUBLISHED", str(folder := shared / "data/published"))
    assert "published-mae" not in tables(results)
    rows = list(csv.DictReader((folder / "saws_stations.csv").read_text().splitlines()))
    placed = [Station("x", "", float(row["latitude"]) + 4e-4, float(row["longitude"])) for row in rows[:4]]
    move(results, placed + [Station(row["climate_number"], "", 0, 0) for row in rows[4:8]])
    assert "include 8 of the study's 32" in prose(results)
    assert len(tables(results)["published-mae-at-lead"]) == 4 * 6
    figures, _ = quoted.quoted(placed)
    assert quoted.HEADLINES.items() <= figures.items()


def test_unreadable_published_tables_are_named(results, tmp_path, monkeypatch):
    monkeypatch.setenv("CAMPAIGN_PUBLISHED", str(tmp_path))
    assert "saws_stations.csv cannot be read" in prose(results)


def test_equal_models_tie(results):
    first = Summary.read(results.dir(results.runs[0]) / "summary.json").errors
    edit(results, Summary, lambda it, _: setattr(it, "errors", it.errors and first))
    edit(results, Reference, lambda it, _: setattr(it, "baselines", dict.fromkeys(it.baselines, first)))
    assert tables(results)["leaders"]["mean error"][0] == "all tie"


def rate_diagnostic(tmp_path, rates):
    def score(seed, lr):
        return dict(zip(["best_epoch", "first_val_loss", "val_loss"], rates[lr], strict=True))

    group = Group("rates", "stations.regression", {"lr": list(rates)}, "val_loss")
    return made_up.add(made_up.empty(tmp_path), group, [42], score)


def test_the_rate_diagnostic_picks_the_studys_rate(tmp_path):
    rates = {0.01: (1, 0.573, 0.573), 0.009: (2, 0.6, 0.472), 0.003: (3, 0.4, 0.331), 0.001: (18, 0.4, 0.336)}
    results = rate_diagnostic(tmp_path, rates | {0.002: (9, 0.3, 0.295), 0.1: (9, 1, 0.1)})
    made_up.fail(results, results.runs[-1], "diverged")
    verdicts = ["best too early"] * 2 + ["healthy"] * 2 + ["too little gain", "diverged"]
    assert tables(results)["rates"]["verdict"].tolist() == verdicts
    assert "picks 0.003, with validation loss 0.331: 42% below" in prose(results)
    results.runs[3].state = State.RUNNING
    assert "picks no rate until" in prose(results)


def test_no_healthy_rate(tmp_path):
    assert "no rate is healthy" in summary(rate_diagnostic(tmp_path, {0.01: (1, 0.5, 0.5)}))

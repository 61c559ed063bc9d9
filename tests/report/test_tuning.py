"""What the report gives people who tune, and those who compare groups and campaigns."""

import json
import math

import numpy as np
import pytest
from made_up_results import add, empty, find, of_values

from campaign import InputError
from campaign.report import Benchmark, Rival, Study, cells
from campaign.report.sections.tuning import importance
from campaign.state.records import Group

GRID = {"lr": [0.001, 0.01, 0.1], "width": [16, 32, 64], "optimiser": ["adam", "sgd"]}


def test_a_search_has_its_pictures_and_importances(tmp_path, collect):
    def score(seed, lr, width, optimiser):
        return abs(math.log10(lr) + 2.2) + 16 / width / 2

    results = add(empty(tmp_path), Group("s", "", GRID, "val", select="val"), [0], score)
    for run in results.runs:
        rows = (
            {"progress": {"step": at, "loss": 1 / at, "grad norm": at, "val": 2 / at}} for at in (1, 2, 3)
        )
        results.folder.record(run.id, 1).write_text("".join(json.dumps(row) + "\n" for row in rows))
    report = collect(results, figures=True)
    shares = {row["parameter"]: float(row["importance"]) for row in report.rows("tables/s-importance.csv")}
    assert shares["lr"] > shares["width"] > shares["optimiser"] == 0
    assert all(f">{axis}<" in report.text("figures/s-parameters.svg") for axis in GRID)
    heat = report.text("figures/s-heat-map.svg")
    assert ">0.3250<" in heat and ">optimiser<" not in heat
    assert "settings finished" in report.text("figures/s-progress.svg")
    assert all(f">{name}<" in report.text("figures/s-curves.svg") for name in ("loss", "grad norm", "val"))


def test_many_levels_earn_a_parameter_no_importance_by_chance():
    rng = np.random.default_rng(0)
    shares = []
    for _ in range(50):
        real, idle = rng.integers(0, 2, 30), rng.integers(0, 8, 30)
        shares.append(importance([np.eye(2)[real], np.eye(8)[idle]], real + rng.normal(0, 0.5, 30)))
    real, idle = np.mean(shares, axis=0)
    assert real > 0.3 and idle < 0.05
    assert np.isnan(importance([np.eye(3), np.eye(3)], np.arange(3.0))).all()


def test_thirty_random_trials_show_which_continuous_parameter_matters(tmp_path, collect):
    names = ["lr", "wd", "dropout", "momentum"]
    drawn = np.random.default_rng(0).uniform(-3, 0, (30, 4))
    results = add(
        empty(tmp_path), Group("s", "", {"at": range(30)}, "val", select="val"), [0], lambda *_, at: at
    )
    for run, point in zip(results.runs, drawn.tolist(), strict=True):
        run.params = {name: 10**power for name, power in zip(names, point, strict=True)}
        run.attempts[0].metrics["val"] = abs(point[0] + 1) + point[1] / 100
    results.groups["s"].grid = {name: [run.params[name] for run in results.runs] for name in names}
    first, *others = collect(results).rows("tables/s-importance.csv")
    assert first["parameter"] == "lr" and float(first["importance"]) > 0.5
    assert all(float(row["importance"]) < 0.05 for row in others)


def noisy(mean):
    return lambda seed, **point: mean + point.get("lr", 0) + 10 * (point.get("data") == "big") + seed / 100


def test_a_baseline_with_its_own_script_stands_beside_the_method(tmp_path, collect):
    method = Group("method", "", {"lr": [0.1, 0.101], "data": ["small", "big"]}, "loss", compare="lr")
    results = add(empty(tmp_path), method, range(5), noisy(1))
    alone = collect(results).rows("comparisons.csv")
    add(results, Group("simple", "", {"data": ["small", "big"]}, "loss"), range(5), noisy(2))
    add(results, Group("unrelated", "", {}, "loss", "max"), range(5), noisy(0))
    report = collect(results)
    rows = report.rows("tables/across-loss.csv", data="big")
    assert [row["name"] for row in rows] == ["method: lr=0.1", "method: lr=0.101", "simple"]
    assert "Across method and simple, the lowest loss goes to method: lr=0.1" in report.summary
    # A pair within a group keeps its one verdict.
    assert {row["b"] for row in report.rows("tables/across-loss-pairs.csv")} == {"simple"}
    assert report.rows("comparisons.csv") == alone


def test_a_search_meets_others_with_its_winner_only(tmp_path, collect):
    search = Group("search", "", {"lr": [0.1, 0.2]}, "loss", select="val")
    results = add(empty(tmp_path), search, [0], lambda seed, lr: {"val": lr, "loss": 5 - lr})
    other = add(empty(tmp_path, "other"), Group("g", "", {}, "loss"), [0], lambda seed: 4.85)
    rows = collect(results, others=[other]).rows("tables/across-loss.csv")
    assert [(row["name"], row["mean"]) for row in rows] == [("other", "4.85"), ("trial: lr=0.1", "4.9")]


def test_campaigns_on_different_data_say_so(tmp_path, collect):
    both = [
        add(empty(tmp_path, name), Group("g", "", {}, "loss"), range(3), noisy(len(name)))
        for name in ("ab", "xyz")
    ]
    for results in both:
        for run in results.runs:
            run.attempts[0].data = {"data": results.name}
    assert "the groups read different data" in collect(both[0], others=both[1:]).summary


def test_campaigns_with_nothing_in_common_are_refused_before_anything_is_written(tmp_path, collect):
    results = of_values(tmp_path, {"aa": [1]})
    other = add(empty(tmp_path, "other"), Group("g", "", {}, "accuracy", "max"), [0], lambda seed: 1)
    with pytest.raises(InputError, match=r"share no metric.*loss \(min\).*accuracy \(max\)"):
        collect(results, others=[other])
    with pytest.raises(InputError, match="named twice"):
        collect(results, others=[results])
    assert not results.folder.report.exists()


@pytest.mark.parametrize(
    ("swing", "verdict"),
    [(0.01, "holds over seeds and other years"), (3, "holds over seeds but may not survive")],
)
def test_a_studys_baselines_are_ranked_and_its_blocks_resampled(tmp_path, collect, swing, verdict):
    results = of_values(tmp_path, {"net": [1.9, 1.91, 1.92, 1.93, 1.94]})
    weather, weights = np.tile([-1.0, 1], 10), np.ones(20)

    def hook(results):
        rivals = [
            Rival("net", cells(results, "g")[0], blocks=(1.92 + weather * (1 + swing), weights)),
            Rival("weak", score=6, baseline=True, blocks=(6 + weather, weights)),
            Rival("ridge", score=2, baseline=True, blocks=(2 + weather, weights)),
        ]
        yield Study(
            "g", [Benchmark("test", rivals, unit="°C")], "made-up data", "MAE", elsewhere="other years"
        )

    report = collect(results, {"mine": hook})
    assert (
        "net has the lowest MAE, 1.920 °C, against 2.00 °C for the best baseline, ridge (a gap of 4.0%)"
        in report.summary
    )
    assert (
        verdict in report.row("tables/g-pairs.csv", a="net", b="ridge")["verdict"]
        and f"the lead {verdict}" in report.summary
    )
    assert [row["name"] for row in report.rows("tables/g-ranks.csv")] == ["net", "ridge", "weak"]
    assert report.row("tables/g-winners.csv")["run"] == find(results, 0).id


@pytest.mark.parametrize(
    ("ridge", "said"),
    [
        (
            1,
            "1.00, against 2.020 for the best model, one (a gap of 102%); the lead over that model holds",
        ),
        (9, "That beats the best baseline, ridge (9.00), by 78%, which holds over seeds"),
    ],
)
def test_groups_that_meet_are_set_against_their_baseline(tmp_path, collect, ridge, said):
    results = empty(tmp_path)
    for name, mean in (("one", 2), ("two", 3)):
        add(results, Group(name, "", {}, "loss"), range(5), noisy(mean))

    def hook(results):
        for name in results.groups:
            rivals = [Rival(name, *cells(results, name)), Rival("ridge", score=ridge, baseline=True)]
            yield Study(name, [Benchmark("test", rivals)])

    across = " ".join(collect(results, {"mine": hook}).page.summary[1:3])
    assert across.startswith("Across one and two") and said in across.partition("In one")[0]

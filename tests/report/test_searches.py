"""Searches, folds and stages in the report."""

import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_results import add, empty, fail, find

from campaign.report import Benchmark, Rival, Study, cells
from campaign.report.analysis import analyse
from campaign.state import ranking
from campaign.state.records import Group, State


def search(path, scores, pruned=(), space=None, **options):
    """A trial for each lr in `scores`, in that order. They end in the opposite order."""
    how = {"space": {"lr": space or {"log": [0.001, 1]}}, "prune": True}
    group = Group("tune", "", {"lr": list(scores)}, "val", select="val", search=how, sample=9, **options)
    results = add(empty(path), group, [0], lambda seed, lr: scores[lr])
    for trial, run in enumerate(results.runs):
        run.trial, run.chosen = trial, run.params
        run.attempts[0].pruned = trial in pruned
        run.attempts[0].flags = {"pruned": ""} if trial in pruned else {}
        run.attempts[0].ended -= trial
    return results


def test_a_pruned_trial_is_no_failure_and_has_no_score(tmp_path, collect):
    report = collect(search(tmp_path, {0.5: 3, 0.01: 0.1, 0.1: 2, 0.002: 4}, pruned=[1]), figures=True)
    assert "lr=0.1 has the lowest val, 2.00" in report.summary and "4 trials of lr" in report.summary
    assert report.page.summary[-1] == "No run failed; 1 unpromising run was pruned."
    assert report.rows("failures.csv") == [] and not (report.path / "tables/missing.csv").exists()
    assert report.row("cells.csv", lr="0.01")["mean"] == ""
    row = report.row("runs.csv", trial="1")
    assert (row["val"], row["flag"]) == ("", "pruned")
    text = report.text("report.md")
    assert "The best was number 2. A grey tick is a pruned trial." in text and "red cross" not in text
    assert "no result for" not in text and "0.001 to 1 (log)" in text


@pytest.mark.parametrize(("best", "at_edge"), [(0.01, False), (0.0011, True)])
def test_the_edge_of_a_search_is_that_of_its_space(tmp_path, collect, best, at_edge):
    summary = collect(search(tmp_path, {0.5: 3, best: 1, 0.1: 2})).summary
    assert ("at the edge of the space" in summary) == at_edge


def test_a_search_that_its_command_ignores_gets_no_verdict(tmp_path, collect):
    results = search(tmp_path, {0.5: 1, 0.2: 1, 0.1: 1}, unseen=["lr", "wd"])
    results.groups["tune"].grid["wd"] = [0, 1, 2]
    for run in results.runs:
        run.params["wd"] = run.trial
    summary = collect(results).summary
    assert "identical across lr and wd, which the command does not mention" in summary


def folds(path, **options):
    """`lucky` has the best fold and the worse mean."""
    scores = {"lucky": [0, 5, 7], "steady": [2, 3, 4]}
    grid = {"model": list(scores), "fold": [0, 1, 2]}
    group = Group("cv", "", grid, "loss", average_over=["fold"], **options)
    return add(empty(path), group, [1, 2], lambda seed, model, fold: scores[model][fold] + seed / 10)


@pytest.mark.parametrize("compare", [None, "model", "fold"])
def test_folds_are_averaged_and_are_no_seeds(tmp_path, collect, compare):
    report = collect(folds(tmp_path, compare=compare))
    assert "steady has the lowest loss, 3.15, against 4.15 for lucky" in report.summary
    cell = report.row("cells.csv", model="steady")
    assert (cell["n"], cell["expected"]) == ("2", "2") and "fold" not in cell
    assert [row["fold"] for row in report.rows("tables/cv-winners.csv", cell="steady")] == ["0", "1", "2"]
    assert len(report.rows("tables/cv-runs.csv")) == 12


def test_a_seed_counts_only_with_all_its_folds(tmp_path, collect):
    results = folds(tmp_path)
    for run in results.runs:
        if run.params["model"] == "lucky" and run.params["fold"]:
            run.state, run.attempts = State.PENDING, []
    assert "steady has a mean loss of 3.15" in collect(results).summary
    assert [each.point for each in ranking.ranked(results.groups["cv"], results.runs)] == [
        {"model": "steady"}
    ]


def test_a_studys_baselines_are_averaged_over_the_same_folds(tmp_path, collect):
    def hook(results):
        def test(fold):
            rivals = [Rival("", cell) for cell in cells(results, "cv") if cell.point["fold"] == fold]
            return Benchmark(fold, [*rivals, Rival("ridge", score=[9, 0, 0][fold], baseline=True)])

        yield Study("cv", [test(fold) for fold in range(3)])

    assert "the baseline ridge has the lowest loss, 3.00" in collect(folds(tmp_path), {"h": hook}).summary


@given(
    st.lists(
        st.sampled_from([1.0, 2.0, 0.1, 0.7, math.nan, "pruned", "error", *State]), min_size=1, max_size=13
    ),
    st.sampled_from(["min", "max"]),
)
def test_the_reports_leader_is_that_of_top_and_best_of(tmp_path_factory, fates, goal):
    group = Group("g", "", {"x": [1, 2, 3], "fold": [0, 1]}, "loss", goal, average_over=["fold"])
    results = add(empty(tmp_path_factory.mktemp("top")), group, [0, 1], lambda seed, **_: 1)
    for at, run in enumerate(results.runs):
        match fate := fates[at % len(fates)]:
            case float():
                run.attempts[0].metrics["loss"] = fate
            case "pruned":
                run.attempts[0].pruned = True
            case "error":
                fail(results, run, fate)
            case _:
                run.state = fate
    [analysis], best = analyse(results), ranking.ranked(group, results.runs)
    ranked = [each for some in analysis.rankings for each in some.ranked]
    assert [each.mean for each in ranked] == pytest.approx([each.score for each in best])
    if best:
        assert analysis.winner(analysis.cells).point == best[0].point
        assert best[0].point in [each.cell.point for each in analysis.rankings[0].leaders]


def test_the_first_screen_of_a_paper_has_its_search_and_its_final_runs(tmp_path, collect):
    results = empty(tmp_path)
    add(results, Group("prepare", "", {}), [0], lambda seed: {"rows": 9})
    tune = Group("tune", "", {"data": ["aa", "bb"], "lr": [1, 2, 3]}, "val", select="val")
    add(results, tune, [0], lambda seed, data, lr: abs(lr - {"aa": 2, "bb": 3}[data]) + len(data))
    final = Group("final", "", {"data": ["aa", "bb"]}, "val", best_of="tune", inherits=["lr"])
    add(results, final, [1, 2, 3], lambda seed, data: seed)
    report = collect(results)
    assert "In prepare" not in report.summary and "Across" not in report.summary
    assert re.search(
        r"goes to lr=2 for aa .* lr=3 for bb", report.summary
    )  # a winner where `best_of` takes one
    assert report.row("tables/tune-winners.csv", data="bb")["run"] == find(results, 0, data="bb", lr=3).id
    assert "In final, which repeats the winner of tune," in report.summary

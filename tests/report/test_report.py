import math
import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from made_up_results import FACTORS, MODELS, add, empty, fail, find, log, of_values, study
from pytest import approx

from campaign.report import compare
from campaign.report.tables import runs_table
from campaign.state.records import Cause, Group, Outcome, State, Worker


@pytest.fixture(scope="module")
def report(tmp_path_factory, collect):
    results = study(tmp_path_factory.mktemp("study"))
    results.note = "The data are made up."
    results.groups["regression"].note = "The corners differ in more than two ways."
    for run in results.runs:
        log(results, run, [0.8] * 3 if run.flags else [0.7, 0.5, 0.4])
    return collect(results, figures=True)


def test_the_csvs_have_their_columns_and_rows(report):
    for name, columns, rows in [
        ("runs.csv", "id group seed state attempts flag model target test_mae", 160),
        ("cells.csv", "group model target metric n expected mean sd cv iqm low high", 16),
        ("failures.csv", "id group seed attempt cause detail", 1),
        ("comparisons.csv", "group target a b p_a_beats_b low high separates", 24),
    ]:
        found = report.rows(name)
        assert set(columns.split()) <= set(found[0]) and len(found) == rows


def test_a_collapsed_run_is_flagged_kept_and_shown_with_its_influence(report):
    assert report.row("runs.csv", flag="collapsed")["test_mae"] == "5.003"
    assert report.row("failures.csv")["cause"] == "collapsed"
    cell = report.row("cells.csv", model="clcrn", target="temperature")
    assert [float(cell[name]) for name in ("n", "mean", "sd", "iqm")] == approx(
        [10, 2.4101, 0.9114, 2.127], abs=5e-5
    )
    influence = report.row("tables/regression-influence.csv")
    assert [float(influence[name]) for name in ("shift", "widest gap", "rank", "rank without")] == approx(
        [0.2881, 0.148, 4, 2]
    )
    assert "Seed 50 of clcrn / temperature is flagged (collapsed)" in report.findings
    assert "seed 50: 5.003" in report.text("figures/regression-seeds.svg")
    assert "flagged or diverged" in report.text("figures/regression-curves.svg")


def test_the_findings_come_from_the_numbers(report):
    # The collapse puts clcrn last by its mean, yet its other seeds are as good as the leader's.
    assert (
        "For temperature, mtgode has the lowest test_mae, 2.108, against 2.197 for agcrn; "
        "the lead over clcrn is not confirmed by 10 seeds."
    ) in report.findings
    assert "Without the flagged runs, the effect of learned graph is" in report.findings
    clean = report.row(
        "tables/regression-factorial.csv", effect="interaction", basis="mean without flagged runs"
    )
    assert 100 * float(clean["share"]) == approx(-5.14, abs=0.005)
    assert re.search("differ in sign on .*interaction for temperature", report.findings)
    effects = report.rows("tables/regression-factorial.csv", effect="interaction", basis="mean")
    assert [100 * float(row["share"]) for row in effects] == approx([1.45, -4.54, -4.81, -3.35], abs=0.005)


def test_the_html_is_self_contained_and_every_link_leads_somewhere(report):
    html, markdown = report.text("report.html"), report.text("report.md")
    assert all(source.startswith("data:") for source in re.findall('src="([^"]*)"', html))
    for link in re.findall('href="([^"]*)"', html) + re.findall(r"\]\((.*?)\)", markdown):
        assert f'id="{link[1:]}"' in html if link.startswith("#") else (report.path / link).is_file()
    for text in (html, markdown):
        assert text.index("The data are made up.") < text.index("160 runs") < text.index("The corners differ")
    assert html[: html.index("</header>")].count("<img") == 1
    assert "seeds needed" not in markdown.lower() and "GPU-hours lost" not in markdown
    for name in ("seeds", "cv", "interaction", "curves"):
        assert ElementTree.parse(report.path / f"figures/regression-{name}.svg").getroot().tag.endswith("svg")
        assert (report.path / f"figures/regression-{name}.pdf").read_bytes().startswith(b"%PDF")


def test_a_missing_seed_is_named_and_nothing_stands_in(tmp_path, collect):
    results = of_values(tmp_path, {"aa": [1, 2, 3, 4], "bb": [5, 6, 7, 8], "cc": [9, math.nan, None, None]})
    fail(results, find(results, 3, model="aa"), "timeout")
    report = collect(results)
    short, single = (report.row("cells.csv", model=model) for model in ("aa", "cc"))
    assert (short["n"], short["expected"], short["mean"], short["reason"]) == (
        "3",
        "4",
        "2.0",
        "seed 3 failed (timeout)",
    )
    assert [single[name] for name in ("mean", "sd", "cv", "low")] == ["9.0", "", "", ""]
    assert single["reason"] == "one seed shows no spread; seed 1 reported nan; seeds 2, 3 pending"
    pair = report.row("comparisons.csv", a="aa", b="cc")
    assert (pair["separates"], pair["p_value"]) == ("", "") and "lost seeds" in pair["reason"]
    assert "unfinished" in report.summary and "seed 3 failed (timeout)" in report.summary


def test_ties_and_one_seed_crown_nobody(tmp_path, collect):
    assert "aa and bb tie" in collect(of_values(tmp_path, {"aa": [1, 1, 1], "bb": [1, 1, 1]})).summary
    assert (
        "cannot be told from luck with one seed"
        in collect(of_values(tmp_path, {"aa": [1], "bb": [2]})).summary
    )


def test_three_seeds_that_do_not_overlap_can_still_be_luck(tmp_path, collect):
    report = collect(of_values(tmp_path, {"aa": [1, 2, 3], "bb": [4, 5, 6]}, goal="max"))
    assert (
        "bb has the highest loss, 5.0, against 2.0 for aa; the lead is not confirmed by 3 seeds"
        in report.summary
    )
    pair = report.row("comparisons.csv")
    assert (pair["p_a_beats_b"], pair["separates"]) == ("0.0", "False") and float(pair["high"]) > 0.5
    assert "IQM" not in report.text("report.md").partition("## Methods")[0]


def test_a_gap_of_three_sds_is_found_with_ten_seeds_among_many_pairs(tmp_path, collect):
    rng = np.random.default_rng(0)
    samples = {
        name: rng.normal(10 - 3 * (name == "best"), 1, 10) for name in ("aa", "bb", "cc", "dd", "best")
    }
    report = collect(of_values(tmp_path, samples))
    assert re.search("best has the lowest loss.*the lead holds over seeds", report.summary)
    assert [row["b"] for row in report.rows("comparisons.csv", separates="True")] == ["best"] * 4


def test_equal_settings_seldom_get_any_verdict_in_a_whole_group(tmp_path):
    rng = np.random.default_rng(1)
    group = Group("g", "", {"model": MODELS, "data": ["xx", "yy", "zz"]}, "loss", compare="model")
    results = add(empty(tmp_path), group, range(10), lambda seed, **_: 0)
    trials = [compare(results, "g", lambda run: rng.normal()).pairs["separates"].any() for _ in range(100)]
    assert sum(trials) <= 5


@pytest.mark.parametrize("fate", ["nan", "diverged", "error"])
@pytest.mark.parametrize("options", [{"select": "loss"}, {"compare": "lr"}, {}])
def test_a_cell_cannot_win_on_its_survivors(tmp_path, collect, fate, options):
    group = Group("s", "", {"lr": [0.01, 0.1, 1]}, "loss", **options)
    results = add(empty(tmp_path), group, range(4), lambda seed, lr: 2 - lr + seed / 1000)
    for seed in range(3):
        if fate == "nan":
            find(results, seed, lr=1).attempts[0].metrics["loss"] = math.nan
        else:
            fail(results, find(results, seed, lr=1), fate)
    report = collect(results)
    assert "lr=0.1 has the lowest loss" in report.summary and "edge" not in report.findings
    assert "lr=1 scored better but cannot win, as seeds 0..2" in report.summary
    assert {row["separates"] for row in report.rows("comparisons.csv", b="1")} <= {""}
    assert report.row("tables/s-winners.csv")["folder"] == str(results.dir(find(results, 0, lr=0.1)))


def test_a_lost_seed_stops_a_verdict_for_its_cell_but_not_against_it(tmp_path, collect):
    samples = {"aa": [1, 1.01, 1.02, math.nan], "bb": [2, 2.01, 2.02, 2.03], "cc": [3, 3.01, 3.02, math.inf]}
    results = of_values(tmp_path, samples)
    assert [row["separates"] for row in collect(results).rows("comparisons.csv")] == ["", "", "True"]
    assert compare(results, "g", "loss").leaders["leaders"][0] == ["bb"]
    assert "nothing wins" in collect(of_values(tmp_path, {"aa": samples["aa"], "cc": samples["cc"]})).summary


def test_close_means_get_the_digits_that_tell_them_apart(tmp_path, collect):
    report = collect(of_values(tmp_path, {"aa": [1000.0011] * 2, "bb": [1000.0024] * 2}))
    assert "1,000.001, against 1,000.002" in report.findings


def test_any_function_of_a_run_can_be_compared(tmp_path):
    results = of_values(tmp_path, {"aa": [1, 2, 3], "bb": [4, 5, None]})
    found = compare(results, "g", lambda run: -run.metrics["loss"])
    assert found.leaders.loc[0, ["leaders", "gap", "seeds"]].tolist() == [["bb"], 2.5, 2]
    assert found.ranks["first_places"].tolist() == [0, 2]


def test_an_outlier_is_flagged_without_the_tasks_help(tmp_path, collect):
    results = of_values(tmp_path, {"aa": [1.01, 1.02, 0.99, 1.0, 9.0]})
    report = collect(results)
    assert runs_table(results)["flag"].tolist() == ["", "", "", "", "outlier"]
    assert report.row("failures.csv")["detail"] == "loss is 9.00, against 0.99 to 1.02 in 4 other seeds"
    assert float(report.row("cells.csv")["mean"]) == approx(2.604)


def test_failures_are_sorted_by_whose_fault_they_were(tmp_path, collect):
    results = of_values(tmp_path, {"aa": range(8)})
    runs = results.runs
    fail(
        results, runs[0], "error", "IndexError: 17 is out of range", "first\nIndexError: 17\n", recovered=True
    )
    fail(results, runs[1], "error", "IndexError: 4 is out of range", "\x1b[31mred\x1b[0m\nIndexError: 4\n")
    fail(results, runs[2], "error", "exit status 1", "no such shard\n\n", outcome=Outcome.INTERRUPTED)
    fail(results, runs[3], "node_failure", outcome=Outcome.INTERRUPTED, recovered=True)
    fail(results, runs[4], "out_of_memory")
    fail(results, runs[5], "diverged", outcome=Outcome.FINAL)
    runs[6].state, runs[6].attempts, runs[6].stopped = State.CANCELLED, [], "the first runs all failed alike"
    report = collect(results)
    assert [row["kind"] for row in report.rows("failures.csv")] == ["crash"] * 3 + [
        "cluster",
        "limit",
        "diverged",
    ]
    markdown = report.text("report.md")
    assert re.findall("^#### (.*)", markdown, re.M) == [
        "IndexError: 4 is out of range",
        "exit status 1: no such shard",
    ]
    assert "```text\nred\nIndexError: 4\n```" in markdown
    assert "1 run of g stopped: the first runs all failed alike." in report.findings


@pytest.mark.parametrize(
    "field, value, kind",
    [("code", "f00", "code"), ("data", {"d": "1"}, "data"), ("gpu", "A100", "GPU model")],
)
def test_a_cell_of_mixed_origin_is_flagged(tmp_path, collect, field, value, kind):
    results = of_values(tmp_path, {"aa": [1, 2], "bb": [3, 4]})
    setattr(results.runs[0].attempts[0], field, value)
    report = collect(results)
    assert [row["mixed"] for row in report.rows("cells.csv")] == [kind, ""]
    assert f"the seeds of g (aa) mix versions of their {kind}" in report.summary


@pytest.mark.parametrize(("checkpoint", "named"), [("saved", True), ("", False)])
def test_a_run_that_was_resumed_under_other_code_is_named(tmp_path, collect, checkpoint, named):
    results = of_values(tmp_path, {"aa": [1, 2]})
    fail(results, results.runs[0], "error", recovered=True).code = "old"
    results.runs[0].attempts[1].checkpoint = checkpoint
    assert ("run r00000 of g was resumed under other code" in collect(results).summary) == named


def test_runs_that_were_still_improving_are_counted_at_the_top(tmp_path, collect):
    results = of_values(tmp_path, {"aa": [1, 2, 3, 4, 5]})
    log(results, results.runs[0], [3, 2, 1])
    log(results, results.runs[1], [3, 1, 2])
    results.runs[2].attempts[0].metrics |= {"best_epoch": 9, "epochs": 9}
    results.runs[3].attempts[0].metrics |= {"best_epoch": 4, "epochs": 9}
    assert "2 of 4 runs were still improving at the last epoch" in collect(results).summary


def test_seeds_that_share_a_process_split_its_time(tmp_path, collect):
    results = of_values(tmp_path, {"aa": [1, 2, 3], "bb": [1, 2, 3]})
    for run in results.runs:
        run.attempts[0].shared, run.attempts[0].worker = run.params["model"] == "aa", run.params["model"]
    results.runs[0].attempts[0].ended += 1800
    hours = [float(row["run hours"]) for row in collect(results).rows("tables/cost-by-cell.csv")]
    assert hours == approx([1.5, 3])


@pytest.mark.parametrize(
    ("unseen", "samples", "flagged"),
    [
        (["model"], {"aa": [1, 2, 3], "bb": [1, 2, 3]}, 6),
        (["seed"], {"aa": [1, 1, 1], "bb": [5, 5.1, 5.2]}, 3),
        (["model", "seed"], {"aa": [1, 1.1, 1.2], "bb": [5, 5.1, 5.2]}, 0),
        ([], {"aa": [1, 1, 1], "bb": [5, 5.1, 5.2]}, 0),
    ],
)
def test_identical_results_of_a_setting_that_the_command_lacks_get_no_verdict(
    tmp_path, collect, unseen, samples, flagged
):
    report = collect(of_values(tmp_path, samples, unseen=unseen))
    assert len(report.rows("runs.csv", flag="identical")) == flagged
    assert report.row("comparisons.csv")["separates"] == ("" if flagged else "True")
    assert ("the command does not mention" in report.summary) == bool(flagged)


def test_the_way_of_training_and_the_commit_are_shown(tmp_path, collect):
    results = of_values(tmp_path, {"aa": [1, 2]})
    for run in results.runs:
        run.attempts[0].way, run.attempts[0].commit = {"summary": "CUDA graphs, 2 seeds"}, "abc1234"
    report = collect(results)
    assert report.row("tables/ways.csv", cell="aa", runs="2")["way"] == "CUDA graphs, 2 seeds"
    assert report.row("tables/versions.csv", what="git commit")["version"] == "abc1234"


def test_cost_counts_shares_of_cards_failures_and_the_queue(tmp_path, collect):
    results = of_values(tmp_path, {"aa": [1, 2]})
    fail(results, results.runs[0], "preempted", recovered=True)
    for attempt in (attempt for run in results.runs for attempt in run.attempts):
        attempt.gpus = 0.5
    results.workers = [Worker("a", job="1_0", queued=7200), Worker("b", job="1_1", queued=3600)]
    report = collect(results)
    cost = report.row("tables/cost-by-cell.csv")
    assert (cost["GPU-hours"], cost["GPU-hours lost"], cost["run hours"]) == ("1.25", "0.25", "2.5")
    assert "(20%). 2 jobs waited 3.0 h in the queue" in report.findings


@pytest.mark.parametrize("checkpoint, lost", [("new", "0.0"), ("", "0.5")])
def test_an_interruption_costs_nothing_if_the_run_resumed(tmp_path, collect, checkpoint, lost):
    results = of_values(tmp_path, {"aa": [1]})
    fail(results, results.runs[0], "timeout", recovered=True, outcome=Outcome.INTERRUPTED).advanced = True
    results.runs[0].attempts[1].checkpoint = checkpoint
    report = collect(results)
    assert report.row("tables/cost-by-cell.csv")["run hours lost"] == lost
    assert report.row("failures.csv")["kind"] == "cluster"


@pytest.mark.parametrize("compared", [None, "lr"])
def test_a_search_picks_by_validation_and_flags_the_edge(tmp_path, collect, compared):
    grid = {"lr": [0.01, 0.001, 0.1], **({} if compared else {"width": [16, 32, 64]})}
    group = Group("s", "lab:train", grid, "test", "max", compared, select="val")

    def score(seed, lr, width=32):
        return {"val": lr + abs(width - 32) + seed / 1e4, "test": 77 + lr}

    report = collect(add(empty(tmp_path), group, [0, 1], score))
    assert "lr=0.001" in report.summary and "had no part in the choice, is 77.00" in report.summary
    assert "edge of the grid in lr=0.001 (lowest), so" in report.findings
    assert "77.1" not in report.text("report.md")
    assert {row["metric"] for row in report.rows("comparisons.csv")} == ({"val"} if compared else set())


def test_groups_without_a_grid_a_metric_or_numbers(tmp_path, collect):
    results = add(empty(tmp_path), Group("plain", "", {}, "loss"), [1, 2], lambda seed: seed)
    add(results, Group("unnamed", "", {"k": [1, 2]}), [1], lambda seed, k: {"acc": k})
    add(results, Group("silent", "", {}), [1], lambda seed: {})
    add(results, Group("misspelt", "", {}, "los"), [1], lambda seed: {"loss": 1.0})
    report = collect(results)
    for sentence in (
        "the mean loss is 1.5",
        "names no metric",
        "reported no metrics",
        "Did you mean 'loss'?",
    ):
        assert sentence in report.findings
    assert [row["k"] for row in report.rows("cells.csv", group="unnamed")] == ["1", "2"]
    assert report.text("comparisons.csv").startswith("group,") and not report.rows("comparisons.csv")


def test_the_users_names_and_values_survive_beside_ours(tmp_path, collect):
    grid = {"state": [[1, 2], {"a": 1}], "mean": [1, 1.5, True], "a": [None]}
    group = Group("g", "", grid, "seed", compare="state")
    report = collect(add(empty(tmp_path), group, [7, 8], lambda seed, **_: {"seed": -seed, "mean": 3.0}))
    run = report.rows("runs.csv")[0]
    names = ("state", "param.state", "seed", "metric.seed", "mean", "metric.mean")
    assert [run[name] for name in names] == ["succeeded", "[1, 2]", "7", "-7.0", "1", "3.0"]
    pairs = report.rows("comparisons.csv", a="[1, 2]", b='{"a": 1}', **{"param.a": ""})
    assert [row["mean"] for row in pairs] == ["1", "1.5", "True"]
    assert len(report.rows("cells.csv", mean="-7.5", **{"param.mean": "1.5"})) == 2


def test_cells_that_look_alike_are_not_pooled(tmp_path, collect):
    results = of_values(tmp_path, {"aa": [1, 2], "bb": [5, 6]})
    for run in results.runs:
        run.params = {"resolved": run.params["model"]}
    assert [row["mean"] for row in collect(results).rows("cells.csv")] == ["1.5", "5.5"]


def test_with_many_values_only_the_leader_is_paired_but_holm_counts_every_pair(tmp_path, collect):
    samples = {f"m{at}": [abs(at - 30) + seed / 100 for seed in range(10)] for at in range(70)}
    report = collect(of_values(tmp_path, samples))
    pairs = report.rows("comparisons.csv")
    assert len(pairs) == 69 and {row["a"] for row in pairs} == {"m30"}
    assert float(pairs[0]["p_holm"]) == approx(float(pairs[0]["p_value"]) * math.comb(70, 2), rel=0.03)
    assert (
        "The first 60 of 70 rows" in report.text("report.md") and len(report.rows("tables/g-ranks.csv")) == 70
    )


def test_a_factorial_with_a_missing_corner_is_blank(tmp_path, collect):
    samples = dict(zip(MODELS, ([1, 2], [2, 3], [3, 4], [None, None]), strict=True))
    report = collect(of_values(tmp_path, samples, factorial=FACTORS))
    assert "no result for clcrn" in report.text("report.md") and "effect of" not in report.findings


fates = st.sampled_from(
    [0.0, 1.0, 1.0, -2.5, 3.25, 1e-30, 1e200, math.nan, math.inf, "flag", "pending", *Cause]
)


@st.composite
def campaigns(draw):
    grid = draw(
        st.sampled_from([{}, {"model": MODELS}, {"model": MODELS, "n": [1, [2]]}, {"lr": [0.1, None]}])
    )
    compared = draw(st.sampled_from([None, *grid, *grid]))
    group = Group(
        "g",
        "",
        grid,
        draw(st.sampled_from(["loss", "loss", None])),
        draw(st.sampled_from(["min", "max"])),
        compared,
        FACTORS if compared == "model" else {},
        select=draw(st.sampled_from([None, None, "loss"])),
    )
    return group, draw(st.integers(1, 5)), draw(st.lists(fates, min_size=1, max_size=11))


def check_any_campaign(path, collect, campaign, figures):
    group, seeds, cycle = campaign
    results = add(empty(path), group, range(seeds), lambda seed, **_: {})
    for at, run in enumerate(results.runs):
        fate = cycle[at % len(cycle)]
        run.attempts[0].metrics = {"loss": fate if isinstance(fate, float) else 50.0}
        run.attempts[0].flags = {"odd": ""} if fate == "flag" else {}
        log(results, run, [1.0, run.metrics["loss"]])
        if fate == "pending":
            run.state, run.attempts = State.PENDING, []
        elif isinstance(fate, Cause):
            fail(results, run, fate)
    report = collect(results, figures=figures)
    scored = sum(math.isfinite(run.metrics.get("loss", math.nan)) for run in results.runs)
    cells = report.rows("cells.csv")
    assert sum(int(row["n"]) for row in cells) == scored
    assert sum(int(row["expected"]) for row in cells) == len(results.runs)
    assert all(row["reason"] for row in cells if "" in (row["mean"], row["sd"], row["cv"], row["low"]))
    assert not re.search(r"(?<!reported )\b(nan|inf|None)\b|<NA>", report.text("report.md"))


@pytest.mark.filterwarnings("error")
@settings(max_examples=40)
@given(campaigns())
def test_any_campaign_gives_honest_blanks_and_no_traceback(tmp_path_factory, collect, campaign):
    check_any_campaign(tmp_path_factory.mktemp("any"), collect, campaign, figures=False)


@pytest.mark.filterwarnings("error")
@settings(max_examples=5, phases=[Phase.generate])  # shrinking would draw for minutes
@given(campaigns())
def test_any_campaign_can_be_drawn(tmp_path_factory, collect, campaign):
    check_any_campaign(tmp_path_factory.mktemp("any"), collect, campaign, figures=True)


def test_the_table_of_runs_needs_no_heavy_library():
    code = "import sys, campaign.report.tables; print({'matplotlib', 'scipy', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_copies_of_a_deterministic_model_are_one_result(tmp_path, collect):
    report = collect(of_values(tmp_path, {"linear": [0.10371] * 5, "repeat": [0.10397] * 5}))
    assert "0.1037, against 0.1040 for repeat; the lead is untested, as neither side varies" in report.summary
    pair, cell = report.row("comparisons.csv"), report.row("cells.csv", model="linear")
    assert (pair["n_a"], pair["separates"], pair["p_holm"], cell["low"]) == ("1", "", "", "")

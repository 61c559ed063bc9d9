"""`campaign forecast`, on one real campaign of a model in the user's own folder."""

import shutil
import sys
import tarfile
import types
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from driving import Project
from station_networks import absent, network, write

import campaign
from campaign import InputError
from campaign_jobs.stations import calibration
from campaign_jobs.stations.forecast import picture
from campaign_jobs.stations.forecast.command import forecast
from campaign_jobs.stations.forecast.ensembles import ensembles
from campaign_jobs.stations.prepare import read_arrays, write_arrays

COLUMNS = ["model", "station", "variable", "issued", "time", "lead", "mean", "low", "high"]
NUMBERS = ["mean", "low", "high"]
MODEL = """
    import torch

    class Net(torch.nn.Module):
        def __init__(self, stations, features, history, horizon, outputs, gain=1):
            super().__init__()
            self.linear = torch.nn.Linear(history * features, horizon * outputs)
            self.horizon, self.gain = horizon, gain

        def forward(self, x):
            y = self.gain * self.linear(x.transpose(1, 2).flatten(2))
            return y.unflatten(2, (self.horizon, -1)).transpose(1, 2)
"""
MANIFEST = """
    name: study
    seeds: 1..2
    resources: {gpus: 0, per_process: 2}
    params:
      data: data
      model: my_model:Net
      model_options: {gain: 2}
      features: [calendar, anomaly, threshold]
      predict: anomaly
      history: 8
      horizon: 6
      split: [2015-04-01, 2015-06-01]
      max_epochs: 2
      lr: 0.005
    groups:
      values: {task: stations.regression, params: {target: humidity}}
      extremes: {task: stations.detection}
"""


def without_last_station(values):
    values[:, -1] = np.nan
    return values


MADE = network(5, 5000, humidity=without_last_station)
MADE = replace(MADE, stations=(replace(MADE.stations[0], id="=1+1", name="$x^$"), *MADE.stations[1:]))
LAST = pd.Timestamp(MADE.times[-1], tz="UTC")


def hours(first, stop=None, **changes):
    values = {name: changes.get(name, np.copy)(series[first:stop]) for name, series in MADE.values.items()}
    return replace(MADE, start=MADE.times[first], values=values)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("user"))
    write(project.path / "data", MADE)
    project.write("my_model.py", MODEL)
    project.write("study.yaml", MANIFEST)
    project.local("--workers", "1")
    return project


@pytest.fixture
def issue(trained, tmp_path, monkeypatch):
    """Run the command on a network, or on the campaign's own data. Gives the table, and what was printed."""
    monkeypatch.setattr(picture, "draw", lambda *_: None)  # which takes most of the time

    def call(made=None, *options, folder=trained.state, out="out.csv"):
        data = ["--data", str(write(tmp_path / "recent", made))] if made else []
        arguments = [str(folder), "--out", str(tmp_path / out), *data, *options]
        said = CliRunner().invoke(forecast, arguments, catch_exceptions=False).output
        if out.endswith(".parquet"):
            return pd.read_parquet(tmp_path / out), said
        return pd.read_csv(tmp_path / out, parse_dates=["issued", "time"]), said

    return call


@pytest.fixture
def copied(trained, tmp_path):
    return Path(shutil.copytree(trained.state, tmp_path / "runs" / "study", symlinks=True))


def test_the_command_writes_a_table_and_a_picture(trained):
    said = trained("forecast", "--data", "data", "--out", "next.csv", "--station", "=1+1")
    table = pd.read_csv(trained.path / "next.csv", parse_dates=["issued", "time"])
    assert list(table) == COLUMNS and set(table["model"]) == {"my_model:Net"}
    assert set(table["issued"]) == {LAST} and set(table["lead"]) == set(range(1, 7))
    assert (table["time"] - LAST == pd.to_timedelta(table["lead"], "h")).all()
    values, chances = (
        table[table["variable"] == "humidity"],
        table[table["variable"].str.startswith("extreme_")],
    )
    assert set(values["station"]) == {"'=1+1", "S2", "S3", "S4"} and "humidity at 4 of 5 stations" in said
    assert values.eval("0 <= low < mean < high <= 100").all()
    assert (
        len(chances) == (4 * 5 - 1) * 6
        and chances["mean"].between(0, 1).all()
        and chances["low"].isna().all()
    )
    assert (trained.path / "next.png").read_bytes().startswith(b"\x89PNG")


def test_a_users_model_gets_the_report_with_its_baselines(trained):
    trained("collect")
    report = (trained.state / "report" / "report.md").read_text(encoding="utf-8")
    assert ", Net " in report and "damped anomaly" in report and "ridge" in report
    assert {"baseline_mae", "baseline_pr_auc"} <= set(pd.read_csv(trained.state / "report" / "runs.csv"))


def test_only_the_last_history_hours_count(issue):
    def with_a_gap(values):
        values = values.copy()
        values[-9:-6] = np.nan  # which hours before the window could fill
        return values

    whole, _ = issue(hours(0, temperature=with_a_gap))
    short = hours(-24, temperature=with_a_gap)
    shortest = replace(
        short, start=short.times[-8], values={name: v[-8:] for name, v in short.values.items()}
    )
    for made in (short, shortest):
        pd.testing.assert_frame_equal(issue(made)[0], whole, check_exact=True)


def silent(first, stop):
    """The last day, with no observation at any station in some of its hours."""
    day = hours(-24)
    for values in day.values.values():
        values[first:stop] = np.nan
    return day


def test_a_gap_at_the_windows_start_takes_its_first_observation(trained):
    member = ensembles(campaign.read(trained.state), print)[0].members[0]
    day = silent(-8, -6)
    x = member.inputs(replace(day, start=day.times[-8], values={n: v[-8:] for n, v in day.values.items()}))
    temperature = x[..., [0, 11]]  # its z-score and its anomaly
    assert temperature.all() and (temperature[:2] == temperature[2]).all()


def test_a_past_hour_is_forecast_as_it_was_then(issue):
    then, _ = issue(hours(4000, 4500))
    hour = pd.Timestamp(MADE.times[4499], tz="UTC").tz_convert("Africa/Johannesburg")
    again, said = issue(None, "--at", hour.isoformat())
    pd.testing.assert_frame_equal(again, then, check_exact=True)
    assert "before the test period" not in said
    assert "before the test period" in issue(None, "--at", "2015-02-01")[1]


def test_the_order_of_stations_does_not_matter(issue):
    day = hours(-24)
    turned = replace(day, stations=day.stations[::-1], values={n: v[:, ::-1] for n, v in day.values.items()})
    a, b = (issue(made)[0].set_index(COLUMNS[:6]).sort_index() for made in (day, turned))
    pd.testing.assert_frame_equal(a, b)


def test_another_station_list_is_refused_by_name(issue, tmp_path):
    a, b, c, *rest = MADE.stations
    other = (a, replace(b, id="new"), replace(c, latitude=c.latitude + 0.1), *rest)
    (tmp_path / "out.csv").write_text("yesterday's")
    for options in ([], ["--test"]):
        with pytest.raises(InputError, match="it lacks S2; it adds new; it moves, by over 5 km, S3"):
            issue(replace(MADE, stations=other), *options)
    assert (tmp_path / "out.csv").read_text() == "yesterday's"


@pytest.mark.parametrize(
    ("made", "options", "cause"),
    [
        (hours(-7), [], "needs the 8 hours from"),
        (silent(-8, -1), [], "No station has an observation from 2015-07-28 00:00 to 2015-07-28 06:00"),
        (None, ["--at", "2030-01-01"], "The data runs from 2015-01-01 00:00"),
        (None, ["--at", "01/02/2015"], "write a time as"),
        (None, ["--at", "2015-07-01T12:00+05:30"], "not a whole hour"),
        (None, ["--station", "S9"], "there are forecasts for"),
        (None, ["--test", "--at", "2015-07-01"], "takes no --at"),
        (None, ["--out", "next.xlsx"], "must end in .csv or .parquet"),
        (hours(-24), ["--test"], "The test period runs from 2015-06-01 00:00"),
        (hours(-24, humidity=absent), ["--only", "group=values"], "no recent value"),
    ],
)
def test_bad_requests_name_their_cause(issue, made, options, cause):
    with pytest.raises(InputError, match=cause):
        issue(made, *options)


def test_a_data_set_is_not_overwritten(issue):
    with pytest.raises(InputError, match="part of a data set"):
        issue(hours(-24), out="recent/stations.csv")


def test_a_variable_that_no_station_reports_is_not_forecast(issue):
    table, said = issue(hours(-24, precipitation=absent))
    assert "No station has precipitation" in said and table["variable"].nunique() == 4


def test_the_export_repeats_each_runs_score_and_the_ensemble_is_their_mean(trained, issue):
    def export(*terms):
        options = [word for term in ("group=values", *terms) for word in ("--only", term)]
        return issue(None, "--test", "--every", "1", *options, out="test.parquet")[0]

    seeds = [export(f"seed={seed}") for seed in (1, 2)]
    scores = campaign.load(trained.state).query("group == 'values'").sort_values("seed")["test_mae"]
    assert [(each["mean"] - each["observed"]).abs().mean() for each in seeds] == pytest.approx(
        list(scores), rel=1e-3
    )
    both = export()
    inside = (seeds[0]["high"] < 100) & (seeds[1]["high"] < 100)
    np.testing.assert_allclose(
        both[NUMBERS][inside], (seeds[0][NUMBERS] + seeds[1][NUMBERS])[inside] / 2, atol=2e-4
    )
    assert "=1+1" in set(both["station"])


def test_intervals_and_probabilities_are_calibrated_on_validation(trained):
    made, issued = MADE, np.arange(2160 + 7, 3624 - 6)
    for ensemble in ensembles(campaign.read(trained.state), note=print):
        batches = [each for each in ensemble.forecasts(made, issued) if each.variable == "humidity"]
        mean, low, high = np.concatenate([each.values for each in batches], axis=1)
        observed = np.concatenate([made.values["humidity"][each.hours] for each in batches])
        seen = ~np.isnan(observed)
        if batches[0].extreme:
            extreme = observed > np.concatenate([each.threshold for each in batches])
            assert mean[seen].mean() == pytest.approx(extreme[seen].mean(), rel=0.05)
        else:
            assert 0.89 < ((low <= observed) & (observed <= high))[seen].mean() < 0.95


def test_few_cases_fall_back_on_wider_pools():
    errors = np.random.default_rng(0).normal(size=(4000, 2, 3)) * [[1], [3]]
    errors[50:, :, 2] = np.nan
    np.testing.assert_allclose(
        calibration.interval(errors)[1], 1.645 * np.array([[1] * 3, [3] * 3]), rtol=0.06
    )
    assert calibration.log_odds(np.zeros(99), np.zeros(99, np.int8), weight=20) == (1, -np.log(20))


def test_flagged_seeds_are_left_out_and_cells_of_one_model_are_told_apart(trained):
    results, notes = campaign.read(trained.state, only=["group=values"]), []
    results.runs[0].attempts[-1].flags = {"collapsed": ""}
    [ensemble] = ensembles(results, notes.append)
    assert [member.run.seed for member in ensemble.members] == [2] and "1 (flagged collapsed)" in notes[0]
    results.runs.append(replace(results.runs[1], params=results.runs[1].params | {"lr": 1.0}))
    assert [each.name for each in ensembles(results, print)] == [
        "my_model:Net (lr=0.005)",
        "my_model:Net (lr=1.0)",
    ]
    del results.runs[1:]
    with pytest.raises(InputError, match="no run that has succeeded without a flag"):
        ensembles(results, print)


def test_a_forecast_outlives_an_edit_of_the_model_and_the_loss_of_the_training_data(trained, issue):
    before, _ = issue(hours(-24))
    try:
        trained.write("my_model.py", "raise SystemExit('half-way through an edit')")
        (trained.path / "data").rename(trained.path / "gone")
        pd.testing.assert_frame_equal(issue(hours(-24))[0], before)
    finally:
        trained.write("my_model.py", MODEL)
        (trained.path / "gone").rename(trained.path / "data")


def test_the_frozen_model_is_used_even_if_this_process_has_another_of_its_name(issue, monkeypatch):
    """As it has of campaign_models, which an upgrade may change."""
    before, _ = issue(hours(-24))
    monkeypatch.setitem(sys.modules, "my_model", newer := types.ModuleType("my_model"))
    pd.testing.assert_frame_equal(issue(hours(-24))[0], before)
    assert sys.modules["my_model"] is newer


def test_weights_that_no_longer_fit_their_class_are_refused(issue, copied):
    for path in copied.glob("code/*/my_model.py"):
        text = path.read_text().replace("self.linear", "self.layer")
        path.unlink()
        path.write_text(text)
    with pytest.raises(InputError, match=r"do not fit my_model:Net.*layer\.weight"):
        issue(folder=copied)


def test_a_lost_saved_model_is_made_again_only_from_the_same_data(trained, issue, copied):
    before, _ = issue(hours(-24))
    for path in copied.glob("runs/*/model.npz"):
        path.write_bytes(path.read_bytes()[:999])
    original = (trained.path / "data/observations.parquet").read_bytes()
    try:
        write(trained.path / "data", hours(0, temperature=lambda values: values + 1))
        with pytest.raises(InputError, match="no longer holds what it was trained on"):
            issue(hours(-24), folder=copied)
    finally:
        (trained.path / "data/observations.parquet").write_bytes(original)
    pd.testing.assert_frame_equal(issue(hours(-24), folder=copied)[0], before)


def test_a_saved_model_of_a_later_format_is_refused(issue, copied):
    path = next(copied.glob("runs/*/model.npz"))
    write_arrays(path, read_arrays(path) | {"description": np.array('{"format": 2}')})
    with pytest.raises(InputError, match="has format 2"):
        issue(folder=copied)


def test_the_first_releases_runs_forecast(issue, tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "stored/format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    folder = tmp_path / "runs" / "stations"
    table, _ = issue(None, "--data", str(tmp_path / "data/stations"), folder=folder)
    usable = {run.params["model"] for run in campaign.read(folder).runs if run.metrics and not run.flags}
    assert set(table["model"]) == usable > set() and np.isfinite(table["mean"]).all()

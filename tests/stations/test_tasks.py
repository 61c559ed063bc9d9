import subprocess
import sys
import types

import numpy as np
import pytest
import torch
from pydantic import ValidationError
from sklearn import metrics as sk
from station_networks import SMALL, absent, execute, network, write

from campaign import InputError, Run
from campaign_jobs.stations import detection, forecaster, regression, train
from campaign_jobs.stations.prepare import prepare
from campaign_jobs.stations.summary import Reference, Summary
from campaign_jobs.stations.task import FEATURES, RegressionParams, StationParams
from campaign_jobs.stations.variables import LABELS, SYNTHETIC
from campaign_jobs.training.trainer import Trainer, finish
from campaign_models.mixer import Mixer


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    def gappy(values):
        values[::3, 0] = values[:, 3] = np.nan
        return values

    return write(tmp_path_factory.mktemp("data"), network(temperature=gappy, pressure=absent))


def restored(run, variables, labels):
    """The run's best model, and its forecasts for the validation and the test windows."""
    params = (StationParams if labels else RegressionParams).model_validate(run.params)
    data = prepare(params.data, run.cache)
    again = forecaster.Forecaster(Trainer(run, params), params, data, variables, labels)
    again.model.load_state_dict(torch.load(run.dir / "best.pt")["weights"])
    starts = [data.split.starts(part, params.stride) for part in ("val", "test")]
    return data, [(windows, again.predict(windows)) for windows in starts]


def test_defaults_follow_the_model_and_resolve_to_themselves():
    clcrn = RegressionParams(data=SYNTHETIC, model="clcrn", stride=5, width=8)
    assert (clcrn.lr, clcrn.batch_size, clcrn.max_epochs, clcrn.clip) == (0.01, 32, 40, 5)
    assert (clcrn.width, clcrn.neighbours, clcrn.test_stride, clcrn.dropout) == (8, 25, 5, None)
    assert RegressionParams.model_validate(clcrn.model_dump(mode="json")) == clcrn


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"data": "nowhere"}, "campaign data fetch knmi --out data/stations"),
        ({"data": "."}, "campaign data import"),
        ({"dropout": 0.1}, "dropout is an option of mtgode, stgode, not of agcrn"),
        ({"model": "mtgode", "width": 30}, "multiple of 4"),
        ({"model": "stgode", "solver": "rk4", "cuda_graphs": True}, "cannot run with cuda_graphs"),
        ({"stride": 0}, "greater than 0"),
        ({"model": "agcrm"}, "not one of agcrn, clcrn, mtgode, stgode"),
        ({"model": "nets/mine.py:Net"}, "package.module:Class"),
        ({"model": "mine:Net", "width": 8}, "go in model_options"),
        ({"model": "mine:Net", "model_options": {"horizon": 3}}, "cannot set horizon"),
        ({"model_options": {"width": 8}}, "for your own model"),
        ({"model": "mtgode", "history": 48}, "time_steps of 8 or more"),
        ({"split": ["2021-01-01", "2020-01-01"]}, "must begin later"),
        ({"features": ["moon"]}, "'calendar', 'anomaly' or 'threshold'"),
        ({"horizon": 721}, "less than or equal to 720"),
    ],
)
def test_bad_parameters_are_refused(tmp_path, monkeypatch, given, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValidationError, match=cause):
        RegressionParams.model_validate({"data": SYNTHETIC, "model": "agcrn"} | given)


@pytest.mark.parametrize(("module", "heavy"), [("task", "numpy"), ("report", "torch")])
def test_login_node_modules_stay_light(module, heavy):
    code = f"import sys, campaign_jobs.stations.{module}; sys.exit({heavy!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_studys_parameter_counts(tmp_path):
    data = prepare(write(tmp_path, network(32, 400)), tmp_path / "cache", degrees=True)
    counts = {}
    for model in SMALL:
        params = RegressionParams(data=tmp_path, model=model, channels=1 if model == "stgode" else 6)
        built = forecaster.build_model(params, data, ["temperature"])
        counts[model] = sum(weight.numel() for weight in built.parameters() if weight.requires_grad)
    # The study's 1,663,104 for STGODE counts 297,792 weights that it never uses.
    assert counts == {"agcrn": 783_200, "clcrn": 46_235, "mtgode": 138_096, "stgode": 1_365_312}


@pytest.mark.parametrize("model", SMALL)
def test_regression_scores_only_observed_targets_in_physical_units(tmp_path, source, model):
    run, metrics = execute("regression", tmp_path, data=source, model=model)
    data, [(val, z_val), (test, z_test)] = restored(run, ["temperature"], labels=False)
    truth = data.split.ahead(data.z_scores("temperature"), val)
    assert metrics["val_loss"] == pytest.approx(np.nanmean(np.abs(z_val[0] - truth)), rel=1e-5)

    mean, sd = data.scaler("temperature")
    observed = data.split.ahead(data.values("temperature"), test)
    error = z_test[0] * sd + mean - observed
    assert metrics["test_mae"] == pytest.approx(np.nanmean(np.abs(error)))
    assert metrics["test_rmse"] == pytest.approx(np.nanmean(error**2) ** 0.5)
    errors = Summary.read(run.dir / "summary.json").errors
    assert errors.nrmse_at == pytest.approx(np.nanmean((error / sd) ** 2, axis=(0, 2)) ** 0.5)
    assert np.isnan(errors.station_mae).tolist() == [False, False, False, True]


def test_tail_scores_of_a_hand_worked_case(tmp_path):
    def spiky(values):
        values[:] = 0
        values[1220, 0], values[1230, 0], values[1225, 1] = 4, 8, 2
        return values

    data = prepare(write(tmp_path, network(temperature=spiky)), tmp_path / "cache")
    errors = regression.errors(data, "temperature", np.array([1200]), lambda lead: np.ones((1, 4)))
    assert (errors.extreme_mae, errors.other_mae) == ((5 + 1) / 2, 1)
    assert (errors.extreme_bias, errors.peak_error) == (-(3 + 7 + 1) / 3, (7 + 1) / 2)


def test_the_valid_horizon_ignores_later_dips():
    horizons = [regression.valid_horizon([0.1, 0.3, 0.4, 0.2], limit) for limit in (0.05, 0.3, 0.5)]
    assert horizons == [0, 2, 4]
    assert np.isnan(regression.valid_horizon([0.1, np.nan, 0.9], 0.3))


def test_detection_weights_its_loss_and_freezes_thresholds_on_validation(tmp_path, source):
    run, metrics = execute("detection", tmp_path, data=source, model="stgode")
    data, parts = restored(run, LABELS, labels=True)
    summary = Summary.read(run.dir / "summary.json")
    terms, areas = [], []
    for channel, label in enumerate(LABELS):
        (y, s), (y_test, s_test) = (
            (truth[truth >= 0], torch.sigmoid(torch.tensor(logits[channel])).numpy()[truth >= 0])
            for starts, logits in parts
            for truth in [data.split.ahead(data.labels(label), starts)]
        )
        p = detection.train_rate(data, label)
        terms += list(-((1 - p) / p * y * np.log(s) + (1 - y) * np.log(1 - s)))
        cuts = detection.CANDIDATES
        cut = cuts[np.argmax([2 * y[s >= cut].sum() / (y.sum() + (s >= cut).sum()) for cut in cuts])]
        found = summary.labels[label]
        assert (found.threshold, found.pooled.f1) == pytest.approx((cut, sk.f1_score(y_test, s_test >= cut)))
        areas.append(sk.average_precision_score(y_test, s_test))
    assert metrics["val_loss"] == pytest.approx(np.mean(terms), rel=1e-4)
    assert metrics["test_pr_auc"] == pytest.approx(np.mean(areas), rel=1e-4)


def test_a_run_that_learns_nothing_is_flagged_and_one_that_learns_is_not(tmp_path, source):
    idle, metrics = execute(
        "regression", tmp_path / "a", data=source, model="agcrn", target="humidity", lr=1e-9
    )
    assert list(idle.flags) == ["collapsed"] and np.isfinite(metrics["test_mae"])
    learnt, _ = execute(
        "regression", tmp_path / "b", data=source, model="mtgode", target="humidity", max_epochs=8, lr=0.02
    )
    assert not learnt.flags


def test_constant_scores_collapse_detection(tmp_path, source, monkeypatch):
    forward = forecaster.Forecaster.forward
    monkeypatch.setattr(forecaster.Forecaster, "forward", lambda *given: 0 * forward(*given))
    run, metrics = execute("detection", tmp_path, data=source, model="agcrn")
    assert list(run.flags) == ["collapsed"] and metrics["test_roc_auc"] == pytest.approx(0.5)


def test_a_dead_kernel_is_flagged_whatever_its_score(tmp_path, source, monkeypatch):
    monkeypatch.setattr(forecaster.CLCRN, "live_entries", lambda _: 0)
    monkeypatch.setattr(train, "COLLAPSED_LOSS", 100)
    run, _ = execute("regression", tmp_path, data=source, model="clcrn")
    assert "kernel is dead" in run.flags["collapsed"]


def test_an_absent_target_gives_a_blank_and_a_reason(tmp_path, source):
    run, metrics = execute("regression", tmp_path, data=source, model="agcrn", target="pressure")
    assert np.isnan(metrics["test_mae"]) and "lacks pressure" in run.flags["no_data"]


def test_seeds_share_the_data_and_change_nothing_for_each_other(tmp_path, source):
    alone, expected = execute("regression", tmp_path, data=source, model="mtgode")
    forecaster._resident.cache_clear()
    mine, other = (
        train.regression(Run(alone.params, s, tmp_path / str(s), cache=alone.cache)) for s in (42, 7)
    )
    for task in (other, mine, other, mine, other):
        next(task)
    assert finish(mine) == expected != finish(other)
    assert forecaster._resident.cache_info().misses == 1


def test_a_stopped_run_leaves_no_summary_and_resumes_to_the_same_result(tmp_path, source):
    whole, expected = execute("regression", tmp_path / "a", data=source, model="clcrn")
    asked = iter([False, False, True])
    run = Run(whole.params, 42, tmp_path / "b", cache=whole.cache, should_stop=lambda: next(asked))
    assert finish(train.regression(run)) == {} and not (run.dir / "summary.json").exists()
    assert finish(train.regression(Run(whole.params, 42, run.dir, cache=whole.cache))) == expected


def test_a_summary_of_a_later_format_is_refused(tmp_path):
    (tmp_path / "reference.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="has format 2"):
        Reference.read(tmp_path / "reference.json")


@pytest.mark.parametrize(
    ("model", "history", "horizon"), [("agcrn", 1, 1), ("clcrn", 3, 5), ("mtgode", 25, 60), ("stgode", 2, 7)]
)
def test_other_windows_features_and_dates(tmp_path, source, model, history, horizon):
    given = {
        "history": history,
        "horizon": horizon,
        "split": ["2015-02-01", "2015-02-15"],
        "features": FEATURES,
    }
    run, metrics = execute("regression", tmp_path, data=source, model=model, target="precipitation", **given)
    reference, summary = Reference.read(run.dir / "reference.json"), Summary.read(run.dir / "summary.json")
    assert [part.first for part in reference.dataset.assessment.parts[1:]] == [
        "2015-02-01 00:00",
        "2015-02-15 00:00",
    ]
    assert reference.windows == len(range(0, 420 - history - horizon + 1, 7))
    assert {len(errors.mae_at) for errors in (summary.errors, *reference.baselines.values())} == {horizon}
    assert {event.lead for event in reference.dataset.events.values()} == {min(24, horizon)}
    assert all(value >= 0 for forecasts in summary.events.values() for value in forecasts)
    assert metrics["baseline_mae"] == reference.baselines[reference.best_baseline].mae
    assert sum(summary.errors.block_error) / sum(summary.errors.block_count) == pytest.approx(
        metrics["test_mae"]
    )


def test_the_order_of_features_makes_no_new_run():
    a, b = (
        StationParams(data=SYNTHETIC, model="agcrn", features=names)
        for names in (FEATURES, FEATURES[::-1] * 2)
    )
    assert a.identity() == b.identity()


def test_pr_auc_without_each_block_agrees_with_scikit_learn():
    random = np.random.default_rng(0)
    labels = random.choice([-1, 0, 1], (40, 3, 2), p=[0.1, 0.6, 0.3])
    scores, blocks = random.random(labels.shape) + 0.3 * labels, np.repeat([0, 1, 3, 4], 10)
    kept = [(blocks != block)[:, None, None] & (labels >= 0) for block in range(5)]
    expected = [sk.average_precision_score(labels[each], scores[each]) for each in kept]
    assert detection.pr_auc_without_block(scores, labels, blocks) == pytest.approx(expected)


class Repeat(torch.nn.Module):
    """Forecasts that the first feature stays as it is."""

    def __init__(self, stations, features, history, horizon, outputs, extra_hours=0):
        super().__init__()
        self.horizon, self.unused = horizon + extra_hours, torch.nn.LazyLinear(1)

    def forward(self, x):
        return (x[:, -1:, :, :1] + 0 * self.unused(x[:, -1:])).expand(-1, self.horizon, -1, -1)


class Nothing(Repeat):
    def forward(self, x):
        return 0 * super().forward(x)


@pytest.fixture
def mine(monkeypatch):
    module = types.SimpleNamespace(
        Repeat=Repeat, Nothing=Nothing, Linear=torch.nn.Linear, plain=lambda **sizes: sizes
    )
    monkeypatch.setitem(sys.modules, "mine", module)


def test_a_users_model_that_repeats_its_last_input_scores_as_persistence(tmp_path, mine):
    complete = network(temperature=np.nan_to_num)
    _, metrics = execute(
        "regression",
        tmp_path,
        data=write(tmp_path / "data", complete),
        model="mine:Repeat",
        features=FEATURES,
    )
    assert metrics["test_mae"] == pytest.approx(metrics["persistence_mae"], rel=1e-5)


def test_a_model_that_predicts_no_anomaly_forecasts_the_normal_of_each_hour(tmp_path, source, mine):
    _, metrics = execute("regression", tmp_path, data=source, model="mine:Nothing", predict="anomaly")
    data = prepare(source, tmp_path / "cache")
    mean, sd = data.scaler("temperature")
    errors = data.scalers.normal("temperature", data.times) * sd + mean - data.values("temperature")
    expected = np.nanmean(np.abs(data.split.ahead(errors, data.split.starts("test", 7))))
    assert metrics["test_mae"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("mine:Absent", {}, "cannot be imported"),
        ("mine:Linear", {}, "in_features.*called with the keywords stations, features"),
        ("mine:Repeat", {"depth": 2}, "unexpected keyword argument 'depth'"),
        ("mine:plain", {}, "gives a dict"),
        ("mine:Repeat", {"extra_hours": 1}, r"to \[2, 49, 4, 1\]. It must give one tensor \[2, 48, 4, 1\]"),
    ],
)
def test_a_mistake_in_a_users_model_is_named(tmp_path, source, mine, model, options, cause):
    with pytest.raises(InputError, match=cause):
        execute("regression", tmp_path, data=source, model=model, model_options=options)


def test_the_mixer_trains_on_a_batch_of_one_and_on_one_hour():
    model = Mixer(stations=4, features=3, history=1, horizon=2, outputs=5)
    model(torch.randn(1, 1, 4, 3)).sum().backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())

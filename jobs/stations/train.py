"""What a run of each task does: train, test the best weights, and leave a summary and a saved model."""

from __future__ import annotations

import math
import sys
from collections.abc import Generator, Iterable
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from campaign import InputError, Run
from campaign_jobs.cache import cached
from campaign_jobs.metrics import Ranking
from campaign_jobs.stations import detection as detecting
from campaign_jobs.stations import regression as regressing
from campaign_jobs.stations.calibration import calibrated
from campaign_jobs.stations.detection import defined_mean
from campaign_jobs.stations.forecaster import Forecaster
from campaign_jobs.stations.prepare import Prepared, prepare
from campaign_jobs.stations.summary import REFERENCE, SUMMARY, Reference, Summary
from campaign_jobs.stations.task import RegressionParams, StationParams
from campaign_jobs.training.trainer import Fit, Trainer

COLLAPSED_LOSS = 0.98  # of a constant forecast's
COLLAPSED_ROC_AUC = 0.52

Metrics = dict[str, float]


def prepared(params: StationParams, cache: Path) -> Prepared:
    return prepare(
        params.data, cache, params.max_missing, params.wind_direction == "degrees", params.protocol
    )


def _prepared(run: Run, params: StationParams) -> Prepared:
    data = prepared(params, run.cache)
    for note in data.dataset.assessment.notes:
        print(note, file=sys.stderr)  # unlike stdout, it escapes what the locale cannot encode
    return data


def _leave_reference(run: Run, data: Prepared, target: str | None, stride: int) -> Reference:
    """Copy the baselines into the run's folder, so that a report needs neither the data nor the cache."""

    def compute(folder: Path) -> None:
        found = regressing.reference(data, target, stride) if target else detecting.reference(data, stride)
        found.write(folder / REFERENCE)

    reference = cached(
        run.cache,
        "stations-baselines",
        inputs=[data.folder.name, target, stride],
        code=(regressing if target else detecting).__name__,
        build=compute,
        load=lambda folder: Reference.read(folder / REFERENCE),
    )
    reference.write(run.dir / REFERENCE)
    return reference


def _nothing_to_learn(run: Run, data: Prepared, what: str, metric: str) -> Metrics:
    """A variable that the network lacks is no failure: its cells stay blank, and the report says why."""
    history, horizon = data.protocol.history, data.protocol.horizon
    Reference(dataset=data.dataset, history=history, horizon=horizon, stride=1, windows=0).write(
        run.dir / REFERENCE
    )
    run.flag("no_data", f"Not trained: the data set lacks {what} in training, validation or test.")
    return {metric: math.nan}


def _judge(run: Run, fit: Fit, collapsed: bool, evidence: str) -> None:
    """Flag a run that learned nothing. A dead CLCRN kernel counts as that, whatever the run scored."""
    if fit.history[fit.best_epoch - 1].get("live_kernel") == 0:
        run.flag("collapsed", f"{evidence} Its kernel is dead, so it ignores its inputs.")
    elif collapsed:
        run.flag("collapsed", evidence)


def _training_metrics(fit: Fit) -> Metrics:
    return {
        "val_loss": fit.val_loss,
        "first_val_loss": fit.history[0]["val_loss"],
        "best_epoch": fit.best_epoch,
        "epochs": fit.epochs,
    }


def regression(run: Run) -> Generator[None, None, Metrics]:
    params = RegressionParams.model_validate(run.params)
    target, stride = params.target, params.test_stride or params.stride
    data = _prepared(run, params)
    if target not in data.dataset.assessment.pools:
        return _nothing_to_learn(run, data, target, "test_mae")
    forecaster = Forecaster(Trainer(run, params), params, data, [target], labels=False)
    fit = yield from forecaster.fit(lambda output, truth: (output - truth).abs())
    if fit is None:
        return {}

    constant = regressing.constant_loss(data, target, data.split.starts("val", params.stride))
    evidence = f"Best validation loss {fit.val_loss:.4f}, against {constant:.4f} for a constant forecast."
    _judge(run, fit, fit.val_loss >= COLLAPSED_LOSS * constant, evidence)

    saved = calibrated(forecaster)
    events = forecaster.events()
    starts = data.split.starts("test", stride)
    z = forecaster.predict(starts)[0]
    errors = regressing.errors(data, target, starts, regressing.in_units(data, target, z))
    if math.isnan(errors.mae):
        raise InputError(
            f"No test window at stride {stride} holds a value of {target}. Use a smaller stride."
        )
    reference = _leave_reference(run, data, target, stride)
    saved.write(run.dir)
    Summary(**forecaster.cost, events=events, errors=errors).write(run.dir / SUMMARY)
    return {
        "test_mae": errors.mae,
        "test_rmse": errors.rmse,
        "test_extreme_mae": errors.extreme_mae,
        "baseline_mae": reference.baselines[str(reference.best_baseline)].mae,
        "persistence_mae": reference.baselines["persistence"].mae,
        **_training_metrics(fit),
    }


def detection(run: Run) -> Generator[None, None, Metrics]:
    params = StationParams.model_validate(run.params)
    stride = params.test_stride or params.stride
    data = _prepared(run, params)
    if not (labels := data.dataset.assessment.labels):
        return _nothing_to_learn(run, data, "every labelled variable", "test_pr_auc")
    trainer = Trainer(run, params)
    forecaster = Forecaster(trainer, params, data, labels, labels=True)
    weights = torch.tensor(
        [detecting.positive_weight(data, label) for label in labels], device=trainer.device
    )
    fit = yield from forecaster.fit(
        lambda logits, truth: binary_cross_entropy_with_logits(
            logits, truth, pos_weight=weights, reduction="none"
        )
    )
    if fit is None:
        return {}

    def scored(part: str) -> Iterable[tuple[str, tuple[detecting.Scores, np.ndarray]]]:
        starts = data.split.starts(part, stride)
        for label, scores in zip(labels, forecaster.predict(starts, sigmoid=True), strict=True):
            yield label, (scores, data.split.ahead(data.labels(label), starts))

    thresholds, val_pr, val_roc = {}, [], []
    for label, pairs in scored("val"):
        ranking = Ranking(*pairs)
        thresholds[label] = ranking.best_threshold(detecting.CANDIDATES)
        val_pr.append(ranking.pr_auc)
        val_roc.append(ranking.roc_auc)
    best = np.fmax.reduce(val_roc)
    _judge(
        run, fit, best < COLLAPSED_ROC_AUC, f"The validation ROC-AUC is at most {best:.3f} on every label."
    )
    if run.stopping:  # scoring takes a while, and starts again from the saved weights
        return {}

    saved = calibrated(forecaster)
    events = forecaster.events()
    blocks = data.split.blocks(data.split.starts("test", stride))
    tests = {label: detecting.detection(*pairs, thresholds[label], blocks) for label, pairs in scored("test")}
    reference = _leave_reference(run, data, None, stride)
    saved.write(run.dir)
    Summary(**forecaster.cost, events=events, labels=tests).write(run.dir / SUMMARY)

    def baseline(name: str) -> float:
        return defined_mean(label.baselines[name].pooled.pr_auc for label in reference.labels.values())

    return {
        "test_pr_auc": defined_mean(test.pooled.pr_auc for test in tests.values()),
        "test_roc_auc": defined_mean(test.pooled.roc_auc for test in tests.values()),
        **{f"test_pr_auc_{label}": test.pooled.pr_auc for label, test in tests.items()},
        "baseline_pr_auc": baseline(str(reference.best_baseline)),
        "calendar_pr_auc": baseline("calendar"),
        "val_pr_auc": defined_mean(val_pr),
        **_training_metrics(fit),
    }

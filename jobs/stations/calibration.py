"""Calibrating a trained model's intervals and probabilities on validation windows."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from campaign_jobs.stations.climate import Labels
from campaign_jobs.stations.detection import positive_weight
from campaign_jobs.stations.forecaster import Forecaster
from campaign_jobs.stations.network import Floats
from campaign_jobs.stations.saved import Description, Saved
from campaign_jobs.stations.variables import LABELS

ENDS = (0.05, 0.95)
FEWEST_WINDOWS, MOST_WINDOWS = 200, 2_000
FEWEST_ERRORS = 100  # for a quantile; a station with fewer takes the whole network's
MOST_PAIRS = 300_000
FEWEST_OF_A_CLASS = 20


def interval(errors: NDArray[np.float32]) -> Floats:
    """[2, leads, stations]: the quantiles at ENDS of observed less forecast [windows, leads, stations]."""
    known = ~np.isnan(errors)
    ends = np.empty((2, *errors.shape[1:]))
    ends[:] = np.quantile(errors[known], ENDS)[:, None, None] if known.any() else np.nan
    for lead in np.flatnonzero(known.sum(axis=(0, 2)) >= FEWEST_ERRORS):
        ends[:, lead] = np.nanquantile(errors[:, lead], ENDS)[:, None]
    if (enough := known.sum(0) >= FEWEST_ERRORS).any():
        ends[:, enough] = np.nanquantile(errors[:, enough], ENDS, axis=0)
    return np.stack([ends[0].clip(max=0), ends[1].clip(min=0)])  # so that it holds its own forecast


def log_odds(logits: NDArray[np.float32], labels: Labels, weight: float) -> tuple[float, float]:
    """The slope and intercept of Platt's scaling. With too few cases, those that undo the loss's `weight`."""
    from sklearn.linear_model import LogisticRegression

    chosen = np.random.default_rng(0).permutation(np.flatnonzero(labels >= 0))[:MOST_PAIRS]
    x, y = logits.ravel()[chosen].astype(np.float64), labels.ravel()[chosen]
    if np.bincount(y, minlength=2).min() < FEWEST_OF_A_CLASS:
        return 1.0, -math.log(weight)
    fitted = LogisticRegression().fit(x[:, None], y)
    return float(fitted.coef_[0, 0]), float(fitted.intercept_[0])


def calibrated(forecaster: Forecaster) -> Saved:
    """The saved form of a trained model."""
    data, params, variables = forecaster.data, forecaster.params, forecaster.variables
    split = data.split
    # As many windows as the run's own scoring takes, within limits, so that a quick run stays quick.
    windows = len(split.starts("val", params.test_stride or params.stride))
    starts = split.sample("val", min(max(windows, FEWEST_WINDOWS), MOST_WINDOWS))
    outputs = forecaster.predict(starts)
    if forecaster.labels:
        lines = [
            log_odds(logits, split.ahead(data.labels(label), starts), positive_weight(data, label))
            for label, logits in zip(variables, outputs, strict=True)
        ]
        calibration = np.array(lines).T
    else:
        calibration = interval(split.ahead(data.z_scores(variables[0]), starts) - outputs[0])
    needed = {*variables, *(LABELS if "threshold" in params.features else ())}
    thresholds = {name: table for name, table in data.scalers.thresholds.items() if name in needed}
    description = Description(
        variables=list(variables),
        labels=forecaster.labels,
        features=forecaster.inputs.shape[-1],
        stations=data.dataset.stations,
        left_out=data.dataset.left_out,
        test=(str(data.times[split.test.start]), str(data.times[-1])),
    )
    return Saved(description, replace(data.scalers, thresholds=thresholds), calibration)

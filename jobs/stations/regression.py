"""Scoring forecasts of one variable, and the baselines that they are set against."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from campaign_jobs.metrics import mae, masked_mean, ratio
from campaign_jobs.stations import linear
from campaign_jobs.stations.network import Floats
from campaign_jobs.stations.prepare import Prepared
from campaign_jobs.stations.split import Starts
from campaign_jobs.stations.summary import Errors, Reference

Forecast = Callable[[int], Floats]  # from a lead, counted from 1, to [windows, stations] in the target's unit


def errors(data: Prepared, target: str, starts: Starts, forecast: Forecast, gaps: bool = False) -> Errors:
    """Reduce a forecast lead by lead. With `gaps`, a NaN forecast is skipped, as a missing observation is."""
    values, limit = data.values(target), data.static(target)
    now, horizon = data.split.issued(starts), data.protocol.horizon
    sums = np.empty((6, horizon, len(limit)))
    by_window = np.zeros((2, len(starts)))
    peaks = np.full((2, len(starts), len(limit)), -np.inf)
    for lead in range(1, horizon + 1):
        observed = values[now + lead]
        predicted = forecast(lead)
        error = predicted - observed
        counted = ~np.isnan(error if gaps else observed)
        extreme = counted & (observed > limit)
        error[~counted] = 0
        size = np.abs(error)
        terms = (counted, size, error**2, extreme, size * extreme, error * extreme)
        sums[:, lead - 1] = [term.sum(0) for term in terms]
        by_window += [size.sum(1), counted.sum(1)]
        for peak, series in zip(peaks, (predicted, observed), strict=True):
            np.maximum(peak, series, out=peak, where=counted)

    count, absolute, squared = sums[:3]
    extremes, on_extremes, signed = sums[3:].sum(1)
    others = count.sum(0) - extremes
    normalised = np.where(count > 0, squared / data.scaler(target)[1] ** 2, 0)
    peaked = peaks[1] > limit
    block_error, block_count = (np.bincount(data.split.blocks(starts), row).tolist() for row in by_window)
    return Errors(
        mae=ratio(absolute.sum(), count.sum()),
        rmse=ratio(squared.sum(), count.sum()) ** 0.5,
        mae_at=ratio(absolute.sum(1), count.sum(1)).tolist(),
        mae_up_to=ratio(absolute.sum(1).cumsum(), count.sum(1).cumsum()).tolist(),
        rmse_at=np.sqrt(ratio(squared.sum(1), count.sum(1))).tolist(),
        nrmse_at=np.sqrt(ratio(normalised.sum(1), count.sum(1))).tolist(),
        station_mae=ratio(absolute.sum(0), count.sum(0)).tolist(),
        extreme_mae=masked_mean(ratio(on_extremes, extremes), extremes > 0),
        other_mae=masked_mean(ratio(absolute.sum(0) - on_extremes, others), others > 0),
        extreme_bias=ratio(signed.sum(), extremes.sum()),
        peak_error=mae(peaks[0][peaked], peaks[1][peaked]),
        extreme_station_bias=masked_mean(ratio(signed, extremes), extremes > 0),
        block_error=block_error,
        block_count=block_count,
    )


def valid_horizon(nrmse: Sequence[float], limit: float) -> float:
    """The number of leads before NRMSE first exceeds `limit`; NaN if a lead without a score comes first."""
    for leads, value in enumerate(nrmse):
        if not value <= limit:
            return np.nan if np.isnan(value) else leads
    return len(nrmse)


def in_units(data: Prepared, target: str, z: NDArray[np.float32]) -> Forecast:
    """From z-scores [windows, leads, stations]."""
    mean, sd = data.scaler(target)
    return lambda lead: possible(target, z[:, lead - 1] * sd + mean)


def possible(target: str, values: Floats) -> Floats:
    """Most rain forecasts lie about 0, and half of their error would come from the impossible side."""
    return np.maximum(values, 0) if target == "precipitation" else values


def simple_baselines(data: Prepared, target: str, starts: Starts) -> dict[str, Forecast]:
    values, mean = data.values(target), data.scaler(target)[0]
    now = data.split.issued(starts)
    pooled = data.calendar.pool_means(values)
    usual = data.calendar.along(np.where(np.isnan(pooled), mean, pooled))
    forecasts: dict[str, Forecast] = {
        "persistence": lambda lead: values[now],
        "seasonal_naive": lambda lead: values[now - (-lead % 24)],
        "training_mean": lambda lead: mean,
        "calendar_mean": lambda lead: usual[now + lead],
    }
    if target == "precipitation":
        forecasts["dry"] = lambda lead: np.zeros_like(mean)
    return forecasts


def baselines(data: Prepared, target: str, starts: Starts) -> dict[str, Forecast]:
    fitted = linear.Linear(data, target)
    return simple_baselines(data, target, starts) | {
        name: in_units(data, target, fitted.z_scores(name, starts)) for name in linear.NAMES
    }


def reference(data: Prepared, target: str, stride: int) -> Reference:
    def scored(part: str) -> dict[str, Errors]:
        starts = data.split.starts(part, stride)
        forecasts = baselines(data, target, starts)
        return {name: errors(data, target, starts, forecasts[name], gaps=True) for name in forecasts}

    train = data.values(target)[data.split.train]
    validation = {name: found.mae for name, found in scored("val").items()}
    return Reference(
        dataset=data.dataset,
        history=data.protocol.history,
        horizon=data.protocol.horizon,
        stride=stride,
        windows=len(data.split.starts("test", stride)),
        train_range=np.nanmax(train) - np.nanmin(train),
        baselines=scored("test"),
        validation=validation,
        best_baseline=min(validation, key=lambda name: np.nan_to_num(validation[name], nan=np.inf)),
    )


def constant_loss(data: Prepared, target: str, starts: Starts) -> float:
    """The loss, on these windows, of the better constant forecast: each station's training mean or median."""
    z = data.z_scores(target)
    z = z[:, ~np.isnan(data.scaler(target)[0])]
    uses = np.bincount(data.split.ahead(np.arange(len(z)), starts).ravel())
    hours = np.flatnonzero(uses)
    total = uses[hours] @ (~np.isnan(z[hours])).sum(1)
    constants = (0, np.nanmedian(z[data.split.train], axis=0))
    return float(min(ratio(uses[hours] @ np.nansum(np.abs(z[hours] - c), axis=1), total) for c in constants))


def daily_profiles(data: Prepared, variable: str) -> Floats:
    """[stations, 24]: the training mean of the z-score at each hour of the day; NaN without observations."""
    z, hour = data.z_scores(variable)[data.split.train], data.calendar.hour[data.split.train]
    by_hour = (z[hour == at] for at in range(24))
    return np.stack([masked_mean(part, ~np.isnan(part), axis=0) for part in by_hour], axis=1)

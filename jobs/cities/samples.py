"""The protocol: the split in time order, the scaler, and the windows that lie wholly inside a part."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from campaign import InputError
from campaign_jobs.cities.power import Daily
from campaign_jobs.tables.columns import Floats

Days = NDArray[np.int64]  # target days, as rows of the record


@dataclass(frozen=True)
class Samples:
    """A record's scaler, and the days that each part of the split forecasts."""

    daily: Daily
    window: int
    low: Floats  # each column's minimum in the training rows
    span: Floats  # and its range
    train: Days
    val: Days
    test: Days
    masked: int  # samples left out because a value is missing

    @property
    def scaled(self) -> Floats:
        return (self.daily.values - self.low) / self.span

    def windows(self, days: Days) -> Floats:
        """The scaled values of the days before each of `days`: [samples, window, columns]."""
        return self.scaled.take(days[:, None] + np.arange(-self.window, 0), axis=0)


def _days(daily: Daily, window: int, part: str, start: int, stop: int) -> Days:
    values = daily.values[start:stop]
    if len(values) <= window:
        raise InputError(
            f"{daily.file} has {len(daily.days)} days, which leaves {len(values)} for {part}. "
            f"One sample takes {window + 1}. Download a longer period."
        )
    complete = sliding_window_view(~np.isnan(values).any(1), window + 1).all(1)
    if not complete.any():
        gaps = np.isnan(values).sum(0)
        raise InputError(
            f"{daily.file} has no {window + 1} complete days in a row for {part} ({daily.days[start]} to "
            f"{daily.days[stop - 1]}): {daily.columns[gaps.argmax()]} lacks {gaps.max()} of {len(values)}. "
            "Download another period, or leave that column out of params.inputs."
        )
    return np.flatnonzero(complete) + start + window


def make_samples(daily: Daily, window: int) -> Samples:
    count = len(daily.days)
    test_start = count * 8 // 10
    val_start = test_start - test_start // 10
    bounds = {"training": (0, val_start), "validation": (val_start, test_start), "test": (test_start, count)}
    train, val, test = (_days(daily, window, part, *rows) for part, rows in bounds.items())
    low, high = np.nanmin(daily.values[:val_start], axis=0), np.nanmax(daily.values[:val_start], axis=0)
    masked = count - 3 * window - len(train) - len(val) - len(test)
    return Samples(daily, window, low, np.where(high > low, high - low, 1), train, val, test, masked)


def ridge(samples: Samples, column: int, days: Days) -> Floats:
    """Scaled forecasts that minimise SSE + ‖w‖² on the training samples, with a free intercept."""
    from sklearn.linear_model import Ridge  # slow to load, and persistence has no use for it

    def flat(days: Days) -> Floats:
        return samples.windows(days).reshape(len(days), -1)

    model = Ridge(alpha=1).fit(flat(samples.train), samples.scaled[samples.train, column])
    forecast: Floats = model.predict(flat(days))
    return forecast

"""A station's normal: its smooth daily and yearly cycle, fitted to training hours.

A mean by day and hour would hold each training value's own future, which a model would learn to read.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from campaign_jobs.stations.climate import cells
from campaign_jobs.stations.network import Floats

Times = NDArray[np.datetime64]

YEARLY, DAILY = 2, 3  # harmonics
DAILY_TERMS = 2 * DAILY + 1
PENALTY = 10.0  # keeps the cycle flat at hours of the day when a station never reports
FEWEST_MONTHS = 11  # a yearly cycle that is fitted to less swings wildly in the rest of the year


def _waves(turns: Floats, harmonics: int) -> Floats:
    """[hours, 2 · harmonics + 1]: a constant, then a sine and a cosine for each harmonic."""
    angles = [2 * np.pi * k * turns for k in range(1, harmonics + 1)]
    return np.stack([np.ones_like(turns), *(wave(a) for a in angles for wave in (np.sin, np.cos))], axis=1)


def _cycles(times: Times) -> tuple[Floats, Floats]:
    day, hour = cells(times)
    return _waves(hour / 24, DAILY), _waves((day + hour / 24) / 365, YEARLY)


def terms(times: Times) -> Floats:
    """[hours, terms]: each daily wave times each yearly one. The first DAILY_TERMS ignore the season."""
    daily, yearly = _cycles(times)
    return (yearly[:, :, None] * daily[:, None]).reshape(len(times), -1)


def clock(times: Times, seasonal: bool) -> NDArray[np.float32]:
    """[hours, 4]: the sine and cosine of the time of day, and of the time of year, or 0 unless `seasonal`."""
    daily, yearly = _cycles(times)
    return np.hstack([daily[:, 1:3], seasonal * yearly[:, 1:3]], dtype=np.float32)


def covered(times: Times) -> bool:
    """Whether these hours show enough of the year to tell the seasons."""
    return len(np.unique(times.astype("datetime64[M]").astype(np.int64) % 12)) >= FEWEST_MONTHS


def fit(times: Times, z: Floats) -> Floats:
    """[terms, stations]: the weights of `terms` for z-scores [hours, stations] with gaps."""
    basis = terms(times)
    weights = np.zeros((basis.shape[1], z.shape[1]))
    for station, series in enumerate(z.T):
        seen = ~np.isnan(series)
        used = basis[seen] if covered(times[seen]) else basis[seen, :DAILY_TERMS]
        gram = used.T @ used + PENALTY * np.eye(used.shape[1])
        weights[: used.shape[1], station] = np.linalg.solve(gram, used.T @ series[seen])
    return weights

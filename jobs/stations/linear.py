"""The two fitted baselines, which both tasks share. They forecast a variable's departure from its normal.

`damped_anomaly` multiplies the last anomaly by one coefficient for each lead. `ridge` corrects that with a
linear map of the whole network's recent hours, the time of day and the season. Both measure an anomaly
against its usual size at that time of day and year: a humid night varies far less than the afternoon before.
They are fitted to training windows. Validation windows choose only the ridge's penalty, for each lead.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from campaign_jobs.cache import cached
from campaign_jobs.metrics import masked_mean, ratio
from campaign_jobs.stations import seasons
from campaign_jobs.stations.inputs import SCALED
from campaign_jobs.stations.prepare import Prepared, read_arrays, write_arrays
from campaign_jobs.stations.split import Starts
from campaign_jobs.stations.variables import VARIABLES

Array = NDArray[np.float32]

NAMES = ("damped_anomaly", "ridge")
PENALTIES = (0.01, 0.1, 0.3, 1.0, 10.0)  # for each training window
TRAIN_WINDOWS, VAL_WINDOWS = 12_000, 2_500  # more, which would overlap, gain nothing
MOST_CHANNELS = 256  # of one hour, over all stations. A larger network is cut to its principal components
SMALLEST_SPREAD = 1e-3
SMALLEST_SIZE = 0.2
_FILE = "weights.npz"


def _state(data: Prepared, hours: Starts) -> Array:
    """[hours, channels]: every station's anomalies and wind direction."""
    first = VARIABLES.index("wind_direction")
    direction = data.inputs[hours, :, first : first + data.inputs.shape[-1] - len(SCALED)]
    return np.concatenate([data.anomalies[hours], direction], axis=-1).reshape(len(hours), -1)


def _design(data: Prepared, starts: Starts, components: Array) -> Array:
    """The ridge's inputs. On validation, five of a window's hours do better than all of them."""
    now, oldest = data.split.issued(starts), data.protocol.history - 1
    ages = sorted({min(age, oldest) for age in (0, 1, 2, oldest // 2, oldest)})
    terms = seasons.terms(data.times[now])[:, : None if data.scalers.seasonal else seasons.DAILY_TERMS]
    return np.hstack([*(_state(data, now - age) @ components for age in ages), terms], dtype=np.float32)


def _components(state: Array) -> Array:
    from sklearn.decomposition import PCA

    if state.shape[1] <= MOST_CHANNELS:
        return np.eye(state.shape[1], dtype=np.float32)
    return np.asarray(PCA(min(MOST_CHANNELS, len(state)), random_state=0).fit(state).components_.T)


def _sizes(data: Prepared, cycle: Array) -> Array:
    """[hours, stations]: an anomaly's usual size at each hour, relative to the station's mean size."""
    return (1 + seasons.terms(data.times) @ cycle).clip(min=SMALLEST_SIZE).astype(np.float32)


def _fit(data: Prepared, variable: str) -> dict[str, Array]:
    from sklearn.linear_model import Ridge

    split = data.split
    observed = (data.z_scores(variable) - data.scalers.normal(variable, data.times)).astype(np.float32)
    size = np.abs(observed[split.train])
    relative = ratio(size, masked_mean(size, ~np.isnan(size), axis=0))
    cycle = seasons.fit(data.times[split.train], relative - 1).astype(np.float32)
    observed, filled = (series / _sizes(data, cycle) for series in (observed, data.anomaly(variable)))
    train, val = split.sample("train", TRAIN_WINDOWS), split.sample("val", VAL_WINDOWS)

    last, truth = filled[split.issued(train), None], split.ahead(observed, train)
    seen = ~np.isnan(truth)
    products = (masked_mean(last * other, seen, axis=(0, 2)) for other in (truth, last))
    damping = np.nan_to_num(ratio(*products)).astype(np.float32)[:, None]

    def remainder(series: Array, starts: Starts) -> Array:
        return np.asarray(split.ahead(series, starts) - damping * filled[split.issued(starts), None])

    components = _components(_state(data, split.issued(train)))
    x, x_val = (_design(data, starts, components) for starts in (train, val))
    # One solution serves all stations and leads only if no target has a gap, so these are the filled ones.
    y, y_val = remainder(filled, train), remainder(observed, val)
    weights = np.zeros((x.shape[1], *y.shape[1:]), np.float32)
    lowest = np.nansum(np.abs(y_val), axis=(0, 2))  # a lead that no penalty improves gets no correction
    for penalty in PENALTIES:
        ridge = Ridge(penalty * len(x), fit_intercept=False).fit(x, y.reshape(len(x), -1))
        tried = ridge.coef_.T.reshape(weights.shape)
        error = np.nansum(np.abs(y_val - np.tensordot(x_val, tried, 1)), axis=(0, 2))
        weights[:, error < lowest] = tried[:, error < lowest]
        lowest = np.minimum(lowest, error)
    spreads = np.stack([y.std(0), (y - np.tensordot(x, weights, 1)).std(0)]).clip(min=SMALLEST_SPREAD)
    return {
        "cycle": cycle,
        "damping": damping,
        "components": components,
        "weights": weights,
        "spreads": spreads,
    }


class Linear:
    """Both baselines of one variable. They are fitted once, and cached beside the prepared data."""

    def __init__(self, data: Prepared, variable: str) -> None:
        self.data, self.variable = data, variable
        self.fitted = cached(
            data.folder.parent,
            "stations-linear",
            inputs=[data.folder.name, variable],
            code=__name__,
            build=lambda folder: write_arrays(folder / _FILE, _fit(data, variable)),
            load=lambda folder: read_arrays(folder / _FILE),
        )
        self._normal = data.scalers.normal(variable, data.times).astype(np.float32)
        self._sizes = _sizes(data, self.fitted["cycle"])

    def _anomalies(self, name: str, starts: Starts) -> Array:
        """[windows, leads, stations], in usual sizes."""
        now = self.data.split.issued(starts)
        last = self.data.anomaly(self.variable)[now] / self._sizes[now]
        forecast: Array = self.fitted["damping"] * last[:, None]
        if name == "ridge":
            design = _design(self.data, starts, self.fitted["components"])
            forecast += np.tensordot(design, self.fitted["weights"], 1)
        return forecast

    def z_scores(self, name: str, starts: Starts) -> Array:
        """[windows, leads, stations]: one baseline's forecast."""
        ahead = self.data.split.ahead
        return np.asarray(
            ahead(self._normal, starts) + ahead(self._sizes, starts) * self._anomalies(name, starts)
        )

    def chances(self, name: str, starts: Starts) -> Array:
        """The chance of passing the relative threshold, given normal errors as large as in training."""
        from scipy.special import ndtr

        scalers = self.data.scalers
        limit = scalers.z_scores(self.variable, scalers.threshold(self.variable, self.data.times))
        needed = ((limit - self._normal) / self._sizes).astype(np.float32)
        distance = self._anomalies(name, starts) - self.data.split.ahead(needed, starts)
        return np.asarray(ndtr(distance / self.fitted["spreads"][NAMES.index(name)]))

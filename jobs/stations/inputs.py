"""What a model reads: z-scores from training statistics, with gaps filled from the present and the past."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from campaign_jobs.metrics import masked_mean
from campaign_jobs.stations import seasons
from campaign_jobs.stations.climate import cells
from campaign_jobs.stations.network import Floats, Network, Station
from campaign_jobs.stations.variables import LABELS, VARIABLES
from campaign_models.graphs import great_circle

Channels = NDArray[np.float32]  # [hours, stations, channels]

CLIP = 10
NEIGHBOURS = 5
OLDEST = 6  # hours that a station's own last observation may stand in
NEAREST = 1e-6  # radians, about 6 m: two sensors on one mast still get a finite weight
SCALED = tuple(name for name in VARIABLES if name != "wind_direction")
LOGITS_PER_MARGIN = 2.5  # how far a logit falls if the threshold lies twice as far above the normal
SMALLEST_MARGIN = 0.05  # in SDs; a constant series has none
YEAR = np.arange("2001", "2002", dtype="datetime64[h]")  # any year of 365 days
_TABLES = ("moments", "normals", "thresholds")


def scaler(train: Floats) -> tuple[Floats, Floats]:
    """Each station's mean and SD over its observed values. A constant series has SD 1, and no series NaN."""
    seen = ~np.isnan(train)
    mean = masked_mean(train, seen, axis=0)
    sd = np.sqrt(masked_mean((train - mean) ** 2, seen, axis=0))
    # The mean of a constant such as 0.1 is rounded, which leaves an SD of 1e-17 rather than 0.
    return mean, np.where(np.fmax.reduce(train) == np.fmin.reduce(train), 1, sd)


def positions(stations: Sequence[Station]) -> Floats:
    """[stations, 2]: longitude and latitude."""
    return np.array([(station.longitude, station.latitude) for station in stations])


def neighbour_weights(network: Network) -> Floats:
    """[to, from]: 1/distance² along great circles for each station's nearest others, and 0 for the rest."""
    distance = np.maximum(great_circle(positions(network.stations)), NEAREST)
    np.fill_diagonal(distance, np.inf)
    places = distance.argsort(axis=1, kind="stable").argsort(axis=1)
    return np.where(places < NEIGHBOURS, distance**-2, 0)


def fill(z: Floats, weights: Floats, one_window: bool = False) -> Floats:
    """Fill [hours, stations] from observed neighbours, else from the last observation if recent, else 0.

    If the hours are `one_window`, all are known when it is issued, and none lies before it. So a gap at its
    start takes the first observation, where training would have had the one before.
    """
    seen = ~np.isnan(z)
    filled = np.where(seen, z, 0)
    total = seen @ weights.T
    np.divide(filled @ weights.T, total, out=filled, where=~seen & (total > 0))
    hours, stations = np.nonzero(~seen & (total == 0))
    if one_window:
        first = seen.argmax(0)[stations]
        leading = (hours < first) & (first <= OLDEST)
        filled[hours[leading], stations[leading]] = z[first[leading], stations[leading]]
    for age in range(OLDEST, 0, -1):
        known = (hours >= age) & seen[np.maximum(hours - age, 0), stations]
        filled[hours[known], stations[known]] = z[hours[known] - age, stations[known]]
    return filled


def _filled(series: Iterable[Floats], network: Network, one_window: bool) -> Channels:
    weights = neighbour_weights(network)
    return np.stack([fill(z, weights, one_window).astype(np.float32) for z in series], axis=-1)


@dataclass(frozen=True)
class Scalers:
    """The statistics of the training hours, with which any hours are turned into a model's inputs."""

    moments: dict[str, Floats]  # [2, stations], the mean and SD of each variable; NaN where it is untrained
    normals: dict[str, Floats]  # [terms, stations], the weights of `seasons.terms` for a variable's z-score
    thresholds: dict[str, Floats]  # [365, 24, stations], above which a value is extreme
    seasonal: bool  # whether training saw all seasons, so that a model may be told the time of year

    @classmethod
    def fit(cls, network: Network, train: slice, thresholds: dict[str, Floats]) -> Scalers:
        times = network.times[train]
        moments = {name: np.stack(scaler(values[train])) for name, values in network.values.items()}
        normals = {}
        for name in SCALED:
            mean, sd = moments[name]
            normals[name] = seasons.fit(times, (network.values[name][train] - mean) / sd)
        return cls(moments, normals, thresholds, seasons.covered(times))

    def z_scores(self, variable: str, values: Floats) -> Floats:
        mean, sd = self.moments[variable]
        return np.asarray((values - mean) / sd)

    def normal(self, variable: str, times: NDArray[np.datetime64]) -> Floats:
        """[hours, stations]: the z-score that is usual at that time of day and year."""
        return seasons.terms(times) @ self.normals[variable]

    def threshold(self, variable: str, times: NDArray[np.datetime64]) -> Floats:
        """[hours, stations], in the variable's unit."""
        return self.thresholds[variable][cells(times)]

    def offsets(self, variables: Sequence[str], labels: bool) -> Floats:
        """[365, 24, stations, variables]: what `predict: anomaly` adds to a model's output at each hour.

        To a z-score it adds the normal. To a logit it adds what no model can learn from the calendar's smooth
        waves: a threshold comes from few years, so it jumps, and a low one is passed more often.
        """
        tables = [self._ease(name) if labels else self.normal(name, YEAR) for name in variables]
        return np.stack(tables, axis=-1).reshape(365, 24, -1, len(variables))

    def _ease(self, variable: str) -> Floats:
        """[hours of YEAR, stations], in logits: how much lower the threshold is than its smooth cycle."""
        limit = self.z_scores(variable, self.threshold(variable, YEAR))
        margin = np.nan_to_num(limit - self.normal(variable, YEAR))
        below = seasons.terms(YEAR) @ seasons.fit(YEAR, margin) - margin
        return np.asarray(LOGITS_PER_MARGIN * (below / margin.mean(0).clip(min=SMALLEST_MARGIN)).clip(-1, 1))

    def observations(self, network: Network, degrees: bool, one_window: bool = False) -> Channels:
        """A channel for each variable. Wind direction is a sine and a cosine, or else plain `degrees`."""

        def series() -> Iterator[Floats]:
            # What a station did not report in training is not read later either.
            untrained = {name: np.isnan(mean) for name, (mean, _) in self.moments.items()}
            for name in VARIABLES:
                values = network.values[name]
                if name == "wind_direction" and not degrees:
                    calm = (network.values["wind_speed"] == 0) & ~untrained["wind_speed"]
                    for part in (np.sin, np.cos):
                        yield np.where(untrained[name], np.nan, np.where(calm, 0, part(np.radians(values))))
                else:
                    yield self.z_scores(name, values).clip(-CLIP, CLIP)

        return _filled(series(), network, one_window)

    def anomalies(self, network: Network, one_window: bool = False) -> Channels:
        """A channel for each of SCALED: its z-score less the normal."""
        series = (self.z_scores(v, network.values[v]) - self.normal(v, network.times) for v in SCALED)
        return _filled((z.clip(-CLIP, CLIP) for z in series), network, one_window)

    def features(self, names: Sequence[str], times: NDArray[np.datetime64], anomalies: Channels) -> Channels:
        """The channels that follow the observations, in the order of `task.FEATURES`."""
        channels = [anomalies[..., :0]]  # no channel, so that an empty `names` still gives an array
        if "calendar" in names:
            clock = seasons.clock(times, self.seasonal)
            channels.append(np.broadcast_to(clock[:, None], (*anomalies.shape[:2], clock.shape[1])))
        if "anomaly" in names:
            channels.append(anomalies)
        if "threshold" in names:
            for name in (name for name in LABELS if name in self.thresholds):
                gap = self.z_scores(name, self.threshold(name, times)) - self.normal(name, times)
                excess = anomalies[..., SCALED.index(name)] - np.nan_to_num(gap).clip(-CLIP, CLIP)
                channels.append(excess[..., None])
        return np.concatenate(channels, axis=-1, dtype=np.float32)

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Flat, for an .npz file."""
        tables = {f"{kind}.{name}": table for kind in _TABLES for name, table in getattr(self, kind).items()}
        return tables | {"seasonal": np.array(self.seasonal)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Scalers:
        moments, normals, thresholds = (
            {name: arrays[f"{kind}.{name}"] for name in VARIABLES if f"{kind}.{name}" in arrays}
            for kind in _TABLES
        )
        return cls(moments, normals, thresholds, bool(arrays["seasonal"]))

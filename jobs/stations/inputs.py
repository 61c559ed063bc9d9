"""What a model reads: z-scores from training statistics, with gaps filled from the present and the past."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from campaign_jobs.metrics import masked_mean
from campaign_jobs.stations.network import Floats, Network

CLIP = 10
NEIGHBOURS = 5
OLDEST = 6  # hours that a station's own last observation may stand in
NEAREST = 1e-6  # radians, about 6 m: two sensors on one mast still get a finite weight


def scaler(train: Floats) -> tuple[Floats, Floats]:
    """Each station's mean and SD over its observed values. A constant series has SD 1, and no series NaN."""
    seen = ~np.isnan(train)
    mean = masked_mean(train, seen, axis=0)
    sd = np.sqrt(masked_mean((train - mean) ** 2, seen, axis=0))
    # The mean of a constant such as 0.1 is rounded, which leaves an SD of 1e-17 rather than 0.
    return mean, np.where(np.fmax.reduce(train) == np.fmin.reduce(train), 1, sd)


def neighbour_weights(network: Network) -> Floats:
    """[to, from]: 1/distance² along great circles for each station's nearest others, and 0 for the rest."""
    lat, lon = np.radians([(station.latitude, station.longitude) for station in network.stations]).T
    half = np.sin((lat[:, None] - lat) / 2) ** 2
    half += np.outer(np.cos(lat), np.cos(lat)) * np.sin((lon[:, None] - lon) / 2) ** 2
    distance = np.maximum(2 * np.arcsin(np.sqrt(half.clip(0, 1))), NEAREST)
    np.fill_diagonal(distance, np.inf)
    places = distance.argsort(axis=1, kind="stable").argsort(axis=1)
    return np.where(places < NEIGHBOURS, distance**-2, 0)


def fill(z: Floats, weights: Floats) -> Floats:
    """Fill [hours, stations] from observed neighbours, else from the last observation if recent, else 0."""
    seen = ~np.isnan(z)
    filled = np.where(seen, z, 0)
    total = seen @ weights.T
    np.divide(filled @ weights.T, total, out=filled, where=~seen & (total > 0))
    hours, stations = np.nonzero(~seen & (total == 0))
    for age in range(OLDEST, 0, -1):
        known = (hours >= age) & seen[np.maximum(hours - age, 0), stations]
        filled[hours[known], stations[known]] = z[hours[known] - age, stations[known]]
    return filled


def model_inputs(network: Network, train: slice, degrees: bool = False) -> NDArray[np.float32]:
    """[hours, stations, features]. Wind direction is a sine and a cosine, or else plain `degrees`."""
    weights = neighbour_weights(network)
    features = []
    for name, values in network.values.items():
        if name == "wind_direction" and not degrees:
            # A station that never reports a direction has none in a calm either.
            calm = (network.values["wind_speed"] == 0) & ~np.isnan(values[train]).all(0)
            series = [np.where(calm, 0, part(np.radians(values))) for part in (np.sin, np.cos)]
        else:
            mean, sd = scaler(values[train])
            series = [((values - mean) / sd).clip(-CLIP, CLIP)]
        features += [fill(z, weights).astype(np.float32) for z in series]
    return np.stack(features, axis=-1)

"""Preparation, done once for a data set and kept in the cache as arrays that runs map into memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from campaign import InputError, fingerprint, replacing
from campaign_jobs.cache import cached
from campaign_jobs.stations import climate
from campaign_jobs.stations.check import assess
from campaign_jobs.stations.events import largest_event
from campaign_jobs.stations.inputs import SCALED, Channels, Scalers
from campaign_jobs.stations.network import Floats, Network, read_network
from campaign_jobs.stations.protocol import STUDY, Protocol
from campaign_jobs.stations.split import split_hours, usable
from campaign_jobs.stations.summary import Dataset
from campaign_jobs.stations.synthetic import synthetic_network
from campaign_jobs.stations.variables import FILES, SYNTHETIC

_DESCRIPTION = "dataset.json"
_SCALERS = "scalers.npz"


def write_arrays(path: Path, arrays: dict[str, Any]) -> None:
    with replacing(path) as temporary:
        np.savez_compressed(temporary, **arrays)


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """An .npz file's content. A file that was cut short is a ValueError, as with .npy."""
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            return dict(arrays)
    except BadZipFile as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def _names(dataset: Dataset) -> Iterator[str]:
    yield from ("times", "inputs", "anomalies")
    for variable in dataset.assessment.pools:
        yield from (f"{kind}.{variable}" for kind in ("values", "static", "labels"))


class Prepared:
    """A prepared data set. Its arrays are [hours, stations] unless they say otherwise."""

    def __init__(self, folder: Path, protocol: Protocol) -> None:
        self.folder, self.protocol = folder, protocol
        self.dataset = Dataset.read(folder / _DESCRIPTION)
        self.scalers = Scalers.from_arrays(read_arrays(folder / _SCALERS))
        # Copy-on-write, since torch wants arrays that it could write to.
        self._arrays: dict[str, NDArray[Any]] = {
            name: np.asarray(np.load(folder / f"{name}.npy", mmap_mode="c")) for name in _names(self.dataset)
        }
        self.times: NDArray[np.datetime64] = self._arrays["times"]
        self.inputs: Channels = self._arrays["inputs"]  # the observations, scaled and filled
        self.anomalies: Channels = self._arrays["anomalies"]
        self.split = split_hours(self.times, protocol)

    @cached_property
    def calendar(self) -> climate.Calendar:
        return climate.Calendar(self.times, self.split.train)

    def with_features(self, features: Sequence[str], hours: slice = slice(None)) -> Channels:
        """What a model reads: the observations, and then the named features."""
        if not features:
            return self.inputs[hours]
        more = self.scalers.features(features, self.times[hours], self.anomalies[hours])
        return np.concatenate([self.inputs[hours], more], axis=-1)

    def values(self, variable: str) -> Floats:
        """As observed: never filled or clipped."""
        return self._arrays[f"values.{variable}"]

    def scaler(self, variable: str) -> Floats:
        """[2, stations]: the training mean and SD."""
        return self.scalers.moments[variable]

    def z_scores(self, variable: str) -> NDArray[np.float32]:
        return self.scalers.z_scores(variable, self.values(variable)).astype(np.float32)

    def anomaly(self, variable: str) -> NDArray[np.float32]:
        """The z-score less the normal, with its gaps filled as an input's are."""
        return self.anomalies[..., SCALED.index(variable)]

    def static(self, variable: str) -> Floats:
        """[stations]: the static threshold."""
        return self._arrays[f"static.{variable}"]

    def labels(self, variable: str) -> climate.Labels:
        """Against the relative threshold."""
        return self._arrays[f"labels.{variable}"]


def open_network(data: Path | str) -> Network:
    """The data set that a run's `data` names."""
    return synthetic_network() if data == SYNTHETIC else read_network(Path(data))


def _write(
    folder: Path, data: Path | str, max_missing: float | None, degrees: bool, protocol: Protocol
) -> None:
    def save(name: str, array: NDArray[Any]) -> None:
        with replacing(folder / f"{name}.npy") as temporary:
            np.save(temporary, array)

    network = open_network(data)
    listed = network.stations
    assessment = assess(network, max_missing, protocol)
    if assessment.problem:
        raise InputError(assessment.problem)
    times = network.times
    split = split_hours(times, protocol)
    network, _ = usable(network, split, max_missing)
    calendar = climate.Calendar(times, split.train)
    events, ties, thresholds = {}, {}, {}
    for variable in assessment.pools:
        values = network.values[variable]
        static, thresholds[variable] = climate.thresholds(calendar, variable, values)
        limits = calendar.along(thresholds[variable])
        labels = climate.label(values, limits)
        save(f"values.{variable}", values)
        save(f"static.{variable}", static)
        save(f"labels.{variable}", labels)
        tied = labels[values == limits]
        ties[variable] = (len(tied), int(tied.sum()))
        if event := largest_event(times, split, values, limits, labels):
            events[variable] = event
    scalers = Scalers.fit(network, split.train, thresholds)
    write_arrays(folder / _SCALERS, scalers.arrays())
    save("times", times)
    save("inputs", scalers.observations(network, degrees))
    save("anomalies", scalers.anomalies(network))
    Dataset(
        synthetic=data == SYNTHETIC,
        stations=list(network.stations),
        left_out=[station.id for station in listed if station not in network.stations],
        assessment=assessment,
        events=events,
        ties=ties,
    ).write(folder / _DESCRIPTION)


def prepare(
    data: Path | str,
    root: Path,
    max_missing: float | None = None,
    degrees: bool = False,
    protocol: Protocol = STUDY,
) -> Prepared:
    """The prepared form of a data set, from the cache in `root` if it is there."""
    files = [] if data == SYNTHETIC else [Path(data, name) for name in FILES]
    content = [fingerprint(path) if path.exists() else None for path in files]
    return cached(
        root,
        "stations",
        inputs=[content, max_missing, degrees, repr(protocol)],
        code=__name__,
        build=lambda folder: _write(folder, data, max_missing, degrees, protocol),
        load=lambda folder: Prepared(folder, protocol),
    )

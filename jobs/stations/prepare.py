"""Preparation, done once for a data set and kept in the cache as arrays that runs map into memory."""

from __future__ import annotations

import hashlib
import shutil
import tempfile
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from campaign import InputError, fingerprint, replacing
from campaign_jobs import metrics
from campaign_jobs.stations import climate
from campaign_jobs.stations.check import assess
from campaign_jobs.stations.events import largest_event
from campaign_jobs.stations.inputs import model_inputs, scaler
from campaign_jobs.stations.network import Floats, Network, read_network
from campaign_jobs.stations.split import split_hours, usable
from campaign_jobs.stations.summary import FORMAT, Dataset
from campaign_jobs.stations.synthetic import synthetic_network
from campaign_jobs.stations.variables import FILES, SYNTHETIC

_DESCRIPTION = "dataset.json"
# An edit to any of these must not be answered from the cache.
_SOURCES = (
    "check climate detection events inputs network prepare regression split summary synthetic variables"
)


def _names(dataset: Dataset) -> Iterator[str]:
    yield from ("times", "inputs")
    for variable in dataset.assessment.pools:
        yield from (f"{kind}.{variable}" for kind in ("values", "scaler", "static", "labels"))


class Prepared:
    """A prepared data set. Its arrays are [hours, stations] unless they say otherwise."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.dataset = Dataset.read(folder / _DESCRIPTION)
        # Copy-on-write, since torch wants arrays that it could write to.
        self._arrays: dict[str, NDArray[Any]] = {
            name: np.asarray(np.load(folder / f"{name}.npy", mmap_mode="c")) for name in _names(self.dataset)
        }
        self.inputs: NDArray[np.float32] = self._arrays["inputs"]  # [hours, stations, features]
        self.split = split_hours(self._arrays["times"])

    @cached_property
    def calendar(self) -> climate.Calendar:
        return climate.Calendar(self._arrays["times"], self.split.train)

    def values(self, variable: str) -> Floats:
        """As observed: never filled or clipped."""
        return self._arrays[f"values.{variable}"]

    def scaler(self, variable: str) -> Floats:
        """[2, stations]: the training mean and SD."""
        return self._arrays[f"scaler.{variable}"]

    def z_scores(self, variable: str) -> NDArray[np.float32]:
        mean, sd = self.scaler(variable)
        return np.asarray((self.values(variable) - mean) / sd, dtype=np.float32)

    def static(self, variable: str) -> Floats:
        """[stations]: the static threshold."""
        return self._arrays[f"static.{variable}"]

    def labels(self, variable: str) -> climate.Labels:
        """Against the relative threshold."""
        return self._arrays[f"labels.{variable}"]


def _write(folder: Path, network: Network, synthetic: bool, max_missing: float | None, degrees: bool) -> None:
    def save(name: str, array: NDArray[Any]) -> None:
        with replacing(folder / f"{name}.npy") as temporary:
            np.save(temporary, array)

    assessment = assess(network, max_missing)
    if assessment.problem:
        raise InputError(assessment.problem)
    times = network.times
    split = split_hours(times)
    network, _ = usable(network, split, max_missing)
    calendar = climate.Calendar(times, split.train)
    save("times", times)
    save("inputs", model_inputs(network, split.train, degrees))
    events, ties = {}, {}
    for variable in assessment.pools:
        values = network.values[variable]
        static, relative = climate.thresholds(calendar, variable, values)
        limits = calendar.along(relative)
        labels = climate.label(values, limits)
        save(f"values.{variable}", values)
        save(f"scaler.{variable}", np.stack(scaler(values[split.train])))
        save(f"static.{variable}", static)
        save(f"labels.{variable}", labels)
        tied = labels[values == limits]
        ties[variable] = (len(tied), int(tied.sum()))
        if event := largest_event(times, split.test, values, limits, labels):
            events[variable] = event
    dataset = Dataset(
        synthetic=synthetic, stations=list(network.stations), assessment=assessment, events=events, ties=ties
    )
    dataset.write(folder / _DESCRIPTION)


@cache
def _code() -> list[str]:
    sources = [Path(__file__).with_name(f"{name}.py") for name in _SOURCES.split()]
    return [fingerprint(path) for path in (*sources, Path(metrics.__file__))]


def prepare(
    data: Path | str, root: Path, max_missing: float | None = None, degrees: bool = False
) -> Prepared:
    """The prepared form of a data set, from the cache in `root` if it is there.

    A finished folder appears by one rename and is never replaced, since on NFS that would kill the
    processes that have mapped it. Of several runs that prepare at once, the first to finish wins.
    """
    synthetic = data == SYNTHETIC
    content = (
        [] if synthetic else [fingerprint(path) for name in FILES if (path := Path(data, name)).exists()]
    )
    key = hashlib.sha256(repr((synthetic, content, max_missing, degrees, _code())).encode()).hexdigest()
    folder = root / f"stations-{FORMAT}-{key[:16]}"
    if folder.exists():
        try:
            return Prepared(folder)
        except (FileNotFoundError, ValueError, EOFError):  # scratch space is purged file by file
            shutil.rmtree(folder, ignore_errors=True)
    network = synthetic_network() if synthetic else read_network(Path(data))
    root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root, prefix=".stations-") as aside:
        _write(Path(aside, "new"), network, synthetic, max_missing, degrees)
        try:
            Path(aside, "new").rename(folder)
        except OSError:
            if not folder.exists():
                raise
    return Prepared(folder)

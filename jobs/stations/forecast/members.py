"""One finished run, loaded to forecast: its weights, its saved scalers and its calibration."""

from __future__ import annotations

import contextlib
import pickle
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from campaign import InputError, Results, Run, RunRecord
from campaign.report import listed
from campaign_jobs.cache import UNREADABLE
from campaign_jobs.formats import check_format
from campaign_jobs.stations import architectures
from campaign_jobs.stations.calibration import calibrated
from campaign_jobs.stations.climate import cells
from campaign_jobs.stations.forecaster import Forecaster
from campaign_jobs.stations.inputs import Channels, positions
from campaign_jobs.stations.network import Floats, Network
from campaign_jobs.stations.prepare import Prepared
from campaign_jobs.stations.saved import SAVED, Saved
from campaign_jobs.stations.summary import REFERENCE, Dataset, Reference
from campaign_jobs.stations.task import RegressionParams, StationParams
from campaign_jobs.stations.train import prepared
from campaign_jobs.stations.variables import SYNTHETIC
from campaign_jobs.training import checkpoints
from campaign_jobs.training.trainer import Trainer
from campaign_models.graphs import distance_km

MOVED_KM = 5.0  # sources round a station's position differently, but not by this much


@dataclass(frozen=True)
class Member:
    """One seed of an ensemble."""

    run: RunRecord
    params: StationParams
    saved: Saved
    model: nn.Module

    @cached_property
    def _offsets(self) -> Floats:
        return self.saved.scalers.offsets(self.saved.description.variables, self.saved.description.labels)

    def own_stations(self, network: Network) -> Network:
        """The network with this model's stations, in its order. Another station list is an error."""
        trained, places = self.saved.description.stations, {s.id: at for at, s in enumerate(network.stations)}
        known = {station.id for station in trained} | set(self.saved.description.left_out)
        pairs = [
            (station, network.stations[places[station.id]]) for station in trained if station.id in places
        ]
        differences = {
            "it lacks": [station.id for station in trained if station.id not in places],
            "it adds": [id for id in places if id not in known],
            f"it moves, by over {MOVED_KM:g} km,": [
                pair[0].id for pair in pairs if distance_km(positions(pair))[0, 1] > MOVED_KM
            ],
        }
        if said := [f"{how} {listed(ids, most=20)}" for how, ids in differences.items() if ids]:
            raise InputError(
                f"The data has another station list than run {self.run.id} was trained on: "
                f"{'; '.join(said)}. Give stations.csv the same stations, or train on the new list. "
                "A listed station may have no observations."
            )
        order = [places[station.id] for station in trained]
        values = {name: series[:, order] for name, series in network.values.items()}
        return Network(tuple(trained), network.start, values)

    def inputs(self, network: Network) -> Channels:
        """Any hours of the model's own stations, scaled as in training."""
        scalers, one_window = self.saved.scalers, len(network.times) == self.params.history
        observations = scalers.observations(network, self.params.wind_direction == "degrees", one_window)
        anomalies = scalers.anomalies(network, one_window)
        features = scalers.features(self.params.features, network.times, anomalies)
        return np.concatenate([observations, features], axis=-1)

    def forecast(self, windows: NDArray[np.float32], ahead: NDArray[np.datetime64]) -> dict[str, Floats]:
        """By variable, [3, windows, leads, stations]: the forecast, and the two ends of its interval.

        `ahead` is [windows, leads]: the hours forecast. A probability has no interval. A station that had no
        values of the variable in training is NaN.
        """
        with torch.no_grad():
            output = self.model(torch.from_numpy(windows)).double()
        if not output.isfinite().all():
            raise InputError(
                f"Run {self.run.id} gives forecasts that are not finite from these observations."
            )
        if self.params.predict == "anomaly":
            offsets = torch.from_numpy(self._offsets[cells(ahead)])
            output = output[..., : offsets.shape[-1]] + offsets
        forecasts = {}
        for channel, variable in enumerate(self.saved.description.variables):
            mean, sd = self.saved.scalers.moments[variable]
            if self.saved.description.labels:
                slope, intercept = self.saved.calibration[:, channel].tolist()
                chance = np.where(
                    np.isnan(mean), np.nan, (slope * output[..., channel] + intercept).sigmoid().numpy()
                )
                forecasts[variable] = np.stack([chance, chance * np.nan, chance * np.nan])
            else:
                z, (low, high) = output[..., channel].numpy(), self.saved.calibration
                forecasts[variable] = np.stack([z, z + low, z + high]) * sd + mean
        return forecasts


@contextlib.contextmanager
def _importing_from(folder: Path, model: str) -> Iterator[None]:
    """Import a model as a run froze it. This process, or another run, may have other code under its name."""
    package = model.partition(":")[0].partition(".")[0]
    frozen = PathFinder.find_spec(package, [str(folder)]) is not None
    hidden = {
        name: sys.modules.pop(name) for name in list(sys.modules) if frozen and name.split(".")[0] == package
    }
    before, bytecode = set(sys.modules), sys.dont_write_bytecode
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True
    try:
        yield
    finally:
        new = {name: sys.modules[name] for name in sys.modules.keys() - before}
        for name, module in new.items():
            known = getattr(module, "__dict__", {})
            places = [known.get("__file__"), *(known.get("__path__") or [])]
            if any(isinstance(place, str) and Path(place).is_relative_to(folder) for place in places):
                del sys.modules[name]
        sys.modules.update(hidden)
        sys.path.remove(str(folder))
        sys.dont_write_bytecode = bytecode


def _restore(model: nn.Module, run: RunRecord, folder: Path) -> None:
    """Give a model its run's best weights."""
    path = folder / "best.pt"
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, OSError, pickle.UnpicklingError):
        raise InputError(
            f"{path} is missing or damaged. Train again: campaign redo --only id={run.id}"
        ) from None
    check_format(path, content.get("format"), checkpoints.FORMAT)
    try:
        model.load_state_dict(content["weights"])
    except RuntimeError as error:
        raise InputError(
            f"The weights of run {run.id} do not fit {run.params['model']} as it is installed now. Install "
            f"the version that trained them, or use `campaign redo`. {' '.join(str(error).split())}"
        ) from None


def _same_data(a: Dataset, b: Dataset) -> bool:
    """Compare stations and split, and also events and ties, which change if the observations do."""
    kept: Any = {"stations": {"__all__": {"id"}}, "assessment": {"parts"}, "events": True, "ties": True}
    return a.model_dump_json(include=kept) == b.model_dump_json(include=kept)  # as text, NaN equals NaN


def _training_data(results: Results, run: RunRecord, params: StationParams, offered: str | None) -> Prepared:
    """A run's data, from its own path or the one offered, if either still holds it."""
    trained_on = Reference.read(results.dir(run) / REFERENCE).dataset
    for source in filter(None, (run.params["data"], offered)):
        with contextlib.suppress(InputError):
            data = prepared(params.model_copy(update={"data": source}), results.folder.cache)
            if _same_data(data.dataset, trained_on):
                return data
    raise InputError(
        f"Run {run.id} has no readable {SAVED}, and {run.params['data']} no longer holds what it was trained "
        f"on. Give that data as --data once, or train again: campaign redo {results.name}"
    )


def _save_again(results: Results, run: RunRecord, params: StationParams, offered: str | None) -> Saved:
    """Make the saved model of a run that has only weights, as those of early releases do."""
    folder, data = results.dir(run), _training_data(results, run, params, offered)
    labels = "target" not in run.params
    variables = data.dataset.assessment.labels if labels else [run.params["target"]]
    trainer = Trainer(Run(run.params, run.seed, folder, cache=results.folder.cache), params)
    forecaster = Forecaster(trainer, params, data, variables, labels)
    _restore(forecaster.model, run, folder)
    saved = calibrated(forecaster)
    with contextlib.suppress(OSError):  # someone else's campaign can be read, but not added to
        saved.write(folder)
    return saved


def load(results: Results, run: RunRecord, data: str | None) -> Member:
    """`data` may be the training data, moved, which only a run without a saved model needs."""
    # The training data need not exist any more, so its path is not checked.
    kind = RegressionParams if "target" in run.params else StationParams
    params = kind.model_validate(run.params | {"data": SYNTHETIC, "device": "cpu", "compile": False})
    with _importing_from(results.code(run), params.model) if params.imports() else contextlib.nullcontext():
        try:
            saved = Saved.read(results.dir(run))
        except InputError:  # a ValueError too, but a later release's file must not be replaced
            raise
        except UNREADABLE:
            saved = _save_again(results, run, params, data)
        described = saved.description
        model = architectures.build(params, described.stations, described.features, len(described.variables))
    _restore(model, run, results.dir(run))
    return Member(run, params, saved, model.eval())

"""A campaign's runs as ensembles: the seeds of each cell, averaged."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from campaign import InputError, Results, RunRecord
from campaign.report import label, listed
from campaign_jobs.metrics import masked_mean
from campaign_jobs.naming import task_of
from campaign_jobs.stations.forecast.members import Member, load
from campaign_jobs.stations.network import Floats, Network
from campaign_jobs.stations.split import Starts
from campaign_jobs.stations.task import TASK_NAMES

POSSIBLE = {"humidity": (0, 100), "wind_speed": (0, None), "precipitation": (0, None)}
BATCH = 64

Note = Callable[[str], None]


@dataclass(frozen=True)
class Forecast:
    """One ensemble's forecasts of one variable, at the stations of the network that it was given."""

    model: str
    variable: str
    extreme: bool  # whether the values are probabilities that the variable is extreme
    issued: Starts  # [windows], as hours of that network
    values: Floats  # [3, windows, leads, stations]: mean, low and high; NaN where there is none
    threshold: Floats  # [windows, leads, stations]

    @property
    def name(self) -> str:
        return f"extreme_{self.variable}" if self.extreme else self.variable

    @property
    def stations(self) -> NDArray[np.bool_]:
        """Which stations have a forecast: those that had values of the variable in training."""
        return np.asarray(~np.isnan(self.values[0, 0, 0]))

    @property
    def hours(self) -> Starts:
        """[windows, leads]: the hours that are forecast, which may lie beyond the network's last."""
        return self.issued[:, None] + np.arange(1, self.values.shape[2] + 1)


@dataclass(frozen=True)
class Ensemble:
    """The usable seeds of one cell."""

    name: str
    members: list[Member]

    @property
    def history(self) -> int:
        return self.members[0].params.history

    @property
    def horizon(self) -> int:
        return self.members[0].params.horizon

    def forecasts(self, network: Network, issued: Starts) -> Iterator[Forecast]:
        """In batches of windows. Each seed reads the network with its own scalers."""
        inputs = [member.inputs(member.own_stations(network)) for member in self.members]
        places = {station.id: at for at, station in enumerate(network.stations)}
        for batch in np.split(issued, range(BATCH, len(issued), BATCH)):
            ahead = network.start + (batch[:, None] + np.arange(1, self.horizon + 1)).astype("timedelta64[h]")
            by_variable = defaultdict(list)
            for member, x in zip(self.members, inputs, strict=True):
                columns = [places[station.id] for station in member.saved.description.stations]
                windows = x[batch[:, None] + np.arange(1 - self.history, 1)]
                for variable, values in member.forecast(windows, ahead).items():
                    placed = np.full((4, *ahead.shape, len(places)), np.nan)
                    placed[:3, ..., columns] = values
                    placed[3][..., columns] = member.saved.scalers.threshold(variable, ahead)
                    by_variable[variable].append(placed)
            extreme = self.members[0].saved.description.labels
            for variable, seeds in by_variable.items():
                mean = masked_mean(seeds, ~np.isnan(seeds), axis=0)
                values = mean[:3] if extreme else mean[:3].clip(*POSSIBLE.get(variable, (-np.inf, None)))
                # A mean of equal thresholds could round to either side of a value that ties with them.
                yield Forecast(self.name, variable, extreme, batch, values, np.fmax.reduce(seeds)[3])


def _names(cells: Sequence[list[RunRecord]]) -> list[str]:
    """Each cell's model, and where two cells forecast the same with it, whatever tells them apart."""
    settings = [{"group": runs[0].group} | runs[0].params for runs in cells]
    names = []
    for own in settings:
        rivals = [other for other in settings if all(other.get(k) == own.get(k) for k in ("model", "target"))]
        differing = [key for key in own if any(other.get(key, own[key]) != own[key] for other in rivals)]
        apart = ", ".join(f"{key}={label(own[key])}" for key in differing)
        names.append(f"{own['model']} ({apart})" if apart else own["model"])
    return names


def ensembles(results: Results, note: Note, data: str | None = None) -> list[Ensemble]:
    """An ensemble for each cell that has a finished run without a flag. `note` hears of the runs left out."""
    cells = defaultdict(list)
    for run in results.runs:
        if task_of(results.groups[run.group]) in TASK_NAMES:
            cells[run.group, json.dumps(run.params, sort_keys=True)].append(run)
    if not cells:
        raise InputError(f"{results.name} has no runs of stations.regression or stations.detection.")
    found = []
    for name, runs in zip(_names(list(cells.values())), cells.values(), strict=True):
        usable, reasons = [], defaultdict(list)
        for run in runs:
            if run.flags:
                reasons[f"flagged {listed(run.flags)}"].append(run.seed)
            elif run.state != "succeeded":
                reasons[str(run.state)].append(run.seed)
            else:
                usable.append(run)
        if reasons:
            left_out = "; ".join(f"{listed(seeds)} ({reason})" for reason, seeds in reasons.items())
            what = runs[0].params.get("target", "extremes")
            note(f"{name}, {what}: {len(usable)} of {len(runs)} seeds are used. Seeds left out: {left_out}.")
        if usable:
            found.append(Ensemble(name, [load(results, run, data) for run in usable]))
    if not found:
        raise InputError(f"{results.name} has no run that has succeeded without a flag. See: campaign status")
    return found

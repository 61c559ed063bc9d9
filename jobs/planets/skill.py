"""Skill against persistence, which the report leads with: a pooled R² is high for knowing the map alone."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import Any

import numpy as np

from campaign import Group
from campaign.report import Benchmark, Cell, Rival, Study, label, listed
from campaign_jobs.metrics import masked_mean, ratio
from campaign_jobs.planets.summary import Summary
from campaign_jobs.planets.task import PERSISTENCE, ForecastParams

MOST_BLOCKS = 12  # in a period


@dataclass(frozen=True)
class Primary:
    """One forecaster's scores on the primary variable."""

    r2: Any  # [periods, horizons]
    by_slice: list[Any]  # for each period, the MSE as [horizons, slices]; None in runs of earlier releases

    @property
    def mean(self) -> float:
        return float(masked_mean(self.r2, ~np.isnan(self.r2)))


@dataclass
class Scored:
    """A succeeded run and what it left."""

    cell: Cell
    seed: int
    params: dict[str, Any]
    summary: Summary

    @cached_property
    def name(self) -> str:
        return self.cell.name if self.cell.point else str(self.params["model"])

    @property
    def scores(self) -> dict[str, Any]:
        scores: dict[str, Any] = self.summary["scores"]
        return scores

    @cached_property
    def primary(self) -> Primary:
        at = self.summary["outputs"].index(self.params["primary"])
        periods = self.scores.values()
        r2 = np.array([each["r2"] for each in periods])[..., at]
        return Primary(r2, [each.get("by_slice") for each in periods])

    @property
    def patches(self) -> Any:
        """The R² of each patch that has one, in all periods."""
        r2 = np.concatenate([each["patches"]["r2"] for each in self.scores.values()])
        return r2[~np.isnan(r2)]

    @cached_property
    def test_set(self) -> str:
        """Equal for runs that forecast the same values."""
        periods = [[each["name"], each["starts"], each["lengths"]] for each in self.summary["periods"]]
        grid = [self.summary[name] for name in ("horizons", "lat", "lon")]
        return label([PurePath(self.params["data"]).name, self.params["primary"], periods, grid])


def persistence(runs: Sequence[Scored]) -> list[dict[str, Primary]]:
    """For each run, the kinds of persistence on its test set: stored with a run, or else run as cells."""
    found: dict[str, dict[str, Primary]] = defaultdict(dict)
    for run in runs:
        stored = [each.get("persistence") for each in run.scores.values()]
        if all(stored):
            for name in stored[0]:
                r2, by_slice = ([each[name][part] for each in stored] for part in ("r2", "by_slice"))
                found[run.test_set][name] = Primary(np.array(r2), by_slice)
        elif run.params["model"] in PERSISTENCE:
            found[run.test_set].setdefault(run.params["model"], run.primary)
    return [found[run.test_set] for run in runs]


def _blocks(seeds: Sequence[Primary], horizon: int) -> tuple[list[float], list[float]] | None:
    """primary_r2 as a weighted mean over blocks of slices. A block is at least twice the longest horizon."""
    if not seeds or not all(all(each.by_slice) for each in seeds):
        return None
    scores, weights = [], []
    for period in range(len(seeds[0].r2)):
        mse = np.array([each.by_slice[period] for each in seeds], dtype=float)  # [seeds, horizons, slices]
        known = ~np.isnan(mse[0])
        missed = 1 - np.array([each.r2[period] for each in seeds])[..., None]
        # Each slice's part in the 1 − R² of its horizon.
        parts = np.nan_to_num(missed * ratio(mse, np.nansum(mse, axis=-1, keepdims=True))).mean((0, 1))
        shares = np.nan_to_num(ratio(known, known.sum(-1, keepdims=True))).mean(0)
        count = min(MOST_BLOCKS, max(1, mse.shape[-1] // (2 * horizon)))
        for part, share in zip(np.array_split(parts, count), np.array_split(shares, count), strict=True):
            scores.append(1 - ratio(part.sum(), share.sum()))
            weights.append(share.sum())
    return scores, weights


def _benchmark(runs: Sequence[Scored], waiting: Sequence[Cell], on_r2: bool) -> Benchmark:
    horizon, simple = max(runs[0].summary["horizons"]), persistence(runs)[0]
    rivals = []
    for cell in dict.fromkeys([*(run.cell for run in runs), *waiting]):
        model = cell.runs[0].params["model"]
        blocks = _blocks([run.primary for run in runs if run.cell is cell], horizon) if on_r2 else None
        rivals.append(Rival(model, cell, baseline=model != "magma", blocks=blocks))
    if not on_r2:
        return Benchmark(runs[0].test_set, rivals)
    ran = {run.params["model"] for run in runs}
    rivals += [
        Rival(name, None, each.mean, True, _blocks([each], horizon))
        for name, each in simple.items()
        if name not in ran
    ]
    missed = 1 - max((each.mean for each in simple.values()), default=math.nan)
    name = runs[0].params["primary"]
    if not missed > 0:
        caveat = "this R² credits knowing the map, and there is no persistence to measure skill against"
        return Benchmark(runs[0].test_set, rivals, name, caveat=caveat)
    caveat = f"R² would flatter, as persistence alone has {1 - missed:.3f}"
    return Benchmark(runs[0].test_set, rivals, name, caveat=caveat, shown=lambda r2: 1 - (1 - r2) / missed)


def describe(group: Group, members: Sequence[Cell], runs: Sequence[Scored]) -> Study:
    tests = defaultdict(list)
    for run in runs:
        tests[run.test_set].append(run)
    # A cell with no finished run has not said what it is tested on. Where there is one test set, it is that.
    waiting = members if len(tests) == 1 else ()
    on_r2 = (group.select or group.metric) == "primary_r2"
    benchmarks = [_benchmark(some, waiting, on_r2) for some in tests.values()]
    params, (train, *rest) = runs[0].params, runs[0].summary["periods"]
    split = f"{train['train']:,} slices train, {sum(sum(period['lengths']) for period in rest):,} test"
    if params.get("year"):
        split = f"training {train['name']}, test {listed(period['name'] for period in rest)}"
    data = f"{params['primary']} in {PurePath(params['data']).name} ({split})"
    usual = ForecastParams.model_fields["max_epochs"].default
    short = [limit for run in runs if (limit := run.params.get("max_epochs", usual)) < usual]
    caveats = [f"runs were shortened to at most {max(short)} of {usual} epochs"] if short else []
    score = "skill against persistence" if any(each.shown for each in benchmarks) else ""
    return Study(group.name, benchmarks, data, score, caveats, elsewhere="other weather")

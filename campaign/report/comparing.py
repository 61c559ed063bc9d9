"""The rankings along a group's `compare` axis as data frames, and how stable they are from seed to seed."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from campaign.report import stats
from campaign.report.analysis import Analysis
from campaign.report.frames import Row, frame
from campaign.report.ranking import Entrant, Pair, Ranking, ranks
from campaign.report.stats import Floats
from campaign.state.ranking import Metric
from campaign.state.results import Results

MOST_SUBSETS = 5_000

RANKS = ["value", "n", "mean", "sd", "iqm", "rank", "first_places"]
PAIRS = ["a", "b", "n_a", "n_b", "p_a_beats_b", "low", "high", "separates", "p_value", "p_holm", "reason"]
LEADERS = [
    "leaders",
    "best",
    "runner_up",
    "gap",
    "separates",
    "seeds",
    "other_ranking",
    "other_leader",
    "close",
]


@dataclass(frozen=True)
class Comparison:
    """Three tables, each starting with a column for every condition axis. docs/report.md lists the rest."""

    ranks: pd.DataFrame  # a row for each cell
    pairs: pd.DataFrame  # a row for each pair in a condition
    leaders: pd.DataFrame  # a row for each condition


class Stability(NamedTuple):
    """What single seeds, and threes of them, would have said."""

    firsts: dict[Entrant, float]
    seeds: int  # those with a result for every ranked cell
    other_ranking: float
    other_leader: float


def first_places(scores: Floats) -> Floats:
    """For (seeds, values): on how many seeds each value has the lowest score. A tie splits the place."""
    best = scores == scores.min(axis=1, keepdims=True)
    return np.asarray((best / best.sum(axis=1, keepdims=True)).sum(axis=0))


def three_seeds(scores: Floats) -> tuple[float, float]:
    """For (seeds, values): the shares of three-seed subsets with another ranking, and with another leader."""
    seeds = len(scores)
    if seeds <= 3:
        return math.nan, math.nan
    if math.comb(seeds, 3) <= MOST_SUBSETS:
        subsets = np.array(list(itertools.combinations(range(seeds), 3)))
    else:
        subsets = np.random.default_rng(stats.SEED).integers(0, seeds, (MOST_SUBSETS, 3))
        subsets = subsets[(subsets != np.roll(subsets, 1, axis=1)).all(axis=1)]
    whole, parts = ranks(scores.mean(axis=0)), ranks(scores[subsets].mean(axis=1))
    return float((parts != whole).any(axis=1).mean()), float(
        ((parts == 1) != (whole == 1)).any(axis=1).mean()
    )


def stability(ranking: Ranking) -> Stability:
    """A baseline that is no cell has its one score on every seed."""
    seeded = [set(each.values) for each in ranking.ranked if each.cell]
    common = sorted(set.intersection(*seeded)) if seeded and len(ranking.ranked) > 1 else []
    if not common:
        return Stability({}, 0, math.nan, math.nan)
    rows = [[each.values[seed] if each.cell else each.mean for each in ranking.ranked] for seed in common]
    scores = stats.sign(ranking.goal) * np.array(rows)
    firsts = dict(zip(ranking.ranked, first_places(scores).tolist(), strict=True))
    return Stability(firsts, len(common), *three_seeds(scores))


def pair_columns(pair: Pair) -> list[Any]:
    """The columns of PAIRS from `n_a` on."""
    return [pair.a.results, pair.b.results, *pair.win, pair.p_value, pair.p_holm, pair.reason]


def pair_rows(rankings: Sequence[Ranking], axis: str) -> list[Row]:
    """The pairs of cells, named by their values on the axis."""
    return [
        (ranking.where, [pair.a.cell.point[axis], pair.b.cell.point[axis], *pair_columns(pair)])
        for ranking in rankings
        for pair in ranking.pairs.values()
        if pair.a.cell and pair.b.cell
    ]


def compare(results: Results, group: str, metric: Metric, goal: str = "min") -> Comparison:
    """Rank a group's `compare` axis on any metric, or on a function of a run. Holm covers all its pairs."""
    analysis = Analysis(results, replace(results.groups[group], average_over=[], search=None))
    if (axis := analysis.group.compare) is None:
        raise ValueError(f"the group {group} has no compare axis")
    rankings = analysis.rank(metric, goal)
    places: list[Row] = []
    leaders: list[Row] = []
    for ranking in rankings:
        value = {each: each.cell.point[axis] for each in ranking.entrants if each.cell}
        steady, contested = stability(ranking), sum(bool(each.values) for each in ranking.entrants) > 1
        for each in ranking.entrants:
            place = ranking.places[each] if contested else math.nan
            spread = [*each.summary[:3], each.summary.iqm]
            places.append((ranking.where, [value[each], *spread, place, steady.firsts.get(each, math.nan)]))
        row: list[Any] = [[], math.nan, None, math.nan, None]
        close = []
        if contested and ranking.ranked:
            best, *others = ranking.ranked
            apart = [pair and pair.win.separates for pair in (ranking.pair(best, each) for each in others)]
            close = [value[each] for each, clear in zip(others, apart, strict=True) if not clear]
            row[:2] = [[value[each] for each in ranking.leaders], best.mean]
            if others:
                row[2:] = [value[others[0]], abs(others[0].mean - best.mean), apart[0]]
        leaders.append((ranking.where, [*row, *steady[1:], close]))
    return Comparison(
        frame(analysis.axes, RANKS, places),
        frame(analysis.axes, PAIRS, pair_rows(rankings, axis)).astype({"separates": "boolean"}),
        frame(analysis.axes, LEADERS, leaders).astype({"separates": "boolean"}),
    )

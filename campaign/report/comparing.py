"""Ranking the values of a group's `compare` axis, condition by condition."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from campaign.report import stats
from campaign.report.frames import frame
from campaign.report.grid import Cell, Metric, by_condition, cells, condition
from campaign.report.stats import Floats
from campaign.state.records import Group
from campaign.state.results import Results

MOST_PAIRED = 50  # values in a condition; beyond that, only the leader is paired with the others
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


def ranking(scores: Floats) -> Floats:
    """Ranks along the last axis, from 1 for the lowest. Ties, to rounding error, share the better rank."""
    order = np.argsort(scores, axis=-1)
    ordered = np.take_along_axis(scores, order, axis=-1)
    step = ~np.isclose(ordered, np.roll(ordered, 1, axis=-1), rtol=1e-12, atol=0)
    places = np.maximum.accumulate(step * np.arange(scores.shape[-1]), axis=-1) + 1.0
    ranks = np.empty_like(scores)
    np.put_along_axis(ranks, order, places, axis=-1)
    return np.where(np.isnan(scores), np.nan, ranks)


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
    whole, parts = ranking(scores.mean(axis=0)), ranking(scores[subsets].mean(axis=1))
    return float((parts != whole).any(axis=1).mean()), float(
        ((parts == 1) != (whole == 1)).any(axis=1).mean()
    )


def _pair(a: Sequence[float], b: Sequence[float], goal: str) -> list[Any]:
    fewest = min(len(a), len(b))
    reason = ("a side has no value", "a side has one seed", "")[min(fewest, 2)]
    if not reason and min(a) == max(a) and min(b) == max(b):
        reason = "neither side varies with the seed"
    return [len(a), len(b), *stats.win_probability(a, b, goal), stats.mann_whitney(a, b), math.nan, reason]


def _partners(ranks: Floats) -> Iterator[tuple[int, int]]:
    if len(ranks) <= MOST_PAIRED:
        return itertools.combinations(range(len(ranks)), 2)
    leader = int(np.argsort(ranks)[0])
    return ((leader, other) for other in range(len(ranks)) if other != leader)


def compare_cells(group: Group, members: Sequence[Cell], metric: Metric, goal: str) -> Comparison:
    if group.compare is None:
        raise ValueError(f"the group {group.name} has no compare axis")
    direction = stats.sign(goal)
    ranks, pairs, leaders = [], [], []
    family = 0
    seeds_of = {cell: cell.values(metric) for cell in members}
    spread_of = dict(
        zip(members, stats.summarise_all([list(each.values()) for each in seeds_of.values()]), strict=True)
    )
    for rivals in by_condition(group, members):
        where = condition(group, rivals[0])
        names = [cell.point[group.compare] for cell in rivals]
        by_seed = [seeds_of[cell] for cell in rivals]
        values = [list(seeds.values()) for seeds in by_seed]
        spreads = [spread_of[cell] for cell in rivals]
        means = np.array([spread.mean for spread in spreads])
        # A ranking needs two to rank.
        scored = [at for at, sample in enumerate(values) if sample]
        places = ranking(direction * means) if len(scored) > 1 else np.full(len(rivals), np.nan)

        common = sorted(set(by_seed[0]).intersection(*by_seed)) if len(scored) > 1 else []
        scores = direction * np.array([[seeds[seed] for seeds in by_seed] for seed in common])
        firsts = first_places(scores) if common else np.full(len(rivals), np.nan)
        for name, spread, place, first in zip(names, spreads, places, firsts, strict=True):
            ranks.append((where, [name, spread.n, spread.mean, spread.sd, spread.iqm, place, first]))

        family += math.comb(sum(len(sample) > 1 for sample in values), 2)
        pairs += [
            (where, [names[a], names[b], *_pair(values[a], values[b], goal)]) for a, b in _partners(places)
        ]

        row: list[Any] = [[], math.nan, None, math.nan, None]
        close = []
        if len(scored) > 1:
            best, *others = np.argsort(places, kind="stable")[: len(scored)]
            # The best mean can belong to the side that loses most pairs of runs.
            wins = [stats.win_probability(values[best], values[other], goal) for other in others]
            ahead = [win.separates and win.p > 0.5 for win in wins]
            close = [names[other] for other, clear in zip(others, ahead, strict=True) if not clear]
            tied = [names[at] for at in np.flatnonzero(places == 1)]
            row = [tied, means[best], names[others[0]], abs(means[others[0]] - means[best]), ahead[0]]
        leaders.append((where, [*row, len(common), *three_seeds(scores), close]))

    axes = [axis for axis in group.grid if axis != group.compare]
    paired = frame(axes, PAIRS, pairs).astype({"separates": "boolean"})
    paired["p_holm"] = stats.holm(paired["p_value"], family)
    return Comparison(
        frame(axes, RANKS, ranks), paired, frame(axes, LEADERS, leaders).astype({"separates": "boolean"})
    )


def compare(results: Results, group: str, metric: Metric, goal: str = "min") -> Comparison:
    """Rank a group's `compare` axis on any metric, or on a function of a run. Holm covers all its pairs."""
    return compare_cells(results.groups[group], cells(results, group), metric, goal)

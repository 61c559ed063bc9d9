"""Who is ahead, and the one verdict on each pair. Every claim and table of a report is read from here."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from campaign.report import stats
from campaign.report.grid import Cell
from campaign.report.stats import Floats, Summary
from campaign.report.words import number, style, supported

MOST_PAIRED = 50  # entrants in a condition; beyond that, only the leaders are paired with the others


class Verdict(IntEnum):
    """How far a lead can be trusted, from the least to the most."""

    WITHHELD = 0  # a side lost seeds, has no result, or ignores its settings
    ONE_SEED = 1
    LUCK = 2
    NO_SPREAD = 3  # neither side varies with the seed, and there are no blocks to resample
    PERIOD = 4  # it is not the seeds' luck, but may be the test period's
    SEEDS = 5  # it is not the seeds' luck, and there are no blocks to resample
    SURE = 6


@dataclass(eq=False)
class Entrant:
    """One row of a ranking: a cell, or a baseline that a study scored."""

    name: str
    values: dict[int, float]  # by seed
    summary: Summary
    cell: Cell | None = None
    baseline: bool = False
    lost: str = ""  # its seeds that failed or gave no finite score
    ignored: str = ""  # a setting that its command seems not to use
    flagged: frozenset[int] = frozenset()  # seeds
    blocks: Floats | None = None  # (2, blocks): scores and weights
    colour: str = ""
    source: str = ""  # its group, in a ranking across groups

    @property
    def mean(self) -> float:
        return self.summary.mean

    @property
    def results(self) -> int:
        """Copies of one value are one result."""
        return 1 if self.summary.sd == 0 else self.summary.n

    @cached_property
    def ordered(self) -> Floats:
        return stats.finite(list(self.values.values()))


@dataclass(eq=False)
class Pair:
    """Two entrants of one condition. The gap is a's mean less b's."""

    a: Entrant
    b: Entrant
    reason: str = ""  # why the seeds give no verdict
    verdict: Verdict = Verdict.WITHHELD
    win: stats.Win = stats.Win(math.nan, math.nan, math.nan, None)  # noqa: RUF009  (it is immutable)
    gap_low: float = math.nan
    gap_high: float = math.nan
    p_value: float = math.nan
    p_holm: float = math.nan
    p_period: float = math.nan  # of the block bootstrap, with Holm's correction


def ranks(scores: Floats) -> Floats:
    """Ranks along the last axis, from 1 for the lowest. Ties, to rounding error, share the better rank."""
    order = np.argsort(scores, axis=-1)
    ordered = np.take_along_axis(scores, order, axis=-1)
    step = ~np.isclose(ordered, np.roll(ordered, 1, axis=-1), rtol=1e-12, atol=0)
    places = np.maximum.accumulate(step * np.arange(scores.shape[-1]), axis=-1) + 1.0
    found = np.empty_like(scores)
    np.put_along_axis(found, order, places, axis=-1)
    return np.where(np.isnan(scores), np.nan, found)


@dataclass(eq=False)
class Ranking:
    """The entrants of one condition, in the order of the grid. `judge` fills in the pairs."""

    where: dict[str, Any]
    entrants: list[Entrant]
    score: str  # its name
    goal: str
    unit: str = ""
    caveat: str = ""
    rescaled: bool = False
    pairs: dict[frozenset[Entrant], Pair] = field(default_factory=dict)
    borrowed: dict[frozenset[Entrant], Pair] = field(default_factory=dict)  # judged in another ranking

    @cached_property
    def places(self) -> dict[Entrant, float]:
        """NaN for an entrant with no result, and for one that lost seeds: its survivors would flatter it."""
        means = np.array([math.nan if each.lost else each.mean for each in self.entrants])
        return dict(zip(self.entrants, ranks(stats.sign(self.goal) * means).tolist(), strict=True))

    @cached_property
    def ranked(self) -> list[Entrant]:
        """The best first. A model that only ties with a baseline has not beaten it."""
        placed = [each for each in self.entrants if self.places[each] > 0]
        return sorted(placed, key=lambda each: (self.places[each], not each.baseline))

    @cached_property
    def ordered(self) -> list[Entrant]:
        """The ranked entrants, and then the rest."""
        return self.ranked + [each for each in self.entrants if math.isnan(self.places[each])]

    @property
    def cells(self) -> list[Cell]:
        return [each.cell for each in self.entrants if each.cell]

    @property
    def leaders(self) -> list[Entrant]:
        return [each for each in self.ranked if self.places[each] == 1]

    def best(self, baseline: bool) -> Entrant | None:
        """The best baseline, or the best that is none."""
        return next((each for each in self.ranked if each.baseline == baseline), None)

    def ahead(self, a: Entrant, b: Entrant) -> bool:
        return stats.sign(self.goal) * (b.mean - a.mean) > 1e-12 * abs(a.mean)

    def pair(self, a: Entrant, b: Entrant) -> Pair | None:
        return self.pairs.get(key := frozenset((a, b))) or self.borrowed.get(key)

    def without_flagged(self) -> Ranking:
        """The ranking as it would be with no flagged run. It has no verdicts."""

        def clean(each: Entrant) -> Entrant:
            values = {seed: value for seed, value in each.values.items() if seed not in each.flagged}
            return replace(each, values=values, summary=stats.summarise(list(values.values())))

        return replace(
            self, entrants=[clean(each) if each.flagged else each for each in self.entrants], pairs={}
        )

    @cached_property
    def _digits(self) -> int:
        """For single results, which have no standard error: enough to tell the best ones apart."""
        means = {each.mean for each in self.ranked[:5] if each.results == 1}
        apart = (n for n in range(3, 10) if len({number(mean, n) for mean in means}) == len(means))
        return next(apart, 4)

    def spec(self, entrant: Entrant) -> str:
        """The format of the entrant's scores."""
        return supported([entrant.summary]) if entrant.results > 1 else style(entrant.mean, self._digits)

    def text(self, entrant: Entrant) -> str:
        return f"{entrant.mean:{self.spec(entrant)}} {self.unit}".strip()


def _partners(ranking: Ranking) -> Iterator[tuple[Entrant, Entrant]]:
    if len(ranking.entrants) <= MOST_PAIRED:
        return itertools.combinations(ranking.entrants, 2)
    bests = {(each.source, each.baseline): each for each in reversed(ranking.ranked)}.values()
    return ((best, other) for best in bests for other in ranking.entrants if other is not best)


def _obstacle(ranking: Ranking, a: Entrant, b: Entrant) -> tuple[Verdict, str]:
    """What keeps the seeds from deciding, if anything does."""
    if not (a.summary.n and b.summary.n):
        return Verdict.WITHHELD, "a side has no value"
    if a.ignored or b.ignored:
        return Verdict.WITHHELD, a.ignored or b.ignored
    if (a.lost and not ranking.ahead(b, a)) or (b.lost and not ranking.ahead(a, b)):
        return Verdict.WITHHELD, "the better side lost seeds, and cannot win on its survivors"
    if math.isnan(a.summary.sd + b.summary.sd):
        return Verdict.ONE_SEED, "a side has one seed"
    if not (a.summary.sd or b.summary.sd):
        return Verdict.NO_SPREAD, "neither side varies with the seed"
    return Verdict.LUCK, ""


def _period(ranking: Ranking) -> Iterator[tuple[Pair, float]]:
    """The block bootstrap's p of each pair whose sides have the same blocks."""
    blocks = {each: each.blocks for each in ranking.entrants if each.blocks is not None}
    if len(blocks) < 2 or len({each.shape for each in blocks.values()}) > 1:
        return
    scores, weights = np.stack(list(blocks.values()), axis=1)
    if (used := (weights > 0).any(axis=0)).sum() < stats.FEWEST_BLOCKS:
        return
    errors = stats.block_errors(scores[:, used], weights[:, used])
    at = {each: place for place, each in enumerate(blocks)}
    for pair in ranking.pairs.values():
        if pair.a in at and pair.b in at and pair.verdict is not Verdict.WITHHELD:
            gap, error = np.array(pair.a.mean - pair.b.mean), errors[at[pair.a], at[pair.b]]
            yield pair, float(stats.p_values(gap, error, used.sum() - 1))


def judge(rankings: Sequence[Ranking], paired: Callable[[Entrant, Entrant], bool] | None = None) -> None:
    """Give each pair its verdict. The rankings are one family: the chance of any false verdict is LEVEL."""
    signed, family, possible = [], 0, 0
    for ranking in rankings:
        for a, b in _partners(ranking):
            if (not paired or paired(a, b)) and not ranking.pair(a, b):
                verdict, reason = _obstacle(ranking, a, b)
                ranking.pairs[frozenset((a, b))] = pair = Pair(a, b, reason, verdict)
                signed.append((pair, stats.sign(ranking.goal)))
        # The leader was picked from all the pairs, so those that are not listed count too.
        spreads = [each.summary.sd for each in ranking.entrants if not math.isnan(each.summary.sd)]
        untested = math.comb(len(ranking.entrants), 2) - len(ranking.pairs)
        if untested and (not paired or len(ranking.entrants) > MOST_PAIRED):
            family += math.comb(len(spreads), 2) - math.comb(spreads.count(0), 2)
        else:
            family += sum(not pair.reason for pair in ranking.pairs.values())
        possible += math.comb(sum(each.blocks is not None for each in ranking.entrants), 2)

    blank = Summary(0)
    tests = stats.gaps(
        [(blank, blank) if p.reason else (p.a.summary, p.b.summary) for p, _ in signed], family
    )
    for (pair, sign), row in zip(signed, np.column_stack(tests).tolist(), strict=True):
        _, gap_low, gap_high, low, high, pair.p_value, pair.p_holm = row
        pair.gap_low, pair.gap_high = -gap_high, -gap_low
        pair.win = stats.win(pair.a.ordered, pair.b.ordered, low, high, pair.p_holm)
        if sign < 0:
            pair.win = stats.Win(1 - pair.win.p, 1 - pair.win.high, 1 - pair.win.low, pair.win.separates)
        if pair.win.separates:
            pair.verdict = Verdict.SEEDS

    periods = dict(found for ranking in rankings for found in _period(ranking))
    for pair, p in zip(periods, stats.holm(list(periods.values()), possible).tolist(), strict=True):
        pair.p_period = p
        if pair.verdict in (Verdict.SEEDS, Verdict.NO_SPREAD) and not math.isnan(p):
            pair.verdict = Verdict.SURE if p < stats.LEVEL else Verdict.PERIOD

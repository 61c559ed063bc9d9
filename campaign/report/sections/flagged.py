"""What the flagged runs do to their cells."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from campaign.report import stats
from campaign.report.analysis import Analysis
from campaign.report.document import Block, Finding, Section, Table, Text
from campaign.report.frames import Row, spelt
from campaign.report.ranking import Entrant, Ranking
from campaign.report.words import capital, listed, number, seeds_named, spans, supported

MOST_NAMED = 3
COLUMNS = ["flagged seeds", "mean", "mean without", "SD", "SD without", "shift"]
COMPARED = ["widest gap", "rank", "rank without"]


class Influence(NamedTuple):
    """One cell with and without its flagged runs."""

    ranking: Ranking
    full: Entrant
    clean: Entrant
    gap: float  # between the condition's best and worst cells, without flagged runs
    rank: float
    clean_rank: float

    @property
    def shift(self) -> float:
        return self.full.mean - self.clean.mean

    @property
    def seeds(self) -> set[int]:
        return self.full.values.keys() - self.clean.values.keys()

    @property
    def runs(self) -> list[str]:
        return [run.id for run in (self.full.cell.runs if self.full.cell else ()) if run.seed in self.seeds]


def _influences(ranking: Ranking) -> Iterator[Influence]:
    without = ranking.without_flagged()
    means = stats.finite([each.mean for each in without.entrants if each.cell])
    gap = float(means[-1] - means[0]) if means.size > 1 else math.nan
    for full, clean in zip(ranking.entrants, without.entrants, strict=True):
        if full.values != clean.values:
            # Ranks among fewer rivals are no match for the full ones.
            rank = without.places[clean] if len(without.ranked) == len(ranking.ranked) else math.nan
            yield Influence(ranking, full, clean, gap, ranking.places[full], rank)


def _sentence(analysis: Analysis, each: Influence) -> str:
    names = listed(dict.fromkeys(name for run in each.runs for name in analysis.flags[run]))
    verb, them = ("is", "it") if len(each.seeds) == 1 else ("are", "them")
    cell = each.full.cell
    text = f"{capital(seeds_named(each.seeds))}{f' of {cell.name}' if cell and cell.point else ''} "
    text += f"{verb} flagged ({names}) and kept in every statistic."
    if each.clean.values:
        spec = supported([each.clean.summary])
        text += f" Without {them}, the mean {each.ranking.score} would be {each.clean.mean:{spec}}"
        text += f", not {each.full.mean:{spec}}"
        if abs(each.rank - each.clean_rank) > 0:
            text += f", and the rank {each.clean_rank:.0f}, not {each.rank:.0f}"
        text += "."
    if abs(each.shift) > each.gap:
        text += f" That shift exceeds the widest gap between means of unflagged runs, {number(each.gap, 2)}."
    return text


def _table(analysis: Analysis, found: list[Influence]) -> Table:
    rows: list[Row] = []
    for each in found:
        sides = [each.full.mean, each.clean.mean, each.full.summary.sd, each.clean.summary.sd, each.shift]
        reason = ("every value is flagged", "one unflagged value", "")[min(each.clean.summary.n, 2)]
        point = each.full.cell.point if each.full.cell else {}
        rows.append((point, [spans(each.seeds), *sides, *each[-3:], reason]))
    caption = (
        f"{found[0].ranking.score} with and without the flagged runs. The shift is what they add to the "
        "mean. The widest gap is between the condition's best and worst cells, without flagged runs."
    )
    table = spelt(analysis.group.grid, [*COLUMNS, *COMPARED, "remarks"], rows)
    formats = dict.fromkeys(["SD", "SD without", "shift", "widest gap"], ".2g")
    return Table("influence", caption, table, formats | dict.fromkeys(["mean", "mean without"], ".3g"))


def sections(analysis: Analysis) -> Iterator[Section]:
    found = [each for ranking in analysis.rankings for each in _influences(ranking)]
    if not found:
        return
    if len(found) <= MOST_NAMED:
        blocks: list[Block] = [Finding(_sentence(analysis, each)) for each in found]
    else:
        runs = [run for each in found for run in each.runs]
        names = listed(dict.fromkeys(name for run in runs for name in analysis.flags[run]))
        text = (
            f"{len(runs):,} runs in {len(found):,} cells are flagged ({names}) and kept in every statistic."
        )
        if moved := sum(abs(each.rank - each.clean_rank) > 0 for each in found):
            text += f" Without them, {moved:,} of these cells would change rank."
        blocks = [Finding(text)]
    blocks.append(Text("A flagged run stays in every statistic: dropping bad seeds would flatter a setting."))
    yield Section("Influence of flagged runs", [*blocks, _table(analysis, found)])

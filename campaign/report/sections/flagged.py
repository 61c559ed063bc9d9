"""What the flagged runs do to their cells."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from campaign.report import stats
from campaign.report.analysis import Analysis
from campaign.report.comparing import ranking
from campaign.report.document import Block, Finding, Section, Table, Text
from campaign.report.frames import Row, spelt
from campaign.report.grid import Cell
from campaign.report.words import listed, number, numbers, spans

MOST_NAMED = 3
COLUMNS = ["flagged seeds", "mean", "mean without", "SD", "SD without", "shift"]
COMPARED = ["widest gap", "rank", "rank without"]


class Influence(NamedTuple):
    cell: Cell
    seeds: dict[int, str]  # the ids of its flagged runs that have a value
    full: stats.Summary
    clean: stats.Summary
    gap: float
    rank: float
    clean_rank: float

    @property
    def shift(self) -> float:
        return self.full.mean - self.clean.mean


def _influences(analysis: Analysis, rivals: list[Cell]) -> Iterator[Influence]:
    values = [analysis.values(cell) for cell in rivals]
    flagged = [
        {run.seed: run.id for run in cell.runs if run.id in analysis.flags and run.seed in scored}
        for cell, scored in zip(rivals, values, strict=True)
    ]
    if not any(flagged):
        return
    full = [analysis.summary(cell) for cell in rivals]
    rest = [[each[seed] for seed in each.keys() - seeds] for each, seeds in zip(values, flagged, strict=True)]
    clean = stats.summarise_all(rest)
    means = np.array([[summary.mean for summary in side] for side in (full, clean)])
    ranks = ranking(stats.sign(analysis.goal) * means)
    converged = stats.finite(means[1])
    gap = float(np.ptp(converged)) if analysis.group.compare and converged.size > 1 else math.nan
    # Ranks among fewer rivals are no match for the full ones.
    if math.isnan(gap) or converged.size < stats.finite(means[0]).size:
        ranks[1] = math.nan
    for at, seeds in enumerate(flagged):
        if seeds:
            yield Influence(rivals[at], seeds, full[at], clean[at], gap, ranks[0, at], ranks[1, at])


def _sentence(analysis: Analysis, each: Influence) -> str:
    names = listed(dict.fromkeys(name for run in each.seeds.values() for name in analysis.flags[run]))
    seed, verb, them = ("Seed", "is", "it") if len(each.seeds) == 1 else ("Seeds", "are", "them")
    text = f"{seed} {spans(each.seeds)}{f' of {each.cell.name}' if each.cell.point else ''} "
    text += f"{verb} flagged ({names}) and kept in every statistic."
    if each.clean.n:
        before, after = numbers(each.full.mean, each.clean.mean)
        text += f" Without {them}, the mean {analysis.metric} would be {after}, not {before}"
        if abs(each.rank - each.clean_rank) > 0:
            text += f", and the rank {each.clean_rank:.0f}, not {each.rank:.0f}"
        text += "."
    if abs(each.shift) > each.gap:
        text += f" That shift exceeds the widest gap between means of unflagged runs, {number(each.gap, 3)}."
    return text


def _table(analysis: Analysis, found: list[Influence]) -> Table:
    rows: list[Row] = []
    for each in found:
        sides = [each.full.mean, each.clean.mean, each.full.sd, each.clean.sd, each.shift]
        reason = ("every value is flagged", "one unflagged value", "")[min(each.clean.n, 2)]
        rows.append((each.cell.point, [spans(each.seeds), *sides, *each[-3:], reason]))
    table = spelt(analysis.group.grid, [*COLUMNS, *COMPARED, "remarks"], rows)
    caption = f"{analysis.metric} with and without the flagged runs. The shift is what they add to the mean."
    if not analysis.group.compare:
        return Table("influence", caption, table.drop(columns=COMPARED))
    caption += " The widest gap is between the condition's best and worst means, without flagged runs."
    return Table("influence", caption, table)


def sections(analysis: Analysis) -> Iterator[Section]:
    found = [each for rivals in analysis.conditions for each in _influences(analysis, rivals)]
    if not found:
        return
    if len(found) <= MOST_NAMED:
        blocks: list[Block] = [Finding(_sentence(analysis, each)) for each in found]
    else:
        runs = [run for each in found for run in each.seeds.values()]
        names = listed(dict.fromkeys(name for run in runs for name in analysis.flags[run]))
        text = (
            f"{len(runs):,} runs in {len(found):,} cells are flagged ({names}) and kept in every statistic."
        )
        if moved := sum(abs(each.rank - each.clean_rank) > 0 for each in found):
            text += f" Without them, {moved:,} of these cells would change rank."
        blocks = [Finding(text)]
    blocks.append(Text("A flagged run stays in every statistic: dropping bad seeds would flatter a setting."))
    yield Section("Influence of flagged runs", [*blocks, _table(analysis, found)])

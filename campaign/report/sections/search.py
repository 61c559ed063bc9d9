"""The winner of a search, picked by its validation score alone."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from campaign.report import stats
from campaign.report.analysis import Analysis, missing
from campaign.report.comparing import ranking
from campaign.report.document import Block, Finding, Section, Table, Text
from campaign.report.frames import Row, spelt
from campaign.report.grid import Cell
from campaign.report.words import label, listed, number
from campaign.state.records import UNFINISHED
from campaign.units import count

MOST_NAMED = 6


def edges(analysis: Analysis, cell: Cell) -> list[str]:
    """The searched numeric axes on which the cell has the grid's lowest or highest value."""
    found = []
    for axis, values in analysis.group.grid.items():
        ordered = sorted({value for value in values if type(value) in (int, float)})
        value = cell.point[axis]
        if axis not in analysis.axes and len(ordered) > 1 and value in (ordered[0], ordered[-1]):
            found.append(f"{axis}={label(value)} ({'lowest' if value == ordered[0] else 'highest'})")
    return found


def _verdict(analysis: Analysis, rivals: list[Cell], winners: list[Cell]) -> str:
    group, winner = analysis.group, winners[0]
    summary = analysis.summary(winner)
    scored = sum(bool(analysis.summary(cell).n) for cell in rivals)
    waiting = any(run.state in UNFINISHED for cell in rivals for run in cell.runs)
    where = analysis.where(winner)
    text = f"{f'For {where}, the' if where else 'The'} best {group.select}{' so far' * waiting} among "
    text += (
        f"{scored:,} of {count(len(rivals), 'setting')}" if scored < len(rivals) else count(scored, "setting")
    )
    text += f" is {number(summary.mean)}, from {analysis.who(winner)}"
    text += f" ({summary.n} of {count(len(winner.runs), 'seed')})." if len(winner.runs) > 1 else "."
    if len(winners) > 1:
        text += f" It ties with {listed(map(analysis.who, winners[1:]), 3)}."
    if group.metric and group.metric != group.select and analysis.summaries[winner, group.metric].n:
        score = number(analysis.summaries[winner, group.metric].mean)
        text += f" Its {group.metric}, which had no part in the choice, is {score}."
    if any(run.id in analysis.flags for run in winner.runs):
        text += " It includes a flagged run."
    if at_edge := edges(analysis, winner):
        text += f" The winner is at the edge of the grid in {listed(at_edge, 12)}, "
        text += "so a better value may lie outside."
    return text


def sections(analysis: Analysis) -> Iterator[Section]:
    group = analysis.group
    if not group.select:
        return
    verdicts = []
    rows: list[Row] = []
    bold = set()
    for rivals in analysis.conditions:
        ranks = ranking(
            stats.sign(analysis.goal) * np.array([analysis.summary(cell).mean for cell in rivals])
        )
        if winners := [rivals[at] for at in np.flatnonzero(ranks == 1)]:
            verdicts.append((_verdict(analysis, rivals, winners), bool(edges(analysis, winners[0]))))
        for at in np.argsort(ranks, kind="stable"):
            cell, summary = rivals[at], analysis.summary(rivals[at])
            remarks = [missing(cell, group.select)]
            if ranks[at] == 1:
                bold.add((len(rows), "mean"))
                remarks += [f"at the edge: {', '.join(found)}"] if (found := edges(analysis, cell)) else []
            spread = [summary.sd if summary.n > 1 else ""]
            rows.append(
                (cell.point, [ranks[at], summary.n, summary.mean, *spread, "; ".join(filter(None, remarks))])
            )
    if not verdicts:
        return
    blocks: list[Block] = [Finding(text) for text, _ in verdicts]
    if len(verdicts) > MOST_NAMED:
        at_edge = sum(edge for _, edge in verdicts)
        blocks = [
            Finding(f"The winner is at an edge of the grid in {at_edge:,} of {len(verdicts):,} conditions.")
        ]
    text = f"The search picks by {group.select} alone, so the winner's {group.select} is optimistic."
    if group.sample:
        size = math.prod(map(len, group.grid.values()))
        text += f" {len(analysis.cells):,} of the grid's {size:,} cells were tried."
    table = spelt(group.grid, ["rank", "n", "mean", "SD", "remarks"], rows)
    yield Section(
        "Search", [*blocks, Text(text), Table("search", f"Settings by {group.select}.", table, bold=bold)]
    )

"""Runs that finished but are suspect, and what each does to its cell."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from campaign.report import stats
from campaign.report.analysis import Analysis
from campaign.report.comparing import ranking
from campaign.report.document import Block, Finding, Section, Table, Text
from campaign.report.frames import Row, spelt
from campaign.report.words import count, listed, number, numbers, spans

MOST_NAMED = 3
COLUMNS = [
    "flagged seeds",
    "mean",
    "mean without",
    "SD",
    "SD without",
    "shift",
    "widest gap",
    "rank",
    "rank without",
]


def sections(analysis: Analysis) -> Iterator[Section]:
    if not analysis.flags:
        return
    direction = stats.sign(analysis.goal)
    rows: list[Row] = []
    sentences = []
    for rivals in analysis.conditions:
        flagged = [{run.seed: run.id for run in cell.runs if run.id in analysis.flags} for cell in rivals]
        if not any(flagged):
            continue
        kept = [analysis.summary(cell) for cell in rivals]
        without = stats.summarise_all(
            [
                [value for seed, value in analysis.values(cell).items() if seed not in seeds]
                for cell, seeds in zip(rivals, flagged, strict=True)
            ]
        )
        means = np.array([[summary.mean for summary in side] for side in (kept, without)])
        rest = stats.finite(means[1])
        compared = bool(analysis.group.compare) and rest.size > 1
        gap = float(np.ptp(rest)) if compared else math.nan
        ranks = ranking(direction * means) if compared else np.full(means.shape, np.nan)
        for at, (cell, seeds, full, clean) in enumerate(zip(rivals, flagged, kept, without, strict=True)):
            if not seeds:
                continue
            shift = full.mean - clean.mean
            reason = "" if clean.n > 1 else f"{('no', 'one')[clean.n]} unflagged value"
            sides = [full.mean, clean.mean, full.sd, clean.sd]
            rows.append((cell.point, [spans(seeds), *sides, shift, gap, *ranks[:, at], reason]))

            names = listed(dict.fromkeys(name for run in seeds.values() for name in analysis.flags[run]))
            one = len(seeds) == 1
            text = f"Seed{'s' * (not one)} {spans(seeds)}{f' of {cell.name}' if cell.point else ''} "
            text += f"{'is' if one else 'are'} flagged ({names}) and kept in every statistic."
            if clean.n:
                before, after = numbers(full.mean, clean.mean)
                text += f" Without {'it' if one else 'them'}, the mean {analysis.metric} would be {after}, not {before}"
                if compared and ranks[0, at] != ranks[1, at]:
                    text += f", and its rank {ranks[1, at]:.0f}, not {ranks[0, at]:.0f}"
                text += "."
                if abs(shift) > gap:
                    text += f" That shift exceeds the widest gap between the means of unflagged runs, {number(gap, 3)}."
            sentences.append(text)
    if len(sentences) > MOST_NAMED:
        names = listed(dict.fromkeys(name for flags in analysis.flags.values() for name in flags))
        sentences = [
            f"{count(len(analysis.flags), 'run')} in {len(sentences):,} cells are flagged ({names}) "
            "and kept in every statistic."
        ]
    blocks: list[Block] = [Finding(text) for text in sentences]
    blocks.append(
        Text("A flagged run stays in every statistic: leaving out bad seeds would flatter a setting.")
    )
    if analysis.metric:
        table = spelt(analysis.group.grid, [*COLUMNS, "remarks"], rows)
        caption = (
            f"{analysis.metric} with and without the flagged runs. The shift is what they add to the mean."
        )
        if analysis.group.compare:
            caption += (
                " The widest gap is between the condition's best and worst means, without flagged runs."
            )
        else:
            table = table.drop(columns=COLUMNS[-3:])
        blocks.append(Table("influence", caption, table))
    yield Section("Influence of flagged runs", blocks)

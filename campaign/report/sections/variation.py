"""How much the results vary with the seed."""

from __future__ import annotations

import math
from collections.abc import Iterator

from campaign.report import stats
from campaign.report.analysis import Analysis
from campaign.report.document import Block, Finding, Section, Text
from campaign.report.sections.plots import heat_map
from campaign.report.words import percent


def _sentence(analysis: Analysis) -> str:
    repeated = [(analysis.summary(cell), cell) for cell in analysis.cells if analysis.summary(cell).n > 1]
    if not repeated:
        return "No cell has results from two seeds, so nothing here says how much of a difference is luck."
    if not any(summary.sd for summary, _ in repeated):
        return f"{analysis.metric} did not change with the seed."
    varied = sorted((each for each in repeated if not math.isnan(each[0].cv)), key=lambda each: each[0].cv)
    if not varied:
        return f"The mean {analysis.metric} is not positive, so its spread over seeds has an SD but no CV."
    (least, _), (most, cell) = varied[0], varied[-1]
    text = f"From seed to seed, {analysis.metric} varies by "
    text += f"{' to '.join(dict.fromkeys(map(percent, (least.cv, most.cv))))} of its mean (CV)"
    if len(analysis.cells) > 1:
        text += f"{', most' if len(varied) > 1 else ''} for {cell.name}"
    if any(run.id in analysis.flags for run in cell.runs):
        text += ", which includes a flagged run"
    within = f"the mean to ±{stats.PRECISION:.0%}"
    if len(varied) == 1:
        return f"{text}. Knowing {within} takes about {most.seeds_needed:,.0f} seeds."
    enough = sum(summary.seeds_needed <= summary.n for summary, _ in varied)
    return f"{text}. There are enough seeds to know {within} in {enough:,} of {len(varied):,} cells."


def sections(analysis: Analysis) -> Iterator[Section]:
    if any(analysis.summary(cell).n for cell in analysis.cells):
        text = _sentence(analysis)
        blocks: list[Block] = [Finding(text), Text(text)]
        if figure := heat_map(analysis):
            blocks.append(figure)
        yield Section("Variation over seeds", blocks)

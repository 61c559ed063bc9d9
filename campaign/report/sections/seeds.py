"""Each cell's spread over seeds, its other metrics, and each run."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from campaign.report import stats
from campaign.report.analysis import Analysis, missing
from campaign.report.document import Block, Figure, Finding, Section, Table
from campaign.report.frames import Row, spelt
from campaign.report.sections import plots
from campaign.report.summaries import spread
from campaign.report.words import BLANK, number, percent, supported
from campaign.state.ranking import value_of
from campaign.units import cell_name, count


def _cells(analysis: Analysis) -> Table:
    rows: list[Row] = []
    data: list[Row] = []
    for cell in (cell for rivals in analysis.conditions for cell in rivals):
        summary = analysis.summary(cell)
        flagged = sum(run.id in analysis.flags for run in cell.runs)
        remarks = [
            summary.reason,
            missing(cell.runs, analysis.metric),
            *(f"mixes {kind}" for kind in analysis.mixed[cell]),
        ]
        remarks.append(f"includes {count(flagged, 'flagged run')}" if flagged else "")
        text, spec, varies = "; ".join(filter(None, remarks)), supported([summary]), summary.sd > 0
        mean = f"{summary.mean:{spec}}" if summary.n else BLANK
        iqm = f"{summary.iqm:{spec}}" if varies and summary.n >= stats.FEWEST_FOR_IQM else BLANK
        rest = [number(summary.sd, 2), summary.cv] if varies else [BLANK, None]
        rows.append((cell.point, [f"{summary.n} of {cell.seeds}", mean, *rest, iqm, text]))
        data.append((cell.point, [summary.n, cell.seeds, *summary[1:-1], text]))
    axes = [*analysis.axes, *(axis for axis in analysis.group.grid if axis not in analysis.axes)]
    return Table(
        "cells",
        f"{analysis.metric} by cell, over seeds.",
        spelt(axes, ["seeds", "mean", "SD", "CV", "IQM", "remarks"], rows),
        {"CV": ".1%"},
        data=spelt(axes, ["n", "expected", *stats.Summary._fields[1:-1], "remarks"], data),
        folded=True,
    )


def _variation(analysis: Analysis) -> Iterator[Finding]:
    varied = sorted(
        (c for c in analysis.cells if analysis.summary(c).cv > 0), key=lambda c: analysis.summary(c).cv
    )
    if varied:
        ends = dict.fromkeys(percent(analysis.summary(cell).cv) for cell in (varied[0], varied[-1]))
        text = f"From seed to seed, {analysis.metric} varies by {' to '.join(ends)} of its mean (CV)"
        if len(varied) > 1:
            text += f", most for {varied[-1].name}"
        if any(run.id in analysis.flags for run in varied[-1].runs):
            text += ", which includes a flagged run"
        yield Finding(f"{text}.")


def _heat_map(analysis: Analysis) -> Iterator[Figure]:
    """The CV of each cell, if the grid has two sides."""
    down = analysis.group.compare or next(iter(analysis.group.grid), "")
    found = {}
    for cell in analysis.cells:
        rest = {axis: value for axis, value in cell.point.items() if axis != down}
        if (cv := analysis.summary(cell).cv) > 0:
            found[cell_name({down: cell.point.get(down)}), cell_name(rest)] = cv
    rows, columns = (list(dict.fromkeys(key[side] for key in found)) for side in (0, 1))
    if min(len(rows), len(columns)) > 1:
        cvs = np.array([[found.get((row, column), np.nan) for column in columns] for row in rows])
        if len(columns) > max(len(rows), 6):
            rows, columns, cvs = columns, rows, cvs.T
        caption = f"How much {analysis.metric} varies from seed to seed: the CV of each cell. Darker is more."
        yield plots.heat_map("cv", caption, cvs, (rows, columns), percent)


def _other_metrics(analysis: Analysis, names: list[str]) -> Table:
    cells = analysis.cells
    texts = [[spread(analysis.summaries[cell, name]) for name in names] for cell in cells]
    # The longer side goes down the page.
    if len({cell.name for cell in cells}) == len(cells) < min(len(names), 20):
        rows: list[Row] = [({"name": name}, row) for name, *row in zip(names, *texts, strict=True)]
        table = spelt(["name"], [cell.name for cell in cells], rows)
    else:
        table = spelt(
            analysis.group.grid, names, [(c.point, row) for c, row in zip(cells, texts, strict=True)]
        )
    which = "The other metrics" if analysis.metric else "The metrics"
    caption = f"{which}: mean ± SD over seeds. cells.csv has n and intervals."
    return Table("metrics", caption, table, folded=bool(analysis.metric))


def _runs(analysis: Analysis) -> Table:
    rows: list[Row] = []
    axes = analysis.planned.grid
    for run in analysis.runs:
        value = value_of(run, analysis.metric or "")
        score = float(value) if value is not None and math.isfinite(value) else math.nan
        row = [run.seed, score, "pruned" if run.pruned else str(run.state)]
        flags = ", ".join(analysis.suspects.get(run.id, ()))
        rows.append(({axis: run.params.get(axis) for axis in axes}, [*row, flags, run.id]))
    table = spelt(axes, ["seed", "score", "state", "flag", "run"], rows)
    folders = analysis.results.folder.runs
    caption = f"Every run, with its {analysis.metric or 'state'}. Their folders are in {folders}."
    return Table("runs", caption, table, folded=True)


def sections(analysis: Analysis) -> Iterator[Section]:
    blocks: list[Block] = []
    if analysis.rankings:
        blocks += [*_variation(analysis), *_heat_map(analysis), _cells(analysis)]
    others = [
        name
        for name in analysis.metrics
        if name != analysis.metric and any(analysis.summaries[cell, name].n for cell in analysis.cells)
    ]
    # A search shows its test scores for the winner only, so that nobody picks by them.
    if others and not analysis.group.select:
        blocks.append(_other_metrics(analysis, others))
    yield Section("Cells and runs", [*blocks, _runs(analysis)])

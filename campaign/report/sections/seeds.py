"""Each cell's result, and how much it varies with the seed."""

from __future__ import annotations

import math
from collections.abc import Iterator

from campaign.errors import suggest
from campaign.records import State
from campaign.report import stats
from campaign.report.analysis import Analysis, missing, origins
from campaign.report.document import Block, Finding, Section, Table, Text
from campaign.report.frames import Row, spelt
from campaign.report.sections import plots
from campaign.report.words import BLANK, common_style, count, listed, number, numbers, percent

COLUMNS = ["n", "mean", "SD", "CV", "IQM", "95% interval", "seeds needed", "remarks"]


def _table(analysis: Analysis) -> Table:
    ordered = [cell for rivals in analysis.conditions for cell in rivals]
    summaries = [analysis.summary(cell) for cell in ordered]
    spec = common_style(summary.mean for summary in summaries)
    if spec.endswith("f"):  # means that happen to be round say nothing of the digits that an interval needs
        spec = common_style(value for each in summaries for value in (each.mean, each.iqm, each.high))
    rows: list[Row] = []
    data: list[Row] = []
    for cell, summary in zip(ordered, summaries, strict=True):
        flagged = sum(run.id in analysis.flags for run in cell.runs)
        remarks = [
            summary.reason,
            missing(cell, analysis.metric),
            "the same for every seed" * (summary.sd == 0),
        ]
        remarks += [f"includes {count(flagged, 'flagged run')}"] * bool(flagged)
        remarks += [f"mixes {kind}" for kind in origins(cell)]
        text = "; ".join(filter(None, remarks))
        interval = f"{summary.low:{spec}} to {summary.high:{spec}}" if summary.n > 1 else BLANK
        n = f"{summary.n} of {len(cell.runs)}"
        rows.append((cell.point, [n, *summary[1:5], interval, summary.seeds_needed, text]))
        data.append((cell.point, [summary.n, len(cell.runs), *summary[1:-1], text]))
    axes = [*analysis.axes, *(axis for axis in analysis.group.grid if axis not in analysis.axes)]
    return Table(
        "cells",
        f"{analysis.metric} by cell, over seeds. The interval is the mean's. 'Seeds needed' is how many would "
        f"give the mean to within ±{stats.PRECISION:.0%}.",
        spelt(axes, COLUMNS, rows),
        {"mean": spec, "IQM": spec, "CV": ".2%", "seeds needed": ",.0f"},
        data=spelt(axes, ["n", "expected", *stats.Summary._fields[1:-1], "remarks"], data),
    )


def _other_metrics(analysis: Analysis) -> Table:
    """Every metric's mean. A few metrics read best as columns, and many as rows."""
    names = [name for name in analysis.metrics if name != analysis.metric]

    def text(summary: stats.Summary) -> str:
        return number(summary.mean) + (f" ± {number(summary.sd, 2)}" if summary.sd > 0 else "")

    grid, found = analysis.group.grid, analysis.summaries
    if len(analysis.cells) <= 4 and len(names) > 4:
        columns = list(dict.fromkeys(cell.name for cell in analysis.cells))
        if len(columns) == len(analysis.cells):
            rows = [({"name": name}, [text(found[cell, name]) for cell in analysis.cells]) for name in names]
            table = spelt(["name"], columns, rows)
            return Table("metrics", _other_caption(analysis), table, folded=bool(analysis.metric))
    rows = [(cell.point, [text(found[cell, name]) for name in names]) for cell in analysis.cells]
    return Table("metrics", _other_caption(analysis), spelt(grid, names, rows), folded=bool(analysis.metric))


def _other_caption(analysis: Analysis) -> str:
    return f"The {'other ' * bool(analysis.metric)}metrics: mean ± SD over seeds. cells.csv has their n and intervals."


def _findings(analysis: Analysis) -> Iterator[Finding]:
    scored = [(analysis.summary(cell), cell) for cell in analysis.cells if analysis.summary(cell).n]
    metric, group = analysis.metric, analysis.group
    ranked = analysis.comparison and any(analysis.comparison.leaders["leaders"].map(len))
    if not (ranked or group.select):
        scored.sort(key=lambda each: each[0].mean)
        (least, first), (most, last) = scored[0], scored[-1]
        if len(scored) > 1:
            low, high = numbers(least.mean, most.mean)
            span = f"runs from {low} ({first.name}) to {high} ({last.name})" if low != high else f"is {low}"
            yield Finding(f"Over {count(len(scored), 'cell')}, the mean {metric} {span}.")
        else:
            mean, low, high = numbers(least.mean, least.low, least.high)
            where = f" for {first.name}" if group.grid else ""
            interval = f" (95% interval {low} to {high})" if least.sd > 0 else ""
            yield Finding(f"The mean {metric}{where} is {mean}{interval}, from {count(least.n, 'seed')}.")

    repeated = [each for each in scored if each[0].n > 1]
    varied = sorted((each for each in repeated if not math.isnan(each[0].cv)), key=lambda each: each[0].cv)
    if not repeated:
        yield Finding(
            "No cell has results from two seeds, so nothing here says how much of a difference is luck."
        )
    elif not any(summary.sd for summary, _ in repeated):
        yield Finding(f"{metric} does not change with the seed, so more seeds would add nothing.")
    elif varied:
        (least, _), (most, cell) = varied[0], varied[-1]
        span = f"{percent(least.cv)} to {percent(most.cv)}" if len(varied) > 1 else percent(most.cv)
        text = f"From seed to seed, {metric} varies by {span} of its mean (CV)"
        text += f", most for {cell.name}" if len(varied) > 1 else ""
        text += ", which includes a flagged run" if any(run.id in analysis.flags for run in cell.runs) else ""
        enough = sum(summary.seeds_needed <= summary.n for summary, _ in varied)
        if len(varied) > 1:
            text += f". {enough:,} of {len(varied):,} cells have enough seeds to give the mean to ±{stats.PRECISION:.0%}."
        else:
            text += f". Giving the mean to ±{stats.PRECISION:.0%} takes about {most.seeds_needed:,.0f} seeds."
        yield Finding(text)


def _blocks(analysis: Analysis) -> Iterator[Block]:
    done = sum(run.state is State.SUCCEEDED for cell in analysis.cells for run in cell.runs)
    reported = [
        name for name in analysis.metrics if any(analysis.summaries[cell, name].n for cell in analysis.cells)
    ]
    if analysis.metric in reported:
        yield from _findings(analysis)
        yield _table(analysis)
        if not analysis.group.select or any(analysis.summary(cell).n > 1 for cell in analysis.cells):
            yield plots.seeds(analysis)
        if figure := plots.heat_map(analysis):
            yield figure
    else:
        if not done:
            text = "No run has succeeded, so there are no results."
        elif analysis.metric:
            text = f"No run reported a finite {analysis.metric}, so nothing is ranked."
            if not any(analysis.metric in run.metrics for cell in analysis.cells for run in cell.runs):
                text += f" {suggest(analysis.metric, reported)}"
        elif reported:
            text = (
                f"The manifest names no metric, so nothing is ranked. The runs reported {listed(reported)}."
            )
        else:
            text = f"{count(done, 'run')} succeeded and reported no metrics."
        yield from (Finding(text), Text(text))
        if analysis.metric:
            yield _table(analysis)
    # A search shows its test scores for the winner only, so that nobody picks by them.
    if set(reported) - {analysis.metric} and not analysis.group.select:
        yield _other_metrics(analysis)


def sections(analysis: Analysis) -> Iterator[Section]:
    yield Section("Results by cell", list(_blocks(analysis)))

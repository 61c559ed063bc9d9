"""Each cell's result."""

from __future__ import annotations

from collections.abc import Iterator

from campaign.errors import suggest
from campaign.report import stats
from campaign.report.analysis import Analysis, missing, origins
from campaign.report.document import Block, Finding, Section, Table, Text
from campaign.report.frames import Row, spelt
from campaign.report.grid import Cell
from campaign.report.sections import plots
from campaign.report.words import BLANK, common_style, listed, number, numbers
from campaign.state.records import State
from campaign.units import count

COLUMNS = ["n", "mean", "SD", "CV", "IQM", "95% interval", "seeds needed", "remarks"]


def _table(analysis: Analysis) -> Table:
    ordered = [cell for rivals in analysis.conditions for cell in rivals]
    summaries = [analysis.summary(cell) for cell in ordered]
    spec = common_style(value for each in summaries for value in (each.mean, each.iqm, each.low, each.high))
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
        f"{analysis.metric} by cell, over seeds. The interval is the mean's. “Seeds needed” is how many "
        f"would give the mean to within ±{stats.PRECISION:.0%}.",
        spelt(axes, COLUMNS, rows),
        {"mean": spec, "IQM": spec, "CV": ".2%", "seeds needed": ",.0f"},
        data=spelt(axes, ["n", "expected", *stats.Summary._fields[1:-1], "remarks"], data),
    )


def _other_metrics(analysis: Analysis) -> Table:
    names = [name for name in analysis.metrics if name != analysis.metric]
    cells = analysis.cells

    def text(cell: Cell, name: str) -> str:
        summary = analysis.summaries[cell, name]
        return number(summary.mean) + (f" ± {number(summary.sd, 2)}" if summary.sd > 0 else "")

    # The longer side goes down the page.
    if len({cell.name for cell in cells}) == len(cells) < min(len(names), 20):
        rows: list[Row] = [({"name": name}, [text(cell, name) for cell in cells]) for name in names]
        table = spelt(["name"], [cell.name for cell in cells], rows)
    else:
        table = spelt(
            analysis.group.grid, names, [(cell.point, [text(cell, name) for name in names]) for cell in cells]
        )
    caption = (
        f"The {'other ' * bool(analysis.metric)}metrics: mean ± SD over seeds. cells.csv has n and intervals."
    )
    return Table("metrics", caption, table, folded=bool(analysis.metric))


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

"""The tables that programs read: runs.csv, cells.csv, comparisons.csv and failures.csv."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from campaign.report.analysis import Analysis, analyse, missing
from campaign.report.comparing import PAIRS, pair_rows
from campaign.report.frames import Row, column, column_with_gaps, frame, headings
from campaign.report.stats import Summary
from campaign.state.records import Attempt, Cause, Outcome
from campaign.state.results import Results

CELLS = ["group", "metric", "n", "expected", *Summary._fields[1:], "mixed"]
FAILURES = [
    "id",
    "group",
    "seed",
    "attempt",
    "cause",
    "detail",
    "kind",
    "state",
    "exit_code",
    "node",
    "seconds",
]
KINDS: dict[Cause | None, str] = {
    Cause.DIVERGED: "diverged",
    Cause.ERROR: "crash",
    Cause.OUT_OF_MEMORY: "limit",
}


def runs_table(results: Results, analyses: Sequence[Analysis] | None = None) -> pd.DataFrame:
    """A row for each run, with its parameters and metrics."""
    runs = results.runs
    flags = {
        run: "; ".join(names) for each in analyses or analyse(results) for run, names in each.suspects.items()
    }
    flags |= {run.id: "pruned" for run in runs if run.pruned}
    first = {name: [getattr(run, name) for run in runs] for name in ("id", "group", "seed")}
    first["state"], first["attempts"] = [str(run.state) for run in runs], [len(run.attempts) for run in runs]
    first["flag"] = [flags.get(run.id, "") for run in runs]
    data = {name: column(values) for name, values in first.items()}
    for name, heading in headings((name for run in runs for name in run.params), data, "param").items():
        data[heading] = column_with_gaps([run.params.get(name) for run in runs])
    # What a pruned trial last logged must not be averaged or picked as if it were a result.
    metrics = [{} if run.pruned else run.metrics for run in runs]
    names = [group.metric for group in results.groups.values() if group.metric]
    names += [name for each in metrics for name in each]
    for name, heading in headings(names, data, "metric").items():
        data[heading] = pd.Series([each.get(name, math.nan) for each in metrics], dtype=float)
    for name, heading in headings((name for run in runs for name in run.texts), data, "result").items():
        data[heading] = column_with_gaps([run.texts.get(name) for run in runs])
    ours: dict[str, list[Any]] = {
        "dir": [f"{results.folder.runs}/{run.id}" for run in runs],
        "seconds": [float(sum(attempt.seconds for attempt in run.attempts)) for run in runs],
        "code": [run.attempts[-1].code if run.attempts else None for run in runs],
    }
    if any(group.search for group in results.groups.values()):
        ours["trial"] = [run.trial for run in runs]
    # Here the user's name keeps its column, since programs may already read it.
    for name, heading in headings(ours, data, "run").items():
        data[heading] = column_with_gaps(ours[name])
    return pd.DataFrame(data)


def _group_first(table: pd.DataFrame) -> pd.DataFrame:
    return table[["group", *(name for name in table.columns if name != "group")]]


def cells_table(analyses: Sequence[Analysis]) -> pd.DataFrame:
    """A row for each cell and metric. A group that has no metric yet still has a row for each cell."""
    rows: list[Row] = []
    for analysis in analyses:
        for cell in analysis.cells:
            mixed = "; ".join(analysis.mixed[cell])
            for metric in analysis.metrics or [""]:
                summary = analysis.summaries.get((cell, metric), Summary(0, reason="no value"))
                absent = missing(cell.runs, metric or None) if summary.n < cell.seeds else ""
                reason = "; ".join(filter(None, [summary.reason, absent, analysis.ignored.get(cell)]))
                ours = [analysis.group.name, metric, summary.n, cell.seeds, *summary[1:-1], reason, mixed]
                rows.append((cell.point, ours))
    return _group_first(frame((axis for each in analyses for axis in each.group.grid), CELLS, rows))


def comparisons_table(analyses: Sequence[Analysis]) -> pd.DataFrame:
    """A row for each pair on a `compare` axis, in each condition."""
    rows: list[Row] = []
    for analysis in analyses:
        if axis := analysis.group.compare:
            ours = [analysis.group.name, analysis.metric]
            rows += [(where, [*ours, *row]) for where, row in pair_rows(analysis.rankings, axis)]
    axes = (axis for each in analyses if each.group.compare for axis in each.axes)
    return _group_first(frame(axes, ["group", "metric", *PAIRS], rows))


def kind(attempt: Attempt) -> str:
    """Whose fault a failed attempt was."""
    if attempt.cause is Cause.TIMEOUT and attempt.outcome is not Outcome.INTERRUPTED:
        return "limit"  # its own limit, not that of the job that it happened to be in
    return KINDS.get(attempt.cause, "cluster")


def failures_table(results: Results, analyses: Sequence[Analysis]) -> pd.DataFrame:
    """A row for each failed attempt, also of runs that succeeded later, and for each flagged run."""
    flags = {run: names for each in analyses for run, names in each.suspects.items()}
    rows: list[Row] = []
    for run in results.runs:
        events = [(each, each.cause.value, each.detail, kind(each)) for each in run.attempts if each.cause]
        if names := flags.get(run.id):
            events.append(
                (run.attempts[-1], "; ".join(names), "; ".join(filter(None, names.values())), "flagged")
            )
        for attempt, *what in events:
            rest = [run.state.value, attempt.exit_code, attempt.node, round(attempt.seconds, 1)]
            rows.append(({}, [run.id, run.group, run.seed, attempt.number, *what, *rest]))
    return frame([], FAILURES, rows)

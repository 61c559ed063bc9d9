"""The rate diagnostic: a rule, fixed before the runs, that picks a learning rate from validation alone."""

from __future__ import annotations

import pandas as pd

from campaign import Results
from campaign.report import Cell, Finding, Section, Table, Text, cells
from campaign_jobs.stations.report.contests import mean

EARLIEST_BEST = 3
MOST_OF_FIRST = 0.97
HEALTHY, UNFINISHED = "healthy", "no result yet"


def _row(cell: Cell) -> tuple[float, float, float, float, str]:
    done = [run.metrics for run in cell.runs if "val_loss" in run.metrics]
    if any(run.state == "failed" and run.failure and run.failure.cause == "diverged" for run in cell.runs):
        verdict = "diverged"
    elif len(done) < len(cell.runs):
        verdict = UNFINISHED
    elif any(run["best_epoch"] < EARLIEST_BEST for run in done):
        verdict = "best too early"
    elif any(run["val_loss"] > MOST_OF_FIRST * run["first_val_loss"] for run in done):
        verdict = "too little gain"
    else:
        verdict = HEALTHY
    scores = [(run["best_epoch"], run["first_val_loss"], run["val_loss"]) for run in done]
    epoch, first, lowest = mean(scores) if scores else [float("nan")] * 3
    return cell.point["lr"], epoch, first, lowest, verdict


def section(results: Results, group: str) -> tuple[Section, str]:
    """The section, and its verdict as a clause."""
    losses = ["first validation loss", "best validation loss"]
    frame = pd.DataFrame(map(_row, cells(results, group)), columns=["rate", "best epoch", *losses, "verdict"])
    healthy = frame.loc[frame["verdict"] == HEALTHY, losses[1]]
    bold = set()
    if (frame["verdict"] == UNFINISHED).any():
        finding = "the rate diagnostic picks no rate until every candidate has a result"
    elif healthy.empty:
        finding = "no rate is healthy, so the rate diagnostic picks none; try lower rates, or more epochs"
    else:
        row = healthy.index[int(healthy.argmin())]
        bold = {(row, column) for column in frame.columns}
        finding = f"the rate diagnostic picks {frame['rate'][row]:g}, with validation loss {healthy[row]:.3f}"
        if (gain := 1 - healthy[row] / frame[losses[1]][0]) > 0:
            finding += f": {gain:.0%} below that of the first candidate, {frame['rate'][0]:g}"
    rule = Text(
        f"A rate is healthy if its best epoch is number {EARLIEST_BEST} or later and its best validation "
        f"loss is at most {MOST_OF_FIRST} of the first epoch's, on every seed. The healthy rate of lowest "
        "loss is picked."
    )
    formats = {"rate": "g", "best epoch": ".3g"} | dict.fromkeys(losses, ".4f")
    table = Table("rates", "Each candidate rate under the rule.", frame, formats, bold)
    return Section("Rate diagnostic", [Finding(f"By its rule, {finding}."), rule, table], group), finding

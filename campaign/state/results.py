"""A campaign's results, for reports and notebooks."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from campaign.files import read_lines, tail
from campaign.state.folder import Folder, find
from campaign.state.records import Attempt, Group, RunRecord, Worker

if TYPE_CHECKING:
    import pandas as pd


@dataclass
class Results:
    """The runs that the manifest names, in the order of the plan, whatever their state."""

    folder: Folder
    groups: dict[str, Group]
    runs: list[RunRecord]
    workers: list[Worker] = field(default_factory=list)
    note: str = ""  # the manifest's own words, to be shown first

    @property
    def name(self) -> str:
        return self.folder.name

    def dir(self, run: RunRecord) -> Path:
        """The folder that the task knew as `run.dir`."""
        return self.folder.run_dir(run.id)

    def history(self, run: RunRecord) -> list[dict[str, float]]:
        """What the run gave to `run.log`. Where a later attempt went over an epoch again, its values win."""
        rows: list[dict[str, float]] = []
        for attempt in run.attempts:
            lines, _ = read_lines(self.folder.record(run.id, attempt.number))
            new = [line["progress"] for line in lines if "progress" in line]
            if new:
                clock = next((name for name in ("epoch", "step") if name in new[0]), None)
                rows = [row for row in rows if clock in row and row[clock] < new[0][clock]] if clock else []
                rows += new
        return rows

    def log_tail(self, attempt: Attempt, lines: int = 12) -> str:
        return "\n".join(tail(self.folder.log(attempt.run, attempt.number)).splitlines()[-lines:])


def read(name: str | os.PathLike[str] | None = None) -> Results:
    """The results of a campaign, by name or folder. The default is the one submitted last."""
    from campaign.state.ledger import observe

    index, _ = observe(find(name))
    return Results(
        index.folder, index.groups, index.current(), list(index.workers.values()), index.facts.note
    )


def load(name: str | os.PathLike[str] | None = None) -> pd.DataFrame:
    """A row for each run, with its parameters and metrics: the table of `runs.csv`, up to date."""
    from campaign.report.tables import runs_table

    return runs_table(read(name))

"""A campaign's results, for reports and notebooks."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from campaign.files import read_lines, tail
from campaign.state.campaign import Campaign
from campaign.state.folder import Folder
from campaign.state.records import Attempt, Group, RunRecord, Worker


@dataclass
class Results:
    """The runs that the manifest names, in the order of the plan, whatever their state."""

    folder: Folder
    groups: dict[str, Group]
    runs: list[RunRecord]
    workers: list[Worker] = field(default_factory=list)
    note: str = ""  # the manifest's own words, to be shown first

    @classmethod
    def of(cls, folder: Folder, campaign: Campaign) -> Results:
        workers = list(campaign.workers.values())
        return cls(folder, campaign.groups, campaign.current(), workers, campaign.facts.note)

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

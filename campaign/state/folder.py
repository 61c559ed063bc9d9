"""Where a campaign's files are."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from campaign import files
from campaign.errors import InputError, suggest
from campaign.state.records import RunRecord

PLACED = ".placed"  # begins the name of the list of copies in a working folder that is in use
NEAR = 200  # runs


def home() -> Path:
    """The folder that holds the campaigns."""
    return Path(os.path.expanduser(os.environ.get("CAMPAIGN_DIR") or "runs")).absolute()


@dataclass(unsafe_hash=True)
class Folder:
    """The paths inside one campaign's folder."""

    path: Path

    def __post_init__(self) -> None:
        self.name = self.path.name
        self.ledger = self.path / "ledger.sqlite"
        self.orders = self.path / "orders"
        self.journals = self.path / "journals"
        self.attempts = self.path / "attempts"
        self.leases = self.path / "turns"
        self.at_work = self.path / "at-work"
        self.slurm = self.path / "slurm"
        self.report = self.path / "report"
        self.runs = self.path / "runs"
        self.cache = self.path.parent / ".cache"

    def order(self, number: int) -> Path:
        return self.orders / f"{number:06}.json"

    def code(self, version: str) -> Path:
        return self.path / "code" / version

    def layout(self, key: str) -> Path:
        return self.path / "code" / f"{key}.json"

    def work(self, name: str) -> Path:
        """Where a run's copy of the project is made, and where what it wrote there stays."""
        return self.path / "work" / name

    def spare(self, worker: str) -> Path:
        """Where a worker keeps a copy of the project between two runs."""
        return self.work(f".spare-{worker}")

    def survey(self, data: str) -> Path:
        return self.path / "inputs" / f"{files.digest(data)}.json"

    def start_script(self, runtime: str) -> Path:
        """What starts workers and runs, in a frozen copy of this package."""
        return self.code(runtime) / "campaign/worker/start.py"

    def run_dir(self, run: str) -> Path:
        return self.runs / run

    def needed(self, run: RunRecord) -> dict[str, list[str]]:
        """The folders of the runs that a run needs, by group."""
        return {group: [str(self.run_dir(id)) for id in ids] for group, ids in run.needs.items()}

    def claim(self, run: str, number: int) -> Path:
        return self.attempts / f"{run}.{number}.claim"

    def taken(self, position: int) -> Path:
        """Lists the claims on the runs near a place in the plan, so that a worker need not try each."""
        return self.attempts / "taken" / str(position // NEAR)

    def log(self, run: str, number: int) -> Path:
        return self.attempts / f"{run}.{number}.log"

    def record(self, run: str, number: int) -> Path:
        """What the run's own process reports: progress, then its result."""
        return self.attempts / f"{run}.{number}.jsonl"

    def stop_file(self, run: str, number: int) -> Path:
        """Its existence asks the attempt to stop, where a signal would not get through."""
        return self.attempts / f"{run}.{number}.stop"

    def job_log(self, job: str) -> Path:
        return self.slurm / f"{job}.log"

    def make(self) -> None:
        for path in (self.orders, self.journals, self.attempts, self.leases):
            path.mkdir(parents=True, exist_ok=True)


def campaigns(parent: Path | None = None) -> list[Folder]:
    """Every campaign in a folder, by default the home folder, by name."""
    found = sorted((parent or home()).glob("*/orders"))
    return [Folder(orders.parent) for orders in found if any(orders.glob("[0-9]*"))]


def note_as_last(folder: Folder) -> None:
    """Make this the campaign that commands mean when they are given no name."""
    with files.replacing(home() / ".last") as last:
        last.write_text(folder.name, encoding="utf-8")


def find(name: str | os.PathLike[str] | None) -> Folder:
    """The campaign with this name or path, or else the one submitted last."""
    if name is None and (home() / ".last").is_file():
        last = Folder(home() / (home() / ".last").read_text(encoding="utf-8").strip())
        if files.exists(last.order(1)):
            return last
    if name is not None:
        for path in (home() / name, Path(name).absolute()):
            files.renew(path)
            if files.exists(Folder(path).order(1)):
                return Folder(path)
    known = campaigns()
    if not known:
        raise InputError(f"No campaign has been submitted in {home()}. Start with: campaign submit MANIFEST")
    if name is None:
        return max(known, key=lambda folder: folder.orders.stat().st_mtime)
    raise InputError(f"No campaign '{name}' in {home()}. {suggest(name, (each.name for each in known))}")

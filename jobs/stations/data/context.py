"""What the user tells an import, and what it tells them. Loads nothing heavy, so that `--help` is quick."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import tzinfo
from pathlib import Path

from campaign import InputError


@dataclass
class Context:
    """One import's options, with the notes and questions of all its files, so that each is said once."""

    stations: Path | None = None  # a table of coordinates
    columns: Mapping[str, str] = field(default_factory=dict)  # role: the column's name
    units: Mapping[str, str] = field(default_factory=dict)  # variable: unit
    timezone: tzinfo | None = None  # of times that state none
    date_order: str | None = None
    missing: tuple[str, ...] = ()  # each a CODE, or VARIABLE=CODE
    encoding: str | None = None
    years: range | None = None
    station_per_file: bool = False
    rain: str | None = None  # "sum" or "last", for several reports in an hour
    drop_conflicts: bool = False
    h01: str = "00:00"  # the time of a SAWS block's first column
    command: str = ""  # as it was typed, to print again with what it lacks
    progress: Callable[[str], object] = lambda sheet: None  # is called with each sheet's name

    def __post_init__(self) -> None:
        self.filled: set[str] = set()  # the roles that --column filled
        self.zones: set[str] = set()  # those that times were read in
        self.doubts: dict[tuple[str, str], tuple[str, str]] = {}  # role, heading: the doubt, and its option
        self._counts: Counter[str] = Counter()
        self._places: dict[str, dict[str, str]] = defaultdict(dict)  # for each note, each station's first row

    def note(self, what: str, count: int = 0, station: str = "", where: str = "") -> None:
        self._counts[what] += count
        self._places[what].setdefault(station, where)

    def notes(self) -> list[str]:
        return [
            f"{what}: {n:,}. The first is in {next(iter(at.values()))}. At {', '.join(at)}." if n else what
            for (what, n), at in zip(self._counts.items(), self._places.values(), strict=True)
        ]

    def stop_if_in_doubt(self) -> None:
        options: dict[str, str] = {}
        for (role, _), (_, option) in self.doubts.items():
            options[role] = option if options.get(role, option) == option else f"--unit {role}=UNIT"
        if doubts := "".join(f"  {doubt}\n" for doubt, _ in self.doubts.values()):
            raise InputError(
                f"These columns are in doubt, so nothing was stored.\n{doubts}"
                "An option applies to every file that does not say, so import files that differ separately.\n"
                f"Fill in any UNIT or ZONE, and run:\n  {self.command} {' '.join(options.values())}"
            )

"""What the user tells an import that the files do not. Loads nothing heavy, so that `--help` is quick."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import tzinfo
from pathlib import Path


@dataclass(frozen=True)
class Options:
    stations: Path | None = None  # a table of coordinates
    columns: Mapping[str, str] = field(default_factory=dict)  # role: the column's name
    units: Mapping[str, str] = field(default_factory=dict)  # variable: unit
    timezone: tzinfo | None = None  # of times that state none
    date_order: str | None = None
    missing: tuple[str, ...] = ()
    encoding: str | None = None
    years: range | None = None
    station_per_file: bool = False
    rain: str | None = None  # "sum" or "last", for several reports in an hour
    drop_conflicts: bool = False
    first_hour: int = 0  # the hour of a SAWS block's column h01

    def missing_in(self, variable: str) -> list[str]:
        """The codes that were given for all variables, or as VARIABLE=CODE for this one."""
        return [code.removeprefix(f"{variable}=") for code in self.missing]

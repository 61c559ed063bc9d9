"""Which column of a long table is which, and what its heading says of its unit."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from campaign_jobs.stations.data.units import BRACKETS, FILLERS, named_unit, squeezed, words
from campaign_jobs.stations.variables import VARIABLES
from campaign_jobs.tables.zones import MENTION

# Each role's headings, without case, spaces and punctuation. Those after a "|" yield to those before it.
_HEADINGS = {
    "station": "stationid climno climatenumber stationnumber stationno stationcode stnid siteid ghcnid"
    " | station stn site | compno locationid | id number code",
    "name": "stationname stasname sitename | name | station site location",
    "time": "datet datetime timestamp obstime observationtime validtime valid | date | time | day",
    "hour": "hour hh hr timeofday | time",
    "minute": "minute",
    "year": "year yyyy",
    "month": "month mo",
    "day": "day dy",
    "zone": "utcoffset utcoffsetseconds | timezone tz",
    "report": "reporttype",
    "latitude": "latitude lat",
    "longitude": "longitude lon long lng",
    "elevation": "elevation elev altitude alt height",
    "coastal": "coastal",
    "coast_km": "coastkm",
    "temperature": "temperature airtemperature temp airtemp tair t2m temperature2m"
    " drybulb drybulbtemperature",
    "pressure": "pressure stationpressure stationlevelpressure surfacepressure airpressure stnpress"
    " atmosphericpressure barometricpressure pres press | sealevelpressure pressuremsl mslp slp",
    "humidity": "humidity relativehumidity relativehumidity2m relhumidity relhum rhum relh rh hum",
    "wind_speed": "windspeed windspeed10m windspd wspd ws | wind",
    "wind_direction": "winddirection winddirection10m winddir wdir wd",
    "precipitation": "precipitation rain rainfall precip prcp",
}
ROLES = tuple(_HEADINGS)
_RANKS = {
    role: {name: rank for rank, names in enumerate(text.split("|")) for name in names.split()}
    for role, text in _HEADINGS.items()
}


@dataclass(frozen=True)
class Layout:
    """A kind of table, as layouts.yaml describes it."""

    name: str
    marks: Sequence[str] = ()  # headings that its header must have
    columns: Mapping[str, str] = field(default_factory=dict)  # heading: role and unit, the preferred first
    units_by_pressure: Mapping[str, dict[str, str]] = field(default_factory=dict)  # a pressure's form: units
    # Each flag applies to the variable `of`, or to all, in the rows whose cells match `when`. "{}" stands for
    # the variable's heading. Those rows take the flag's `value`, or else are left out and counted.
    flags: Sequence[Mapping[str, Any]] = ()
    zone: str = ""  # of times, unless the file says otherwise
    rain: str | None = None  # "sum" for new amounts, or "last" for totals that run through the hour
    certain: bool = False  # whether its units and positions are beyond doubt
    ragged: bool = False  # whether its rows differ in length
    encoding: str | None = None
    credit: str = ""


PLAIN = Layout("long table")
LAYOUTS = [Layout(**each) for each in yaml.safe_load(Path(__file__).with_name("layouts.yaml").read_bytes())]


@lru_cache(maxsize=1 << 14)
def meanings(heading: str) -> dict[str, int]:
    """The roles that a heading could have, each with its rank."""
    name, found = BRACKETS.sub(" ", heading), {}
    for role, ranks in _RANKS.items():
        parts = words(MENTION.sub(" ", name) if role in ("time", "hour") else name)
        for cut in range(1, min(len(parts), 4) + 1):
            if (start := "".join(parts[:cut])) in ranks:
                rest = " ".join(word for word in parts[cut:] if role not in VARIABLES or word not in FILLERS)
                if not rest or (named_unit(role, rest) if role in VARIABLES else rest in ("m", "ft", "deg")):
                    found[role] = ranks[start]
    return found


@dataclass
class Headings:
    """A header's layout, and the role of each column."""

    layout: Layout = PLAIN
    places: dict[str, int] = field(default_factory=dict)  # by role
    units: dict[str, str] = field(default_factory=dict)  # those that the layout has for these columns
    rivals: dict[str, list[str]] = field(default_factory=dict)  # headings with an equal claim to one role
    flags: list[tuple[str, dict[str, str], float | None]] = field(default_factory=list)  # of, when, value

    @property
    def has_time(self) -> bool:
        return "time" in self.places or {"year", "month", "day"} <= set(self.places)

    @property
    def lists_stations(self) -> bool:
        return bool({"station", "name"} & set(self.places)) and {"latitude", "longitude"} <= set(self.places)

    @property
    def variables(self) -> list[str]:
        return [name for name in VARIABLES if name in self.places]


def read_headings(header: list[str], named: Mapping[str, str]) -> Headings:
    """Give each role a column: the user's `named` ones first, then the layout's, then the common headings."""
    cells = [squeezed(cell) for cell in header]
    lines = "\n".join(cells)
    marked = (each for each in LAYOUTS if all(re.search(f"(?m)^({m})$", lines) for m in each.marks))
    found = Headings(next(marked, PLAIN))
    for role, name in named.items():
        if name in header or (squeezed(name) and squeezed(name) in cells):
            found.places[role] = header.index(name) if name in header else cells.index(squeezed(name))
    for pattern, meaning in found.layout.columns.items():
        role, _, unit = meaning.partition(" ")
        for at in (at for at, cell in enumerate(cells) if re.fullmatch(pattern, cell)):
            if at not in found.places.values():
                found.places.setdefault(role, at)
            if unit and found.places.get(role) == at:
                found.units[role] = unit
    meant = [(at, roles) for at, roles in enumerate(map(meanings, header)) if roles]
    in_parts = all(any(role in roles for _, roles in meant) for role in ("year", "month", "day"))
    for role in ROLES:
        claims = sorted((r[role], at) for at, r in meant if role in r and at not in found.places.values())
        if role == "time" and in_parts:  # then "day" is a number, and "time" is the time of day
            claims = [claim for claim in claims if claim[0] < 2]
        if claims and role not in found.places:
            found.places[role] = claims[0][1]
            if len(equal := [header[at] for rank, at in claims if rank == claims[0][0]]) > 1:
                found.rivals[role] = equal
    for name, flag in itertools.product(found.variables, found.layout.flags):
        when = {heading.format(cells[found.places[name]]): form for heading, form in flag["when"].items()}
        if flag.get("of", name) == name and set(when) <= set(cells):
            found.places |= {f"flag {heading}": cells.index(heading) for heading in when}
            found.flags.append((name, {f"flag {h}": form for h, form in when.items()}, flag.get("value")))
    return found

"""Which column of a long table is which."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from campaign_jobs.stations.data.batch import squeezed, words
from campaign_jobs.stations.data.units import named_unit
from campaign_jobs.stations.variables import VARIABLES

# Each role's headings, without case, spaces and punctuation. Those after a "|" yield to those before it.
_HEADINGS = {
    "station": "stationid climno climatenumber stationnumber stationno stationcode stnid siteid ghcnid"
    " | station stn site | compno | id number code",
    "name": "stationname stasname sitename | name | station site location",
    "time": "datet datetime timestamp obstime observationtime validtime valid | date | time | day",
    "hour": "hour hh hr timeofday | time",
    "minute": "minute",
    "year": "year yyyy",
    "month": "month mo",
    "day": "day dy",
    "latitude": "latitude lat",
    "longitude": "longitude lon long lng",
    "elevation": "elevation elev altitude alt height",
    "coastal": "coastal",
    "coast_km": "coastkm",
    "temperature": "temperature airtemperature temp airtemp tair t2m temperature2m"
    " drybulb drybulbtemperature",
    "pressure": "pressure stationpressure stationlevelpressure surfacepressure airpressure"
    " atmosphericpressure barometricpressure pres press | sealevelpressure mslp slp",
    "humidity": "humidity relativehumidity relativehumidity2m relhumidity relhum rhum relh rh hum",
    "wind_speed": "windspeed windspeed10m windspd ws | wind",
    "wind_direction": "winddirection winddirection10m winddir wdir wd",
    "precipitation": "precipitation rain rainfall precip prcp",
}
ROLES = tuple(_HEADINGS)
_RANKS = {
    role: {name: rank for rank, names in enumerate(text.split("|")) for name in names.split()}
    for role, text in _HEADINGS.items()
}
_REMARKS = {
    "utc",
    "gmt",
    "z",
    "local",
    "sast",
    "m",
    "deg",
    "degrees",
}  # may end a time's or a place's heading


@lru_cache(maxsize=1 << 14)
def _meanings(heading: str) -> dict[str, tuple[int, str]]:
    """The roles that a heading could have, each with its rank and whatever follows the name."""
    name, bracketed = re.fullmatch(r"(?s)([^(\[]*)(.*)", heading).groups()  # type: ignore[union-attr]
    parts, found = words(name), {}
    for cut in range(1, min(len(parts), 4) + 1):
        start, rest = "".join(parts[:cut]), " ".join(parts[cut:])
        for role, ranks in _RANKS.items():
            if start in ranks:
                unit = rest.removeprefix("in ")
                if not rest or (named_unit(role, unit) if role in VARIABLES else rest in _REMARKS):
                    found[role] = (ranks[start], unit or bracketed.strip("()[] "))
    return found


@dataclass
class Headings:
    places: dict[str, int] = field(default_factory=dict)  # by role
    remarks: dict[str, str] = field(default_factory=dict)  # a unit or a time zone, as the heading has it
    rivals: dict[str, list[str]] = field(default_factory=dict)  # headings with an equal claim to one role

    @property
    def has_time(self) -> bool:
        return "time" in self.places or {"year", "month", "day"} <= set(self.places)

    @property
    def has_station(self) -> bool:
        return "station" in self.places or "name" in self.places

    @property
    def variables(self) -> list[str]:
        return [name for name in VARIABLES if name in self.places]


def read_headings(header: list[str], named: Mapping[str, str]) -> Headings:
    """Give each role a column. The user's `named` columns come first, in the files that have them."""
    found = Headings()
    for role, name in named.items():
        exact = [at for at, cell in enumerate(header) if cell == name]
        alike = [at for at, cell in enumerate(header) if cell and squeezed(cell) == squeezed(name)]
        if places := exact or alike:
            found.places[role] = places[0]
            unit = re.search(r"[(\[](.*)[)\]]", header[places[0]])
            found.remarks[role] = _meanings(header[places[0]]).get(role, (0, unit[1] if unit else ""))[1]
    meanings = [_meanings(cell) for cell in header]
    in_parts = all(any(role in meaning for meaning in meanings) for role in ("year", "month", "day"))
    for role in ROLES:
        claims = sorted(
            (meaning[role], at)
            for at, meaning in enumerate(meanings)
            if role in meaning and at not in found.places.values()
        )
        if role == "time" and in_parts:  # then "day" is a number, and "time" is the time of day
            claims = [claim for claim in claims if claim[0][0] < 2]
        if claims and role not in found.places:
            (rank, found.remarks[role]), found.places[role] = claims[0]
            if len(equal := [header[at] for (other, _), at in claims if other == rank]) > 1:
                found.rivals[role] = equal
    return found

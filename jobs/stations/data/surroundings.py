"""What the rows above a header say: the station, its position, the time zone and units."""

from __future__ import annotations

import itertools
import re

from campaign_jobs.stations.data.headings import meanings
from campaign_jobs.stations.data.units import heading_unit, named_unit, words
from campaign_jobs.tables.zones import MENTION, zone_of

Facts = dict[str, str]  # by role, as the cells of a column with that role would be written

_TEXT = r"\s*[:=\t][:\s]*([^\t:]+?)(?=\s*\t|\s+\w+:|\s*$)"
# Decimal degrees alone: not minutes and seconds, nor a label whose brackets turn the sign round.
_DEGREES = r"(?:\s*\((?![^)]*\b(?:[sw]|south|west)\b).*?\))?[\s:=]+"
_DEGREES += r"([-+−]?\d{1,3}(?:[.,]\d+)?(?:\s*°)?(?:\s*[NSEW]\b)?)(?![\s°:.,]*\d|\w)"
# Patterns for one line, whose cells are joined by tabs. Of a role's patterns, the first that matches wins.
_PATTERNS = [
    ("station", rf"^[^a-z]*(?:(?:station|climate|location).?(?:id\w*|number)|c.{{1,3}}digo[^:\t]*){_TEXT}"),
    ("name", rf"^[^a-z]*(?:station(?:[ _]name)?|site|toa5|esta.{{1,6}}o|nome){_TEXT}"),
    ("latitude", rf"\blat(?:itude)?{_DEGREES}"),
    ("longitude", rf"\blon(?:g|gitude)?{_DEGREES}"),
    ("elevation", r"\b(?:elev\w*|altitude|station height)(?: \(m\))?[\s:=]+(-?[\d.,]*\d(?: ?f(?:ee)?t)?)"),
    ("zone", r"^\W*utc.?offset(?:.?seconds)?[\s:=]+([^\t]+)"),
    ("zone", r"(?<!local )\b(?:time[ _]?zone|tz)\b(?:\s*->)?[\s:=]+([^\t]+)"),
]
# A selection from KNMI's web form lists each station's number, longitude, latitude, elevation and name.
_KNMI = re.compile(r"#?\s*(\d{3}):?\s+(-?\d+\.\d+)\s+(\d+\.\d+)\s+(-?\d+\.\d+)\s+(\S.*)")
OTHER_UNITS = re.compile(r"(?i)\b(knots?|kts?|mph|km/?h|kph|inch(es)?|fahrenheit|imperial|tenths)\b|° ?F\b")


def _lines(rows: list[list[str]]) -> list[list[str]]:
    """The lines about each station. A row of labels over rows of values gives a set for each of those."""
    lines = ["\t".join(filter(None, cells)) for cells in rows]
    for at, labels in enumerate(rows):
        if {"latitude", "longitude"} <= {role for label in labels for role in meanings(label)} and (
            values := list(itertools.takewhile(lambda cells: sum(map(bool, cells)) > 1, rows[at + 1 :]))
        ):
            others = lines[:at] + lines[at + 1 + len(values) :]
            return [[*map("\t".join, zip(labels, cells, strict=False)), *others] for cells in values]
    return [lines]


def zone_in(text: str) -> str:
    """The zone that `text` mentions. If it is not one definite zone, the result is not one either."""
    found = dict.fromkeys(MENTION.findall(text))
    definite = [zone for zone in found if zone_of(zone)]
    return definite[0] if len(definite) == 1 and re.search(r"[\d/]", definite[0]) else ", ".join(found)


def facts_above(rows: list[list[str]]) -> list[Facts]:
    """What the rows say of each station."""
    if listed := [parts for cells in rows if (parts := _KNMI.fullmatch(" ".join(cells).strip()))]:
        roles = ("station", "longitude", "latitude", "elevation", "name")
        return [dict(zip(roles, parts.groups(), strict=True)) for parts in listed]
    stations = []
    for lines in _lines(rows):
        facts: Facts = {}
        for (role, pattern), line in itertools.product(_PATTERNS, lines):
            if found := re.search(pattern, line, re.IGNORECASE):
                facts.setdefault(role, found[1].strip())
        # A line with a time of day in it says when the file was made, which may have been in another zone.
        about = [line for line in lines if re.search(r"(?i)^(?!.*[ T]\d+:\d\d).*\b(time|date|hour)", line)]
        zone = facts.get("zone", "")
        facts["zone"] = zone if zone_of(zone) else zone_in(zone) or zone or zone_in("\t".join(about))
        stations.append(facts)
    return stations


def unit_above(rows: list[list[str]], variable: str, heading: str) -> str | None:
    """The unit in a line such as "Temperature units: F" or "wdsp - Mean wind speed (knots)"."""
    names = (r"[\W_]*".join(words(name.partition("(")[0])) for name in (heading, variable))
    pattern = rf"(?i)\b(?:{'|'.join(filter(None, names))})\b(?:\W*units?)?[\s:=]*(?:is |are )?([^\t,;]+)"
    rests = [rest for line in _lines(rows)[0] for rest in re.findall(pattern, line)]
    units = {named_unit(variable, rest) or heading_unit(variable, rest[rest.rfind("(") :]) for rest in rests}
    units.discard(None)
    return units.pop() if len(units) == 1 else None

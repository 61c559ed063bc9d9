"""Which pieces belong to one station, and where it stands."""

from __future__ import annotations

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from campaign import InputError
from campaign_jobs.stations.data.cleaning import Piece
from campaign_jobs.stations.data.places import Place

SAME_PLACE = 0.1  # degrees, about 11 km: a station may move this far


def _key(text: str) -> str:
    """An id or a name, without what differs from file to file: case, spacing, zeros and a full stop."""
    text = unicodedata.normalize("NFKC", text).rstrip(".")
    return re.sub(r"^0+(?=\d+$)", "", "".join(text.casefold().split()))


def _located(place: Place) -> bool:
    return not math.isnan(place.latitude + place.longitude)


def _apart(a: Place, b: Place) -> bool:
    east = abs((a.longitude - b.longitude + 180) % 360 - 180)
    return abs(a.latitude - b.latitude) > SAME_PLACE or east > SAME_PLACE


def _by_name(places: Iterable[Place]) -> dict[str, dict[str, Place]]:
    found: dict[str, dict[str, Place]] = defaultdict(dict)
    for place in places:
        found[_key(place.name or place.id)][_key(place.id)] = place
    return found


def _listed(tables: list[list[Place]], used: set[str]) -> dict[str, Place]:
    """The rows of the station tables by id. A later table overrides an earlier one."""
    listed: dict[str, Place] = {}
    for table in tables:
        own: dict[str, Place] = {}
        for place in filter(_located, table):
            other = own.setdefault(_key(place.id), place)
            if _apart(place, other) and used & {_key(place.id), _key(place.name or place.id)}:
                raise InputError(
                    f"The station table lists {place.id} at both {other.latitude}, {other.longitude} and "
                    f"{place.latitude}, {place.longitude}. Keep one of the rows."
                )
        listed |= own
    return listed


def stations(pieces: list[Piece], tables: list[list[Place]]) -> list[tuple[Place, list[Piece]]]:
    """Each station with its pieces, in the order of their ids."""
    listed = _listed(tables, {_key(piece.place.id) for piece in pieces})
    # A name is looked up among the files' ids, then the tables', and then the numbers that are not ids.
    directories = [
        _by_name(piece.place for piece in pieces if not piece.place.by_name),
        _by_name(listed.values()),
        _by_name(piece.place for piece in pieces if piece.place.name not in ("", piece.place.id)),
    ]
    groups: dict[str, list[Piece]] = defaultdict(list)
    for piece in pieces:
        groups[_owner(piece, listed, directories)].append(piece)

    found = [(_place(key, group, listed, directories[1]), group) for key, group in groups.items()]
    if lost := [(place, group) for place, group in found if not _located(place)]:
        names = ", ".join(place.id for place, _ in lost[:8])
        if len(lost) > 8:
            names += ", …"
        raise InputError(
            f"{lost[0][1][0].sheet}: no coordinates for station {names}. Give --stations FILE, a table with "
            "the columns id (or name), latitude and longitude."
        )
    return sorted(found, key=lambda station: station[0].id)


def _owner(piece: Piece, listed: dict[str, Place], directories: list[dict[str, dict[str, Place]]]) -> str:
    place = piece.place
    key, name = _key(place.id), _key(place.name or place.id)
    if not place.by_name or (key in listed and not listed[key].by_name):
        return key
    for directory in directories if key == name else directories[:1]:
        matches = [id for id, other in directory.get(name, {}).items() if not _apart(place, other)]
        if len(matches) > 1 and key not in matches:
            raise InputError(
                f"{piece.sheet}, row {piece.rows[0]}: the stations {' and '.join(matches)} are both named "
                f"{place.name or place.id}. Give these rows their station's id."
            )
        if matches:
            return key if key in matches else matches[0]
    return key


def _place(
    key: str, group: list[Piece], listed: dict[str, Place], names: dict[str, dict[str, Place]]
) -> Place:
    """The station table's description, or else the latest that the files give."""
    latest = sorted(group, key=lambda piece: (piece.times.max(), repr(piece.place)), reverse=True)
    places = [piece.place for piece in latest]
    name = next((place.name for place in places if place.name), "")
    namesakes = list(names.get(_key(name), {}).values())
    row = listed.get(key) or (namesakes[0] if len(namesakes) == 1 else None)
    located = [piece for piece in latest if _located(piece.place)]
    for piece in located:
        if not row and not piece.layout.certain and _apart(a := piece.place, b := located[0].place):
            raise InputError(
                f"{piece.sheet}, row {piece.rows[0]}: station {a.id} is at {a.latitude}, {a.longitude}, "
                f"but in {located[0].sheet}, row {located[0].rows[0]} at {b.latitude}, {b.longitude}. "
                "If it is one station, give its place in --stations FILE."
            )
    described = [*filter(None, [row]), *(piece.place for piece in located), *places]
    spellings = [place.id for place in described if _key(place.id) == key]
    return replace(
        described[0],
        id=max(spellings, key=lambda id: (len(id.rstrip(".")), id.isascii(), -len(id))),  # with leading zeros
        name=next((place.name for place in described if place.name), spellings[0]),
        elevation=next((p.elevation for p in described if not math.isnan(p.elevation)), math.nan),
        extra=next((place.extra for place in described if place.extra), ()),
    )

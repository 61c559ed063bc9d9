"""Time zones as people write them. Loads nothing heavy, so that a command's options can use it."""

from __future__ import annotations

import re
import zoneinfo
from datetime import UTC, timedelta, timezone, tzinfo
from functools import cache

# A zone within other text. It includes abbreviations and "local", which do not say enough to be applied.
MENTION = re.compile(
    r"(?i)(?<![a-z])((?:utc|gmt)(?: ?[-+−] ?\d\d?(?::?\d\d|\.\d+)?)?|z|sast|local(?: standard)?|ls?t|mes?z"
    r"|(?:africa|america|antarctica|asia|atlantic|australia|europe|indian|pacific|etc|us)/[\w/+-]+"
    r"|(?:[ecmpanh]|ak|a[ecw]|nz)[sd]t|[ce]es?t|[cew]at|[bijk]st|(?<=\()(?:[a-z]{1,3}t|[-+][\d:]+)(?=\)))(?![a-z])"
)


@cache
def named_zones() -> dict[str, str]:
    return {name.lower(): name for name in zoneinfo.available_timezones()}


def zone_of(text: str) -> tzinfo | None:
    """The zone in "Africa/Johannesburg", "UTC+2" or "+02:00", or in a number of hours or of seconds."""
    text = text.lower().replace(" ", "").replace("−", "-")
    if text in ("utc", "gmt", "z"):
        return UTC
    offset = re.sub("^(utc|gmt|z)", "", text)
    if parts := re.fullmatch(r"([-+]|(?=.*:))(1[0-4]|0?\d):?([0-5]\d)", offset):
        shift = timedelta(hours=int(parts[2]), minutes=int(parts[3]))
        return timezone(-shift if parts[1] == "-" else shift)
    if re.fullmatch(r"[-+]?\d+(\.\d+)?", offset):
        hours = float(offset) / (3600 if abs(float(offset)) >= 1800 else 1)
        return (timezone(timedelta(hours=hours)) if hours else UTC) if abs(hours) <= 14 else None
    name = "Africa/Johannesburg" if text == "sast" else named_zones().get(text) if "/" in text else None
    return zoneinfo.ZoneInfo(name) if name else None

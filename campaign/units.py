"""Times, sizes and values, as Slurm writes them and as people read them."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence

VAGUE = {"none", "null", "true", "false", "yes", "no", "on", "off", "default", "auto", "all"}
TIME = re.compile(r"(?:([0-9]{1,4})-)?([0-9]{1,7})(?::([0-9]{1,2}))?(?::([0-9]{1,2}))?")
MEMORY = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?) ?(?:([KMGT])I?B?)?")
_spell = json.JSONEncoder(ensure_ascii=False, default=str).encode


def seconds(text: str) -> int | None:
    """A Slurm time in seconds, or None if it is not one (such as UNLIMITED)."""
    match = TIME.fullmatch(text.strip())
    if not match:
        return None
    days, *rest = match.groups()
    parts = [int(part) for part in rest if part is not None]
    # Without days, one or two numbers start at minutes: 50:00 is 50 minutes.
    units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    return int(days or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False))


def clock(total: float) -> str:
    """Seconds as a Slurm time."""
    return f"{int(total) // 3600:02}:{int(total) // 60 % 60:02}:{int(total) % 60:02}"


def megabytes(text: str) -> int | None:
    match = MEMORY.fullmatch(text.strip().upper())
    return round(float(match[1]) * 1024 ** ("KMGT".index(match[2] or "M") - 1)) if match else None


def span(total: float) -> str:
    """A rough length of time."""
    if total < 100:
        return f"{total:.0f} s"
    return f"{total / 60:.0f} min" if total < 6000 else f"{total / 3600:.1f} h"


def noun_for(amount: int, noun: str, plural: str = "") -> str:
    return noun if amount == 1 else plural or noun + "s"


def count(amount: int, noun: str, plural: str = "") -> str:
    return f"{amount:,} {noun_for(amount, noun, plural)}"


def label(value: object) -> str:
    """A parameter's value as the manifest would spell it."""
    if isinstance(value, str):
        return value
    return str(value) if type(value) is int else _spell(value)  # JSON is slow to start, for 100,000 of them


def cell_name(point: Mapping[str, object], separator: str = " / ") -> str:
    """'agcrn / lr=0.003': a name speaks for itself, and any other value needs its axis."""
    words = []
    for axis, value in point.items():
        text = label(value)
        is_name = text is value and 1 < len(text) <= 60 and text[0].isalpha() and text.lower() not in VAGUE
        words.append(
            text if is_name else f"{axis}={text if len(text) <= 60 else text[:29] + '...' + text[-28:]}"
        )
    return separator.join(words)


def some(names: Sequence[str], most: int = 5) -> str:
    """The first few names, and how many more there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def size(amount: float) -> str:
    """A rough number of bytes."""
    for unit in ("B", "kB", "MB", "GB"):
        if amount < 1000:
            return f"{amount:.{int(amount < 10 and unit != 'B')}f} {unit}"
        amount /= 1000
    return f"{amount:.1f} TB"

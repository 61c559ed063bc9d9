"""The check of a stored file's format version, for every study."""

from __future__ import annotations

from pathlib import Path

from campaign import InputError


def check_format(path: Path, found: object, newest: int) -> int:
    """The version that `path` declares. Every version from 1 to `newest` must stay readable."""
    if str(found) not in map(str, range(1, newest + 1)):
        problem = "names no format" if found is None else f"has format {found}"
        raise InputError(
            f"{path} {problem}, and this release reads formats up to {newest}. "
            "If a later release wrote it, upgrade campaign."
        )
    return int(str(found))

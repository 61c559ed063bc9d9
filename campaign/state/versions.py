"""Comparing versions of the code: with each other, and with the files as they are now.

A change counts only in a file that a run has read. Its supervisor notes those.
"""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from campaign import files
from campaign.state.campaign import Campaign
from campaign.state.folder import Folder
from campaign.state.grouping import grouped
from campaign.state.records import Recipe, RunRecord, Source, State

# Until one of its runs has ended, these are the files that a group is expected to read.
PROGRAM = re.compile(r"\.(py|sh|bash|[Rr]|jl|lua|gin|ya?ml|toml|cfg|conf|ini|json)$")


def content_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def installed(package: str) -> Path | None:
    """The folder of an installed package, or the file of a module."""
    spec = importlib.util.find_spec(package)
    if spec and spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations)))
    return Path(spec.origin) if spec and spec.origin else None


def source(folder: Folder, sources: Mapping[str, Source], version: str) -> Source:
    """The first release listed no files in its orders, so those are read from its frozen copy."""
    if version in sources:
        return sources[version]
    top = folder.code(version)
    copied = sorted(path for path in files.under(top) if not path.is_symlink() and path.suffix != ".pyc")
    return Source(version, {str(path.relative_to(top)): content_hash(path.read_bytes()) for path in copied})


def pack(source: Source, read: Iterable[str]) -> str:
    """Some of a source's files as a mask in hexadecimal, which is short enough for every attempt to hold."""
    wanted = set(read)
    return f"{sum(1 << place for place, name in enumerate(source.files) if name in wanted):x}"


def unpack(source: Source, mask: str | None) -> set[str]:
    """Where nobody could watch a run, it may have read any file but documents, the manifest and the site."""
    if mask is None:
        return source.files.keys() - source.inert
    bits = int(mask, 16)
    return {name for place, name in enumerate(source.files) if bits >> place & 1}


def differing(one: Source, other: Source, among: Iterable[str]) -> list[str]:
    """The files that both versions have, with other content."""
    shared = one.files.keys() & other.files.keys() & set(among)
    return sorted(name for name in shared if one.files[name] != other.files[name])


class Location:
    """Where the files of a frozen version live: in a project, and in installed packages."""

    def __init__(self, root: Path, packages: list[str]) -> None:
        self.root, self.packages = root, {package: installed(package) for package in packages}


@dataclass
class Outdated:
    """The runs whose code has changed since, and the files that changed."""

    runs: list[RunRecord] = field(default_factory=list)
    files: set[str] = field(default_factory=set)


def outdated(
    folder: Folder,
    campaign: Campaign,
    runs: Iterable[RunRecord],
    today: Callable[[RunRecord, Recipe], Location | None],
) -> Outdated:
    """`today` says where the files that a recipe froze are now, or gives None to pass over its runs."""
    source_of = functools.cache(functools.partial(source, folder, campaign.sources))

    def origin(run: RunRecord) -> tuple[str, str, str | None]:
        last, key = run.attempts[-1] if run.attempts else None, (run.result or run).recipe
        return key, run.kept, last.read if last and last.recipe == key else None

    alike = grouped(runs, origin)
    found, hash_now = Outdated(), functools.cache(_hash_now)
    locations: dict[str, Location | None] = {}
    for (key, kept, mask), members in alike.items():
        recipe = campaign.recipes[key]
        then = source_of(recipe.code)
        if key not in locations:
            locations[key] = today(members[0], recipe)
        if (location := locations[key]) is None:
            continue
        # A run that has not ended will read what others of its kind did.
        masks = [mask] if mask else [each for other, _, each in alike if other == key and each]
        read = {name for each in masks for name in unpack(then, each)} if masks else unpack(then, None)
        if not masks and all(run.state is not State.SUCCEEDED for run in members):
            read = {
                name
                for name in read
                if PROGRAM.search(name) or any(name in word for word in recipe.command or [])
            }
        accepted = source_of(kept).files if kept else then.files
        if changed := {
            name for name in read if hash_now(location, name) not in (accepted.get(name), then.files[name])
        }:
            found.runs += members
            found.files |= changed
    return found


def _hash_now(location: Location, name: str) -> str | None:
    top, _, rest = name.partition("/")
    package = top.removesuffix(".py")
    home = location.packages.get(package)
    try:
        return content_hash((home / rest if home else location.root / name).read_bytes())
    except OSError:
        return None


def merged(sources: Mapping[str, Source], runs: list[RunRecord]) -> dict[str, str]:
    """For each version that some runs used, the earliest that is the same in every file that they read."""
    attempts = sorted((each for run in runs for each in run.attempts), key=lambda each: each.started)
    masks = {(each.code, each.read) for each in attempts if each.code in sources}
    watched = {code for code, mask in masks if mask}
    read = {
        name for code, mask in masks if mask or code not in watched for name in unpack(sources[code], mask)
    }
    first: dict[str, str] = {}
    for code in dict.fromkeys(each.code for each in attempts if each.code in sources):
        same = (other for other in first.values() if not differing(sources[code], sources[other], read))
        first[code] = next(same, code)
    return first

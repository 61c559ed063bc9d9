"""Frozen copies of code, so that what was submitted is what runs. Each is named by the hash of its files."""

from __future__ import annotations

import functools
import hashlib
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from campaign.errors import InputError
from campaign.manifest.project import SMALL_BYTES, Project
from campaign.state import versions
from campaign.state.folder import Folder
from campaign.state.records import Source

MOST_BYTES = 50 << 20
MOST_FILES = 5_000


@dataclass
class Snapshot:
    """A project's code, installed packages, or both, read into memory."""

    files: dict[str, tuple[bytes, int]] = field(default_factory=dict)  # content and mode by name
    links: dict[str, Path] = field(default_factory=dict)  # a package's large files
    packages: list[str] = field(default_factory=list)
    of_project: bool = False

    @classmethod
    def of(cls, project: Project | None, packages: list[str]) -> Snapshot:
        snapshot = cls(packages=packages, of_project=project is not None)
        paths = {name: project.root / name for name in project.layout.code} if project else {}
        for package in packages:
            for name, path in _package_files(package).items():
                large = path.suffix != ".py" and path.stat().st_size > SMALL_BYTES
                (snapshot.links if large else paths)[name] = path
        statuses = {name: path.stat() for name, path in paths.items()}
        if len(paths) > MOST_FILES or sum(status.st_size for status in statuses.values()) > MOST_BYTES:
            why = f"its code is over the limit of {MOST_BYTES >> 20} MB or {MOST_FILES:,} files"
            raise project.too_large(why) if project else InputError(f"{packages[0]} cannot be frozen: {why}.")
        snapshot.files = {name: (paths[name].read_bytes(), statuses[name].st_mode) for name in paths}
        return snapshot

    @functools.cached_property
    def version(self) -> str:
        total = hashlib.sha256()
        for name, (content, mode) in sorted(self.files.items()):
            runnable = b"x" if mode & 0o100 else b""  # or a script would stay unusable after a chmod
            total.update(b"%s\0%d%s\0%s" % (os.fsencode(name), len(content), runnable, content))
        return total.hexdigest()[:12]

    def source(self, inert: list[str]) -> Source:
        hashes = {name: versions.content_hash(content) for name, (content, _) in sorted(self.files.items())}
        return Source(self.version, hashes, self.packages, [name for name in inert if name in hashes])

    def save(self, folder: Folder) -> None:
        target = folder.code(self.version)
        if target.exists():
            return
        temporary = target.with_name(f".{os.urandom(6).hex()}")
        try:
            temporary.mkdir(parents=True)
            for parent in {os.path.dirname(name) for name in (*self.files, *self.links)}:
                (temporary / parent).mkdir(parents=True, exist_ok=True)
            for name, (content, mode) in self.files.items():
                with open(os.path.join(temporary, name), "wb") as file:
                    file.write(content)
                    os.fchmod(file.fileno(), mode & 0o555)
            for name, path in self.links.items():
                (temporary / name).symlink_to(path)
            temporary.rename(target)
        except OSError:
            shutil.rmtree(temporary, ignore_errors=True)
            if not target.exists():  # else another submit froze the same code first
                raise


def _package_files(package: str) -> dict[str, Path]:
    top = versions.installed(package)
    if top is None or top.is_file():
        return {top.name: top} if top else {}
    found: dict[str, Path] = {}
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if name != "__pycache__" and not name.startswith(".")]
        within = Path(package, os.path.relpath(folder, top))
        found |= {f"{within}/{name}": Path(folder, name) for name in names if not name.startswith(".")}
    return {name: path for name, path in found.items() if path.is_file()}

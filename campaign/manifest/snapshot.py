"""Frozen copies of source code, so that what was submitted is what runs.

A snapshot holds copies of the source files, and links to everything beside them, so that code can still find
its data through `__file__`. It is named by the hash of the copies.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.util
import os
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from campaign.errors import InputError
from campaign.state.folder import Folder

MOST_BYTES = 50 << 20
MOST_FILES = 5_000
DATA_ENTRIES = 2_000  # a folder with this many entries and no source among them is taken for data

SOURCE = re.compile(r".*\.(py|sh|bash|R|r|jl|lua|gin|ya?ml|toml|cfg|ini)|.*(conf|param|setting).*\.json")
NOT_SOURCE = {"node_modules", "site-packages", "wandb", "lightning_logs", "mlruns", "outputs", "multirun"}
NOT_SOURCE_MARKS = {"pyvenv.cfg", "conda-meta", ".campaignignore"}
CAMPAIGN_MARKS = {"orders", "journals", "attempts"}
MANIFEST = re.compile(rb"(^|[{,] *)(\xef\xbb\xbf)?[\"']?groups[\"']? *:", re.MULTILINE)


@dataclass
class Snapshot:
    files: dict[str, tuple[bytes, int]] = field(default_factory=dict)  # content and mode by relative path
    links: dict[str, str] = field(default_factory=dict)
    size: int = 0

    @functools.cached_property
    def version(self) -> str:
        """Read it only once all files are added."""
        total = hashlib.sha256()
        for name, (content, _) in sorted(self.files.items()):
            total.update(b"%s\0%d\0%s" % (os.fsencode(name), len(content), content))
        return total.hexdigest()[:12]

    def add(self, path: Path, name: str) -> bool:
        """Copy a file if it is source."""
        if not SOURCE.fullmatch(path.name) or not path.is_file():
            return False
        status = path.stat()
        self.size += status.st_size
        if self.size > MOST_BYTES or len(self.files) >= MOST_FILES:
            raise InputError(
                f"The source to freeze is over the limit of {MOST_BYTES >> 20} MB or {MOST_FILES:,} files, "
                f"reached at {path}. Submit from the project's own folder, or put an empty file named "
                ".campaignignore in each folder that holds no code."
            )
        content = path.read_bytes()
        if (
            path.suffix in (".yaml", ".yml")
            and MANIFEST.search(content)
            and re.search(rb"task|command", content)
        ):
            return False  # more seeds in a manifest are no change of code
        self.files[name] = (content, status.st_mode & 0o777)
        return True

    def walk(self, folder: Path, prefix: str, skip: Path | None) -> int:
        """Add a folder's source. Returns how many entries it looked at."""
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        names = {entry.name for entry in entries}
        if prefix and (names & NOT_SOURCE_MARKS or names >= CAMPAIGN_MARKS):
            return 1
        before, seen, links = len(self.files), len(entries), {}
        for entry in sorted(entries, key=lambda entry: entry.is_dir()):
            path, name, count = Path(entry.path), prefix + entry.name, len(self.files)
            if prefix and count == before and seen > DATA_ENTRIES and entry.is_dir():
                break
            if entry.name == "__pycache__" or path == skip:
                continue
            with contextlib.suppress(PermissionError):
                if not entry.is_dir(follow_symlinks=False):
                    self.add(path, name)
                elif not entry.name.startswith(".") and entry.name not in NOT_SOURCE:
                    seen += self.walk(path, f"{name}/", skip)
            if len(self.files) == count and entry.name != ".git":
                links[name] = entry.path
        if len(self.files) > before or not prefix:
            self.links |= links
        return seen

    def save(self, folder: Folder) -> None:
        target = folder.code(self.version)
        if not target.exists():
            temporary = target.with_name(f".{os.urandom(6).hex()}")
            try:
                temporary.mkdir(parents=True)
                for name, (content, mode) in self.files.items():
                    (temporary / name).parent.mkdir(parents=True, exist_ok=True)
                    (temporary / name).write_bytes(content)
                    (temporary / name).chmod(mode)
                temporary.rename(target)
            except OSError:
                shutil.rmtree(temporary, ignore_errors=True)
                if not target.exists():  # else another submit froze the same code first
                    raise
        for name, source in self.links.items():
            with contextlib.suppress(FileExistsError):
                (target / name).symlink_to(source)


def of_folder(cwd: Path, home: Path) -> Snapshot:
    """The user's project, less the folder of campaigns."""
    snapshot = Snapshot()
    snapshot.walk(cwd, "", home)
    return snapshot


def of_packages(names: list[str]) -> Snapshot:
    snapshot = Snapshot()
    for name in names:
        spec = importlib.util.find_spec(name)
        if spec and spec.submodule_search_locations:
            snapshot.walk(Path(next(iter(spec.submodule_search_locations))), f"{name}/", None)
        elif spec and spec.origin:
            snapshot.add(Path(spec.origin), Path(spec.origin).name)
    return snapshot

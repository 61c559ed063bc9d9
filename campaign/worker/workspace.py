"""A run's working folder: its own copy of the project's code, with links to the data.

The copies and links exist only while an attempt lasts. What the run wrote stays, for its next attempt and
for the user. A copy that a run has left as it was is renamed for the worker's next run, which costs the same
at any size.
"""

from __future__ import annotations

import contextlib
import functools
import io
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from campaign import files
from campaign.run import append
from campaign.state.folder import PLACED, Folder
from campaign.state.layout import Layout
from campaign.state.records import Recipe
from campaign.state.versions import content_hash

LINK = "work"  # in the run's folder, leads to what it wrote
MOST_COPIED_BYTES = 1 << 30  # of one large file that runs have been seen to write


@dataclass
class Template:
    """What every working folder of one recipe is made from. A worker reads it once."""

    layout: Layout
    code: dict[str, tuple[bytes, int]]  # content and mode by name

    @staticmethod
    @functools.lru_cache(2)
    def load(folder: Folder, key: str, version: str) -> Template:
        layout, top = Layout.load(folder, key), folder.code(version)
        return Template(layout, {name: _read(top / name) for name in layout.code})


def _read(path: Path) -> tuple[bytes, int]:
    with path.open("rb") as file:
        return file.read(), os.fstat(file.fileno()).st_mode & 0o777


class Workspace:
    """One attempt's use of a working folder."""

    def __init__(
        self,
        folder: Folder,
        name: str,
        attempt: int,
        recipe: Recipe,
        run_dir: Path | None,
        spare: Path | None,
    ) -> None:
        self.top, self.run_dir = folder.work(name), run_dir
        self.spare, self.reused = spare, False  # where a copy may wait for its next run
        self._key = files.digest([recipe.layout, recipe.code, recipe.root, recipe.place])
        self.project = Path(recipe.root)
        self.root = self.top / recipe.place  # stands in for the project's
        self.cwd = self.root / os.path.relpath(recipe.cwd, recipe.root)
        self.template = Template.load(folder, recipe.layout, recipe.code)
        # Named by attempt, so that a supervisor that was given up for dead cannot clear its successor's.
        self._list = self.top / f"{PLACED}.{attempt}"
        self._linked: dict[str, int] = {}  # the large files that it shares with other runs, and their mtimes
        self.left_before: list[str] = []  # the files that earlier attempts wrote

    def translate(self, word: str) -> str:
        """An absolute path to the project's code, as the path to this run's copy. Any other word as it is."""
        name = os.path.relpath(word, self.project) if os.path.isabs(word) else ""
        ours = name in self.template.code or name in self.template.layout.folders
        return os.path.normpath(self.root / name) if ours else word

    def enter(self) -> None:
        layout = self.template.layout
        live = {}  # the files that are copied from the project as it is now
        for name in [*layout.copies, *layout.large]:
            with contextlib.suppress(FileNotFoundError):  # the user has deleted it since
                status = (self.project / name).stat()
                # A large file that has changed since the submit is most likely one that runs overwrite.
                if status.st_mtime_ns != layout.large.get(name) and status.st_size <= MOST_COPIED_BYTES:
                    live[name] = status.st_size, status.st_ctime_ns
                else:
                    self._linked[name] = status.st_mtime_ns
        self._key = files.digest([self._key, live, list(self._linked)])
        self.reused = self._reuse()
        if not self.reused:
            self._make(list(live))

    def _reuse(self) -> bool:
        if not self.spare:
            return False
        with contextlib.suppress(OSError):
            (self.spare / self._key).rename(self.top)
            return True
        with contextlib.suppress(OSError):
            for name in os.listdir(self.spare):  # renamed first, as another of the worker's runs may want it
                shutil.rmtree(
                    (self.spare / name).rename(self.spare.with_name(f"{self.spare.name}-{os.getpid()}"))
                )
        return False

    def folders(self) -> set[str]:
        """Those that were made for it."""
        above = (each for each in self.root.parents if each.is_relative_to(self.top))
        return {
            os.path.normpath(self.root / name) for name in [*self.template.layout.folders, *map(str, above)]
        }

    def _make(self, live: list[str]) -> None:
        layout = self.template.layout
        try:
            self.top.mkdir(parents=True)
        except FileExistsError:
            self.spare = None
            self._take_over()
        contents = dict(self.template.code)
        for name in live:
            with contextlib.suppress(FileNotFoundError):
                contents[name] = _read(self.project / name)
        links = {name: self.project / name for name in (*layout.links, *self._linked)}
        links |= {name: Path(target) for name, target in layout.shortcuts.items()}
        for path in self.left_before:  # the run's own version of a file wins, as it would in a terminal
            name = os.path.relpath(path, self.root)
            contents.pop(name, None)
            links.pop(name, None)
            self._linked.pop(name, None)
        hashes = {name: content_hash(content) for name, (content, _) in contents.items()}
        place = str(self.root.relative_to(self.top))
        append(
            self._list,
            {"place": place, "folders": layout.folders, "files": hashes, "links": list(links)},
            patient=False,
        )
        for name in layout.folders:
            (self.root / name).mkdir(parents=True, exist_ok=True)
        for name, (content, mode) in contents.items():
            flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
            with open(os.open(self.root / name, flags, mode | 0o200), "wb", io.DEFAULT_BUFFER_SIZE) as file:
                file.write(content)
        for name, target in links.items():
            with contextlib.suppress(FileExistsError):
                (self.root / name).symlink_to(os.path.normpath(target))
        append(self._list, {"whole": True}, patient=False)

    def _take_over(self) -> None:
        """Get an earlier attempt's folder ready for this one."""
        for earlier in self.top.glob(f"{PLACED}.*"):  # its supervisor was killed
            self._clear(earlier)
        if self.run_dir and (link := self.run_dir / LINK).is_symlink():
            earlier = link.resolve()
            link.unlink()
            if (
                earlier != self.root.resolve() and earlier.is_dir()
            ):  # the project has moved, or has a new name
                aside = earlier.rename(self.top / ".moving")
                self.root.parent.mkdir(parents=True, exist_ok=True)
                aside.rename(self.root)
        self.top.mkdir(exist_ok=True)
        self.left_before = list(map(str, files.under(self.top)))

    def changed_links(self) -> list[str]:
        """The shared files that were written meanwhile, by this run or by anyone."""
        paths = {name: self.project / name for name in self._linked}
        return [
            name
            for name, path in paths.items()
            if path.exists() and path.stat().st_mtime_ns != self._linked[name]
        ]

    def leave(self, unchanged: bool) -> None:
        if self.spare and unchanged:
            with contextlib.suppress(OSError):  # another copy waits there already
                if not self.reused:
                    self.spare.mkdir(exist_ok=True)
                self.top.rename(self.spare / self._key)
                return
        self._clear(self._list)

    def _clear(self, listing: Path) -> None:
        """Remove the copies that are unchanged, the links, and the folders that this leaves empty."""
        lines = files.read_lines(listing)
        if not lines:
            return
        placed, whole = lines[0], len(lines) > 1
        root, since = self.top / placed["place"], listing.stat().st_mtime_ns
        for name, expected in placed["files"].items():
            with contextlib.suppress(OSError):
                written = (root / name).stat().st_mtime_ns > since  # perhaps with the same content
                if not whole or (not written and content_hash(files.read(root / name)) == expected):
                    (root / name).unlink()
        for name in placed["links"]:
            if (root / name).is_symlink():
                (root / name).unlink()
        for name in reversed(placed["folders"]):
            _remove_folder(root / name)
        listing.unlink(missing_ok=True)
        for above in (each for each in root.parents if each.is_relative_to(self.top)):
            _remove_folder(above)
        if self.run_dir and root.is_dir():
            with contextlib.suppress(OSError):  # the task has a file of that name
                (self.run_dir / LINK).symlink_to(os.path.relpath(root, self.run_dir))


def _remove_folder(path: Path) -> None:
    """Remove a folder if it is empty, or holds only Python's compiled copies."""
    with contextlib.suppress(OSError):
        for cached in (path / "__pycache__").glob("*"):
            cached.unlink()
        os.rmdir(path / "__pycache__")
    with contextlib.suppress(OSError):
        path.rmdir()


def set_aside(folder: Folder, run: str, name: str) -> None:
    """Keep all that a run has written under another name, so that it starts from scratch."""
    old, new = folder.run_dir(run), folder.run_dir(name)
    if new.exists() or not old.exists():
        return
    with contextlib.suppress(FileNotFoundError):
        folder.work(run).rename(folder.work(name))
    if (link := old / LINK).is_symlink():
        target = os.readlink(link).replace(f"/{run}/", f"/{name}/", 1)
        link.unlink()
        link.symlink_to(target)
    old.rename(new)

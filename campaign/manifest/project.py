"""Which of a project's files are code, and how the rest comes into a run's view.

The rule is in docs/project.md. In short: code is what git does not ignore, up to 1 MB a file, outside the
folders that are too large to be anything but data.
"""

from __future__ import annotations

import contextlib
import fnmatch
import functools
import itertools
import os
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from campaign.errors import InputError
from campaign.manifest.schema import ProjectSpec
from campaign.state.layout import Layout

SMALL_BYTES = 1 << 20  # the largest file that is code without being named as such
DATA_FILES, DATA_BYTES = 500, 10 << 20  # a folder with more than this outside git is data
DATA_ENTRIES = 1_000  # the most that is recreated of a data folder, or of a folder above the project
COPIED_BYTES = 20 << 20  # of small files that are not code, for each run
MOST_ENTRIES = 10_000
# What marks a folder as an environment or a campaign, or as data by the user's word.
DATA_MARKS = [{"pyvenv.cfg"}, {"conda-meta"}, {".campaignignore"}, {"orders", "journals", "attempts"}]


@dataclass
class Git:
    """What git says of the files under a root. Names are relative to that root."""

    commit: str = ""
    tracked: set[str] = field(default_factory=set)  # files, and the folders that lead to them
    ignored: set[str] = field(default_factory=set)  # a folder stands for all that is in it


def _git(folder: Path, *arguments: str) -> str | None:
    """What git prints, or None if it refuses or is not installed."""
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=True)
        return os.fsdecode(done.stdout).removesuffix("\n")
    return None


def _repository(folder: Path) -> Path | None:
    """The top of the repository that a folder belongs to. One of dotfiles in a home folder is no project."""
    top = _git(folder, "rev-parse", "--show-toplevel")
    if not top or Path(top) == folder:
        return Path(top) if top else None
    ignored = _git(folder, "check-ignore", "--quiet", ".") is not None
    return None if ignored or Path(top) == Path.home().resolve() else Path(top)


def _ask_git(root: Path) -> Git:
    def listed(*options: str) -> list[str]:
        return [
            name.rstrip("/") for name in (_git(root, "ls-files", "-z", *options) or "").split("\0") if name
        ]

    return Git(
        _git(root, "rev-parse", "--verify", "--quiet", "HEAD") or "",
        _with_parents(listed("--recurse-submodules")),
        set(listed("--others", "--ignored", "--exclude-standard", "--directory")),
    )


def _with_parents(names: Iterable[str]) -> set[str]:
    return {str(each) for name in names for each in (name, *PurePosixPath(name).parents)}


@dataclass
class Part:
    """What was found in one folder and under it."""

    layout: Layout = field(default_factory=Layout)
    small: dict[str, os.stat_result] = field(default_factory=dict)  # not code, but could be copied
    data: list[str] = field(default_factory=list)  # the folders that were taken for data
    files: int = 0  # that git does not track, apart from Python's and those in data folders
    bytes: int = 0  # in those that are small

    def add(self, other: Part) -> None:
        self.layout.add(other.layout)
        self.small |= other.small
        self.data += other.data
        self.files, self.bytes = self.files + other.files, self.bytes + other.bytes


class Project:
    """The folder tree that a manifest's runs work in, as it is now."""

    def __init__(self, cwd: Path, spec: ProjectSpec, home: Path, inputs: Iterable[Path] = ()) -> None:
        self.cwd = cwd.resolve()
        repository = functools.cache(_repository)
        self.root = (self.cwd / spec.root).resolve() if spec.root else repository(self.cwd) or self.cwd
        if not self.cwd.is_relative_to(self.root):
            raise InputError(f"project.root must be {self.cwd} or a folder above it, not {self.root}.")
        self.in_git = repository(self.root) is not None
        self.git = _ask_git(self.root) if self.in_git else Git()
        self._home = str(home.resolve())
        self._code, self._data, self._outputs = (
            [self._name(each) for each in patterns] for patterns in (spec.code, spec.data, spec.outputs)
        )
        self._inputs = {self._name(path.resolve()) for path in inputs if path.is_dir()}
        # The folders that lead to these must be recreated, whatever else they hold.
        named = [*self._code, *self._data, *self._outputs, self._name(".")]
        self.git.tracked |= {self._name(".")} | {
            str(up) for name in named for up in PurePosixPath(name).parents
        }
        part = self._folder(".", ignored=False)
        self.layout, self.data = part.layout, sorted(part.data)
        self._share_out(part.small)
        if self.layout.size > MOST_ENTRIES:
            raise self.too_large(f"it has over {MOST_ENTRIES:,} files outside its data folders")
        self.place = self._add_surroundings()

    def too_large(self, why: str) -> InputError:
        return InputError(
            f"The project {self.root} is too large to give each run a copy: {why}. Submit from the project's "
            "own folder, or list what is not code in the manifest: "
            "project: {data: [FOLDER], outputs: ['*.out']}"
        )

    def _name(self, path: str | Path) -> str:
        """A path from where the user submits, as a name under the root."""
        return os.path.relpath(self.cwd / path, self.root)

    def _entries(self, folder: str, most: int) -> dict[str, os.DirEntry[str]] | None:
        """A folder's entries by name. None if it is data to be linked whole."""
        found, untracked = {}, 0
        try:
            with os.scandir(self.root / folder) as listing:
                for entry in listing:
                    name = entry.name if folder == "." else f"{folder}/{entry.name}"
                    if entry.name == "__pycache__" or entry.path == self._home:
                        continue
                    if entry.is_dir() or not _matches(name, self._outputs):
                        found[name] = entry
                        untracked += name not in self.git.tracked and not name.endswith(".py")
                    if untracked > most:
                        return None
        except PermissionError:
            return None
        plain = {entry.name for entry in found.values()}
        marked = folder != "." and any(mark <= plain for mark in DATA_MARKS)
        return None if marked else dict(sorted(found.items()))

    def _folder(self, folder: str, ignored: bool) -> Part:
        """A folder that is recreated in full, unless it turns out to be data."""
        whole = folder == "." or _matches(folder, self._code)
        entries = self._entries(folder, MOST_ENTRIES if whole else DATA_ENTRIES)
        if entries is None and whole:
            raise self.too_large(f"{self.root / folder} holds over {MOST_ENTRIES:,} entries")
        if entries is None:
            return _linked(folder)
        part = Part(Layout(folders=[folder]))
        for name, entry in entries.items():
            hidden = name in self.git.ignored or ignored
            part.add(self._special(name, entry) or self._ordinary(name, entry, hidden))
            if not whole and (part.files > DATA_FILES or part.bytes > DATA_BYTES):
                return self._data_folder(folder, ignored)
        return part

    def _ordinary(self, name: str, entry: os.DirEntry[str], ignored: bool) -> Part:
        return self._folder(name, ignored) if entry.is_dir() else self._file(name, entry, ignored, False)

    def _special(self, name: str, entry: os.DirEntry[str]) -> Part | None:
        """An entry that needs no look inside."""
        if _matches(name, self._outputs):
            return Part(Layout(folders=[name]))
        if _matches(name, self._data) or name in self._inputs:
            return _linked(name)
        if entry.is_file():
            return None
        if entry.is_symlink() and (target := Path(entry.path).resolve()).is_relative_to(self.root):
            # It must lead into the run's own copy, not back into the project.
            return Part(Layout(shortcuts={name: os.path.relpath(target, Path(entry.path).parent)}))
        hidden = entry.name.startswith(".") and name not in self.git.tracked
        if not entry.is_dir() or ((entry.is_symlink() or hidden) and not _matches(name, self._code)):
            return Part(Layout(links=[name])) if hidden else _linked(name)
        return None

    def _file(self, name: str, entry: os.DirEntry[str], ignored: bool, among_data: bool) -> Part:
        status = entry.stat()
        small = status.st_size <= SMALL_BYTES
        surely = name in self.git.tracked or (name.endswith(".py") and not ignored)
        named = _matches(name, self._code)
        part = Part() if surely or named else Part(files=1, bytes=status.st_size if small else 0)
        if not os.access(entry.path, os.R_OK):
            part.layout.links.append(name)
        elif named or (small and (surely or not (ignored or among_data))):
            part.layout.code.append(name)
        elif small and not among_data:
            part.small[name] = status
        else:
            part.layout.large[name] = status.st_mtime_ns
        return part

    def _data_folder(self, top: str, ignored: bool) -> Part:
        """Data, or the output of many earlier runs: nothing tells the two apart.

        Its top is recreated, and so are the folders under it that hold only folders. What a run adds there,
        such as Hydra's outputs/DATE/TIME, is then its own. The rest is linked.
        """
        part = Part(data=[top])
        waiting = [(top, ignored)]
        for folder, ignored in waiting:
            entries = self._entries(folder, DATA_ENTRIES) or {}
            files = [name for name, entry in entries.items() if not entry.is_dir()]
            holds_code = folder in self.git.tracked or (not ignored and any(n.endswith(".py") for n in files))
            fits = len(waiting) + len(entries) <= DATA_ENTRIES and not files
            if (
                not entries
                or len(set(files) - self.git.tracked) > DATA_FILES
                or not (folder == top or holds_code or fits)
            ):
                part.layout.links.append(folder)
                continue
            part.layout.folders.append(folder)
            for name, entry in entries.items():
                hidden = ignored or name in self.git.ignored
                if special := self._special(name, entry):
                    part.layout.add(special.layout)
                elif entry.is_dir():
                    waiting.append((name, hidden))
                else:
                    part.layout.add(self._file(name, entry, hidden, among_data=True).layout)
        return part

    def _share_out(self, small: dict[str, os.stat_result]) -> None:
        """A run may overwrite a file such as results.json, so it gets its own copy of as many as is cheap."""
        left = COPIED_BYTES
        for name in sorted(small, key=lambda name: small[name].st_size):
            left -= small[name].st_size
            if left >= 0:
                self.layout.copies.append(name)
            else:
                self.layout.large[name] = small[name].st_mtime_ns

    def _add_surroundings(self) -> str:
        """Link what lies around the project, for `../data`. Returns the root's path from the top of that."""
        top = self.root
        for level, above in enumerate(self.root.parents[:-1], 1):
            try:
                if not os.access(above, os.W_OK) or above.stat().st_mode & 0o002:  # others', or like /tmp
                    break
                with os.scandir(above) as listing:
                    visible = (each.name for each in listing if not each.name.startswith("."))
                    names = list(itertools.islice(visible, DATA_ENTRIES + 1))
            except OSError:
                break
            if len(names) > DATA_ENTRIES:
                break
            others = [name for name in sorted(names) if name != top.name and str(above / name) != self._home]
            self.layout.links += ["../" * level + name for name in others]
            top = above
        return str(self.root.relative_to(top.parent)) if top.name else "root"

    @property
    def unfrozen(self) -> list[str]:
        """The files that git tracks in a folder that is linked whole."""
        linked = set(self.layout.links) & self.git.tracked & set(self.data)
        inside = (
            name for name in self.git.tracked if not linked.isdisjoint(map(str, PurePosixPath(name).parents))
        )
        return sorted(name for name in inside if (self.root / name).is_file()) if linked else []


def _linked(name: str) -> Part:
    return Part(Layout(links=[name]), data=[name])


def _matches(name: str, patterns: list[str]) -> bool:
    """Whether a pattern names this, or a folder that it is in."""
    return any(fnmatch.fnmatchcase(name, each) or fnmatch.fnmatchcase(name, f"{each}/*") for each in patterns)

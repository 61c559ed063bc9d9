"""What a supervisor sets up around a process at its start, and notes and clears away at its end."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from campaign import files
from campaign.state import verdict, versions
from campaign.state.records import Source
from campaign.worker.reading import Watcher
from campaign.worker.workspace import Workspace


@dataclass
class Member:
    """The files of one of the runs in a process."""

    seed: int
    dir: Path
    log: Path
    record: Path
    stop: Path
    workspace: Workspace | None = None
    first: bool = True  # whether no earlier attempt can have saved anything
    needs: dict[str, list[str]] = field(default_factory=dict)  # the folders of the runs that it needs


class Surroundings:
    """The working folders of one process, and a watch on what it reads in them."""

    def __init__(self, members: list[Member], imports: Workspace | None, source: Source | None) -> None:
        self.members, self.source = members, source
        self.spaces = list(dict.fromkeys(filter(None, [imports, *(each.workspace for each in members)])))
        self.watcher = Watcher()
        self._saved: list[set[str]] = []  # for each member, the files that earlier attempts left

    def enter(self) -> None:
        for space in self.spaces:
            space.enter()
        for member in self.members:
            left = [] if member.first else list(map(str, files.under(member.dir)))
            left += member.workspace.left_before if member.workspace else []
            self._saved.append({path for path in left if not verdict.NOT_CHECKPOINTS.fullmatch(path)})
        folders = {os.path.dirname(path) for saved in self._saved for path in saved}
        for space in self.spaces:
            names = {os.path.dirname(name) for name in space.template.code}
            code = {os.path.normpath(space.root / name) for name in names}
            compiled = (f"{each}/__pycache__" for each in code if space.reused)
            folders |= {*code, *filter(os.path.isdir, compiled)}
        self.watcher.watch(folders, closely=any(self._saved))
        self.watcher.guard(folder for space in self.spaces if space.spare for folder in space.folders())

    def findings(self, number: int) -> dict[str, Any]:
        """What is known of one member by now, as a line for its record."""
        read, found = self.watcher.read, dict[str, Any]()
        if self.watcher.complete and self._saved[number]:
            found["reloaded"] = not read.isdisjoint(self._saved[number])
        if self.spaces and self.source:
            copied = self.spaces[0].template.code
            names = {os.path.relpath(path, space.root) for space in self.spaces for path in read}
            names |= self.source.files.keys() - copied.keys()  # installed packages cannot be watched
            found["read"] = versions.pack(self.source, names) if self.watcher.complete else None
        if (space := self.members[number].workspace) and (changed := space.changed_links()):
            found["shared_files"] = changed
        return found

    def leave(self) -> None:
        for space in self.spaces:
            with contextlib.suppress(OSError):  # the next attempt will clear what is left
                space.leave(self.watcher.unchanged)

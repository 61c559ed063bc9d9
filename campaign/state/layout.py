"""The list of what is put into a run's working folder."""

from __future__ import annotations

import json
from dataclasses import dataclass, field

from campaign import files
from campaign.state.folder import Folder
from campaign.state.records import build, plain


@dataclass(slots=True)
class Layout:
    """Names are relative to the project's root, so a layout still holds when the project has moved."""

    folders: list[str] = field(default_factory=list)  # made anew, parents first
    code: list[str] = field(default_factory=list)  # copied from the frozen code
    copies: list[str] = field(default_factory=list)  # copied from the live project
    large: dict[str, int] = field(default_factory=dict)  # files that are linked, with their mtime at submit
    links: list[str] = field(default_factory=list)  # whatever else is linked
    shortcuts: dict[str, str] = field(default_factory=dict)  # the project's own links within itself

    def add(self, other: Layout) -> None:
        self.folders += other.folders
        self.code += other.code
        self.copies += other.copies
        self.large |= other.large
        self.links += other.links
        self.shortcuts |= other.shortcuts

    @property
    def size(self) -> int:
        return sum(map(len, plain(self).values()))

    @property
    def key(self) -> str:
        return files.digest(plain(self))

    def save(self, folder: Folder) -> None:
        files.create(folder.layout(self.key), json.dumps(plain(self)))

    @classmethod
    def load(cls, folder: Folder, key: str) -> Layout:
        return build(cls, json.loads(folder.layout(key).read_bytes()))

"""Finding a project again after it was moved, renamed or copied."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from campaign.state.folder import Folder


@dataclass(frozen=True)
class Move:
    """A folder's old and new path. They are the same if nothing has moved."""

    old: Path
    new: Path

    @classmethod
    def of(cls, folder: Folder, cwd: str, then: str) -> Move:
        """`cwd` is where the user submitted from, and `then` where the campaign's folder was, if known."""
        old, new = Path(then or Path(cwd, "runs", folder.name)), folder.path.resolve()
        inside = Path(os.path.commonpath([old, cwd]))
        between = old.relative_to(inside).parts
        if old != new and new.parts[-len(between) :] == between:  # the campaign went along with the project
            move = cls(inside, new.parents[len(between) - 1])
            if Path(move.apply(cwd)).is_dir() and (then or not os.path.isdir(cwd)):
                return move
        return cls(Path(cwd), Path(cwd) if os.path.isdir(cwd) else Path.cwd())

    def apply(self, value: Any) -> Any:
        """A path, or a list of them, as it is now."""
        if isinstance(value, list):
            return [self.apply(each) for each in value]
        if isinstance(value, str) and Path(value).is_relative_to(self.old):
            return str(self.new / Path(value).relative_to(self.old))
        return value

"""Knowing the fingerprint of a run's data without going through all of it again for each run."""

from __future__ import annotations

import contextlib
import json
import math
import os
import time
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISDIR

from campaign import files
from campaign.state.folder import Folder
from campaign.state.records import build, plain

PROBES = 100  # files, and as many folders
TRUST_SECONDS = 60  # between looks at them


@dataclass(slots=True)
class Survey:
    """A fingerprint, and the sizes and times of some of the files and folders that it was taken from."""

    path: str
    fingerprint: str
    probes: dict[str, list[int]]

    @classmethod
    def of(cls, path: Path) -> Survey:
        listed = files.listing(path)
        # A folder's time shows that a file was added, removed or replaced.
        folders = [name for name in sorted(listed) if S_ISDIR(listed[name].st_mode)]
        others = sorted(listed.keys() - set(folders))
        names = [name for some in (folders, others) for name in some[:: math.ceil(len(some) / PROBES) or 1]]
        return cls(
            str(path), files.fingerprint_of(path, listed), {name: _mark(listed[name]) for name in names}
        )

    def holds(self) -> bool:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return all(_mark(Path(self.path, name).stat()) == mark for name, mark in self.probes.items())
        return False

    def save(self, folder: Folder) -> None:
        with files.replacing(folder.survey(self.path)) as temporary:
            temporary.write_text(json.dumps(plain(self)), encoding="utf-8")


def _mark(status: os.stat_result) -> list[int]:
    return [status.st_size, status.st_ctime_ns]  # unlike the time of modification, a copy cannot keep this


class Inputs:
    """One worker's fingerprints. It takes one anew only if the data has changed since the last survey."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._known: dict[str, tuple[float, str]] = {}

    def fingerprint(self, value: str | list[str] | None) -> str:
        if not isinstance(value, str):
            return files.digest([self.fingerprint(each) for each in value or []], 16)
        if time.monotonic() >= self._known.get(value, (0.0, ""))[0]:
            if not Path(value).exists() and not files.exists(Path(value)):
                return "missing"
            mark = self._survey(value).fingerprint
            self._known[value] = time.monotonic() + TRUST_SECONDS, mark
        return self._known[value][1]

    def _survey(self, path: str) -> Survey:
        files.renew(stored := self.folder.survey(path))
        with contextlib.suppress(FileNotFoundError, ValueError):
            if (survey := build(Survey, json.loads(stored.read_bytes()))).holds():
                return survey
        survey = Survey.of(Path(path))
        with contextlib.suppress(OSError):
            survey.save(self.folder)
        return survey

"""A run's two files: `checkpoint.pt` while it trains, and `best.pt` once it has finished."""

from __future__ import annotations

import logging
import pickle
import time
from pathlib import Path
from typing import Any

import torch

from campaign import InputError, replacing
from campaign_jobs.formats import check_format

FORMAT = 1
SECONDS_APART = 60.0  # the most work that a killed run loses, unless the disk is slow
MOST_TIME_SAVING = 0.02

log = logging.getLogger(__name__)


class Checkpoints:
    """`setup` describes the training. Files that were written under another are refused."""

    def __init__(self, folder: Path, setup: dict[str, Any]) -> None:
        self.latest = folder / "checkpoint.pt"
        self.best = folder / "best.pt"
        self._setup = setup
        self._due = time.monotonic() + SECONDS_APART

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._due

    def write(self, path: Path, content: dict[str, Any]) -> None:
        began = time.monotonic()
        # Through a Python file, a full disk is an OSError, and the bytes do not hold the temporary name.
        with replacing(path) as temporary, temporary.open("wb") as file:
            torch.save({"format": FORMAT, "setup": self._setup, **content}, file)
        now = time.monotonic()
        self._due = now + max(SECONDS_APART, (now - began) / MOST_TIME_SAVING)

    def read(self, path: Path) -> dict[str, Any] | None:
        if not path.exists():
            return None
        with path.open("rb") as file:
            try:
                content: dict[str, Any] = torch.load(file, map_location="cpu", weights_only=True)
            except (RuntimeError, EOFError, OSError, pickle.UnpicklingError):
                log.warning("%s is damaged and is ignored. Training repeats the work that it held.", path)
                return None
        check_format(path, content.get("format"), FORMAT)
        if changed := [
            name for name, value in self._setup.items() if content["setup"].get(name, value) != value
        ]:
            raise InputError(
                f"{path} is from a training with other settings ({', '.join(changed)}). "
                "Use another folder, or delete the file to train again."
            )
        return content

    def discard_latest(self) -> None:
        """Delete the checkpoint, and any half-written file that a killed attempt left."""
        folder = self.latest.parent
        for path in (self.latest, *folder.glob(".*.checkpoint.pt"), *folder.glob(".*.best.pt")):
            path.unlink(missing_ok=True)

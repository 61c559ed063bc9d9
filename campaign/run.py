"""What a task function is given. Standard library only, since it loads inside the user's container."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, SupportsFloat

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
# What a shared file system answers for a while, as during a failover.
PASSING = (*DISK_FULL, errno.ESTALE, errno.EIO, errno.ETIMEDOUT, errno.ESHUTDOWN)


class Diverged(Exception):
    """Raise this when training has become non-finite. It is a result, so the run is not retried."""


class NodeFault(Exception):
    """Raise this when the node or its card does not work. The run moves to another node, at no cost."""


class Lines:
    """A file of JSON lines that has one writer. It stays open, which spares a file server requests."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file: int | None = None

    def add(self, record: Mapping[str, object], sync: bool = False, patient: bool = True) -> bool:
        """If `patient`, retry every second while the disk is full or its server is away, and say if so."""
        # The leading newline ends whatever a torn write left.
        line, waited = ("\n" + json.dumps(record) + "\n").encode(), False
        while True:
            try:
                if self._file is None:
                    self._file = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
                if os.write(self._file, line) < len(line):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self.path))
                if sync:
                    os.fsync(self._file)
                os.close(os.dup(self._file))  # NFS sends what was written when a descriptor is closed
                return waited
            except OSError as error:
                self.close()
                if error.errno not in PASSING or not patient:
                    raise
                waited = True
                time.sleep(1)

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with contextlib.suppress(OSError):  # `add` has met that error already
                os.close(file)


def append(path: Path, record: Mapping[str, object], sync: bool = False, patient: bool = True) -> None:
    with contextlib.closing(Lines(path)) as lines:
        lines.add(record, sync, patient)


def flat(values: object, prefix: str = "") -> dict[str, Any]:
    """A result with its nested names joined by dots."""
    if not isinstance(values, Mapping):
        raise TypeError(f"a result is a dict of numbers, not {values!r:.60}")
    found = {}
    for name, value in values.items():
        found.update(
            flat(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {f"{prefix}{name}": value}
        )
    return found


def numbers(values: object) -> dict[str, float]:
    """The numbers in a result. Text and lists are left out."""
    found = {}
    for name, value in flat(values).items():
        try:
            found[name] = float("nan" if value is None else value)
        except (TypeError, ValueError, RuntimeError, OverflowError):
            continue
    return found


def texts(values: object) -> dict[str, str]:
    """The words and paths in a result, each cut to 1,000 characters."""
    known = numbers(values)
    words = {name: value for name, value in flat(values).items() if isinstance(value, (str, os.PathLike))}
    return {name: str(value)[:1000] for name, value in words.items() if name not in known}


class Run:
    """One run of a task. Make one yourself to call a task in a test or a debugger."""

    def __init__(
        self,
        params: Mapping[str, Any],
        seed: int,
        dir: Path | str,
        *,
        cache: Path | str | None = None,
        record: Path | None = None,
        should_stop: Callable[[], bool] = lambda: False,
        gpus: int = 0,
        way: Mapping[str, Any] | None = None,
        needs: Mapping[str, Any] | None = None,
    ) -> None:
        self.params = dict(params)
        self.seed = seed
        self.dir = Path(dir)  # kept across attempts
        self.cache = Path(cache) if cache else self.dir / ".cache"  # shared by all runs and campaigns
        self.gpus = gpus  # the cards that were asked for and given
        self.way = way  # what the task's trial returned on this card
        # By group, the folder of the run that this one needs; a list if it needs several.
        self.needs = dict(needs or {})
        self.flags: dict[str, str] = {}
        self.stopped = False  # whether the task has seen `stopping`
        self._record = record
        self._should_stop = should_stop
        self.dir.mkdir(parents=True, exist_ok=True)

    @property
    def stopping(self) -> bool:
        """Whether to save a checkpoint and return now.

        Once a task has seen True, what it returns is not a result: it is called again with the same `dir`.
        """
        self.stopped = self.stopped or self._should_stop()
        return self.stopped

    def log(self, values: Mapping[str, SupportsFloat] | None = None, /, **named: SupportsFloat) -> None:
        """Report progress, as in `run.log(epoch=3, val_loss=0.41)`, for `status` and the learning curves."""
        if self._record:
            append(self._record, {"progress": numbers({**(values or {}), **named})})

    def flag(self, name: str, detail: str = "") -> None:
        """Mark this attempt's result as suspect. It stays in every statistic, and the report names it."""
        self.flags[str(name)] = str(detail)


class Trial(Run):
    """What a task's trial is given: a run of the cell with a scratch folder, and what is to be decided."""

    function = ""  # the task's, as "module:function"
    fingerprint = ""  # changes with the card's model, the code and the data
    most_seeds = 1  # that could share a process
    forced = False  # whether the manifest has fixed that number

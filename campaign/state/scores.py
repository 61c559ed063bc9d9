"""Reading the numbers that a run has left: through `run.log`, in its own files, or in what it printed.

Each source is a series of rows. The last value of a name is the result, and the earlier ones are its curve.
"""

from __future__ import annotations

import csv
import fnmatch
import itertools
import json
import math
import os
import re
import struct
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from campaign import files
from campaign.run import PASSING, flat, numbers
from campaign.state.folder import PLACED, Folder
from campaign.state.records import Attempt, Metrics

Row = dict[str, Any]
TENSORBOARD = "tensorboard"
MOST_JSON_BYTES = 50 << 20
CLOCKS = ("epoch", "step")
MOST_ROWS = 2_000  # of each kind, in a history


def written(folder: Folder, run: str) -> Iterator[Path]:
    """The files that a run has made, in its folder and in its working folder."""
    copies: set[str] = set()
    since = 0
    for listing in folder.work(run).glob(f"{PLACED}.*"):  # it is running, among copies of the project's files
        for line in files.read_lines(listing)[:1]:
            root = listing.parent / line["place"]
            copies = {os.path.normpath(root / name) for name in line["files"]}
            since = listing.stat().st_mtime_ns
    for path in files.under(folder.run_dir(run), folder.work(run)):
        if not path.is_symlink() and (str(path) not in copies or path.stat().st_mtime_ns > since):
            yield path


def matches(path: Path, pattern: str) -> bool:
    """Whether a path ends as the pattern says. `*` stays within one name, and `**` stands for any folders."""

    def fits(parts: tuple[str, ...], wanted: tuple[str, ...]) -> bool:
        if not wanted:
            return True
        if wanted[-1] == "**":
            return any(fits(parts[:end], wanted[:-1]) for end in range(len(parts) + 1))
        return bool(parts) and fnmatch.fnmatchcase(parts[-1], wanted[-1]) and fits(parts[:-1], wanted[:-1])

    return fits(path.parts, Path(pattern).parts)


def source_files(folder: Folder, run: str, source: Metrics) -> list[Path]:
    """The files that hold a run's scores, oldest first."""
    if not isinstance(source, str):
        return []
    pattern = "*tfevents*" if source == TENSORBOARD else source.removeprefix("{run_dir}/")
    found = [path for path in written(folder, run) if matches(path, pattern)]
    return sorted(found, key=lambda path: (path.stat().st_mtime_ns, path))


def parts(folder: Folder, attempts: list[Attempt], source: Metrics) -> Iterator[Iterator[Row]]:
    """The rows of each attempt, or of each file. Raises ValueError where a file cannot be read."""
    if isinstance(source, str):
        for path in source_files(folder, attempts[0].run, source) if attempts else []:
            yield _events(path) if source == TENSORBOARD else _file(path)
        return
    for attempt in attempts:
        if source:
            yield _printed(folder.log(attempt.run, attempt.number), source["pattern"])
        else:
            yield _logged(folder.record(attempt.run, attempt.number))


def last(all_parts: Iterable[Iterable[Row]]) -> Row:
    return {name: value for part in all_parts for row in part for name, value in row.items()}


def steps(folder: Folder, attempts: list[Attempt], source: Metrics) -> Iterator[dict[str, float]]:
    """Every row of a run's curves. Where a later attempt went over an epoch again, its values win."""
    # From the last part backwards: each counts only up to where those after it begin.
    ends: dict[str, float] = {}
    counted = []
    for part in reversed(list(parts(folder, attempts, source))):
        rows = filter(None, map(numbers, part))
        if first := next(rows, None):
            counted.append((itertools.chain([first], rows), dict(ends)))
            if not (clock := next((name for name in CLOCKS if name in first), None)):
                break
            ends[clock] = min(first[clock], ends.get(clock, math.inf))
    for each, until in reversed(counted):
        for row in each:
            if not until or all(row.get(clock, math.inf) < end for clock, end in until.items()):
                yield row


def history(folder: Folder, attempts: list[Attempt], source: Metrics) -> list[dict[str, float]]:
    """A run's curves, thinned evenly to at most 2,000 rows of each set of names, with the first and last."""
    kept: dict[tuple[str, ...], list[tuple[int, dict[str, float]]]] = defaultdict(list)
    counts, strides = Counter[tuple[str, ...]](), defaultdict[tuple[str, ...], int](lambda: 1)
    newest = {}
    for place, row in enumerate(steps(folder, attempts, source)):
        kind = tuple(row)
        newest[kind] = place, row
        if counts[kind] % strides[kind] == 0:
            kept[kind].append((place, row))
            if len(kept[kind]) == MOST_ROWS:
                kept[kind], strides[kind] = kept[kind][::2], 2 * strides[kind]
        counts[kind] += 1
    rows = dict(itertools.chain(newest.values(), *kept.values()))
    return [rows[place] for place in sorted(rows)]


def latest(folder: Folder, attempt: Attempt, source: Metrics) -> dict[str, float]:
    """The newest values of a running attempt. Of a log, only the end is read."""
    if isinstance(source, str):
        return numbers(last(list(parts(folder, [attempt], source))[-1:]))
    if source:
        lines = files.tail(folder.log(attempt.run, attempt.number), 1 << 16).splitlines()
        return numbers(last([_matching(lines, source["pattern"])]))
    path = folder.record(attempt.run, attempt.number)
    records = files.read_lines(path, max(0, path.stat().st_size - 8192))
    return next((line["progress"] for line in reversed(records) if "progress" in line), {})


def _logged(path: Path) -> Iterator[Row]:
    return (line["progress"] for line in map(files.parse, files.lines(path)) if "progress" in line)


def _matching(lines: Iterable[str], pattern: str) -> Iterator[Row]:
    search = re.compile(pattern).finditer
    for line in lines:
        for match in search(re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", line)):  # without colours
            # `\S+` also takes the comma or bracket after a number.
            yield {name: text.rstrip(",;)]}") for name, text in match.groupdict().items() if text is not None}


def _printed(path: Path, pattern: str) -> Iterator[Row]:
    if path.exists():
        with path.open(encoding="utf-8", errors="replace") as log:
            yield from _matching(log, pattern)


def _file(path: Path) -> Iterator[Row]:
    try:
        if path.suffix in (".csv", ".tsv"):
            yield from _table(path)
        elif path.suffix in (".jsonl", ".ndjson"):
            with path.open("rb") as lines:
                yield from (flat(json.loads(line)) for line in lines if line.strip())
        else:
            yield from _document(json.loads(files.read(path, MOST_JSON_BYTES)))
    except (OSError, ValueError, TypeError, RecursionError, csv.Error) as error:
        if getattr(error, "errno", None) in PASSING:
            raise
        raise ValueError(f"{path.name} cannot be read: {error}") from None


def _table(path: Path) -> Iterator[Row]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.DictReader(file, delimiter="\t" if path.suffix == ".tsv" else ",", skipinitialspace=True)
        for row in rows:  # Lightning leaves a cell empty where a step logged other names
            yield {name.strip(): text for name, text in row.items() if name and text}


def _document(value: object) -> Iterator[Row]:
    """A mapping, or a list of them. A mapping's lists are its history: rows, or a series for each name."""
    if isinstance(value, list):
        yield from map(flat, value)
        return
    values = flat(value)
    series = {name: items for name, items in values.items() if isinstance(items, list)}
    for items in series.values():
        yield from (flat(item) for item in items if isinstance(item, dict))
    for step in range(max(map(len, series.values()), default=0)):
        row = {name: items[step] for name, items in series.items() if step < len(items)}
        yield {name: item for name, item in row.items() if isinstance(item, int | float)}
    yield {name: item for name, item in values.items() if name not in series}


def _events(path: Path) -> Iterator[Row]:
    """The scalars in a TensorBoard file, a row for each step."""
    row: Row = {}
    most = path.stat().st_size
    with path.open("rb") as file:
        # Each record is its length in 8 bytes, a checksum of 4, the event, and another checksum.
        while len(head := file.read(12)) == 12:
            size = struct.unpack("<Q", head[:8])[0]
            if size > most or len(data := file.read(size + 4)) < size + 4:
                break  # it is still being written
            try:
                scalars = list(_scalars(data[:size]))
            except (ValueError, TypeError, struct.error) as error:
                raise ValueError(f"{path.name} cannot be read: {error}") from None
            for step, tag, number in scalars:
                if row and (row["step"] != step or tag in row):
                    yield row
                    row = {}
                row |= {"step": step, tag: number}
    if row:
        yield row


def _fields(message: bytes) -> list[tuple[int, Any]]:
    """A protobuf message's fields by number. TensorBoard's own classes are not used, because installing
    them makes Lightning log to TensorBoard, where the user's script wrote a CSV before."""
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.message import DecodeError
    from google.protobuf.unknown_fields import UnknownFieldSet

    try:
        return [(each.field_number, each.data) for each in UnknownFieldSet(Empty.FromString(message))]
    except DecodeError as error:
        raise ValueError(error) from None


def _scalars(message: bytes) -> Iterator[tuple[int, str, float]]:
    """The step, tag and value of each scalar in an event. The numbers are those of TensorBoard's schema."""
    event = dict(_fields(message))
    step, summary = event.get(2, 0), event.get(5, b"")
    for _, each in _fields(summary):
        value = dict(_fields(each))
        tag, simple, tensor = value.get(1, b"").decode(), value.get(2), dict(_fields(value.get(8, b"")))
        if simple is not None:
            yield step, tag, struct.unpack("<f", struct.pack("<I", simple))[0]
        elif (form := {1: "<f", 2: "<d"}.get(tensor.get(1, 0))) and not tensor.get(2):
            # TensorFlow 2 writes a float or double tensor with no shape, in one of three fields.
            yield step, tag, struct.unpack(form, tensor.get(4) or tensor.get(5) or tensor.get(6) or b"")[0]

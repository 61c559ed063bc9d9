"""The files in folders and archives, one at a time, without unpacking anything to disk."""

from __future__ import annotations

import contextlib
import gzip
import io
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from campaign import InputError

MOST_IN_MEMORY = 1 << 30  # workbooks, Parquet files and inner archives are read whole
MOST_NESTING = 4
_DAMAGE = (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, NotImplementedError)


@dataclass(frozen=True)
class Source:
    """A file on disk or in an archive, which can be opened any number of times."""

    name: str  # for messages, as in "2020.zip/A701.CSV"
    opener: Callable[[], Any]

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with self.opener() as stream:
                yield stream
        except _DAMAGE as error:
            raise InputError(
                f"{self.name} cannot be unpacked ({error}). Download or pack it again."
            ) from None

    def start(self, size: int = 8) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    def whole(self) -> bytes:
        if len(content := self.start(MOST_IN_MEMORY + 1)) > MOST_IN_MEMORY:
            raise InputError(f"{self.name} is over the limit of 1 GB for its kind. Split it, or use CSV.")
        return content

    @property
    def path(self) -> PurePosixPath:
        return PurePosixPath(self.name.removesuffix(".gz"))


def _hidden(name: str) -> bool:
    """What operating systems and office programs leave beside a user's files."""
    return name.startswith((".", "~$")) or name.lower() in ("__macosx", "thumbs.db", "desktop.ini")


def sources(path: Path, exclude: Path | None = None) -> Iterator[Source]:
    """Every file at or under `path`, but not in the folder `exclude`. Read each before taking the next."""
    if not path.is_dir():
        yield from _unpacked(Source(str(path), partial(path.open, "rb")), 0)
        return

    def fail(error: OSError) -> None:
        raise error

    seen = {path.resolve(), exclude and exclude.resolve()}  # links can form a loop
    for folder, folders, names in os.walk(path, onerror=fail, followlinks=True):
        folders[:] = sorted(f for f in folders if not _hidden(f) and Path(folder, f).resolve() not in seen)
        seen.update(Path(folder, name).resolve() for name in folders)
        for name in sorted(names):
            if not _hidden(name):
                yield from sources(Path(folder, name))


def _unpacked(source: Source, depth: int) -> Iterator[Source]:
    if depth > MOST_NESTING:
        raise InputError(f"{source.name} lies over {MOST_NESTING} archives deep. Unpack it.")
    start = source.start()
    if start.startswith(b"\x1f\x8b"):
        yield from _unpacked(Source(source.name, partial(_gunzipped, source)), depth + 1)
    elif start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        with (
            source.open() as stream,
            zipfile.ZipFile(io.BytesIO(source.whole()) if depth else stream) as zipped,
        ):
            if {"[Content_Types].xml", "mimetype"} & set(zipped.namelist()):  # an office document
                yield source
                return
            for member in sorted(zipped.infolist(), key=lambda member: member.filename):
                parts = PurePosixPath(member.filename).parts
                if member.is_dir() or any(part != ".." and _hidden(part) for part in parts):
                    continue
                if member.flag_bits & 1:
                    raise InputError(f"{source.name} needs a password. Unpack it first.")
                inner = Source(f"{source.name}/{member.filename}", partial(zipped.open, member))
                yield from _unpacked(inner, depth + 1)
    else:
        yield source


@contextlib.contextmanager
def _gunzipped(source: Source) -> Iterator[gzip.GzipFile]:
    with source.open() as packed, gzip.GzipFile(fileobj=packed) as stream:
        yield stream

"""File operations that stay safe on a shared file system with no locks. Standard library only."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from campaign.errors import InputError

BLOCK = 1 << 16
SAMPLED_BLOCKS = 8
WHOLE_BYTES = 128 << 20
OPENED_FILES = 1_000
MOST_FILES = 200_000


def _beside(path: Path) -> Path:
    return path.with_name(f".{os.urandom(6).hex()}.{path.name}")


def _sync(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary file name, and move that file to `path` if the block succeeds.

    Readers see the old content or the new, never a part. The temporary name keeps the suffix.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = _beside(path)
    try:
        yield temporary
        _sync(temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def create(path: Path, text: str, executable: bool = False) -> bool:
    """Create `path` with all of its content, unless it exists. Of many callers, one gets True."""
    # A link is atomic on NFS too, and unlike O_EXCL it cannot leave an empty file behind.
    temporary = _beside(path)
    try:
        temporary.write_text(text, encoding="utf-8")
        if executable:
            temporary.chmod(0o755)
        _sync(temporary)
        with contextlib.suppress(FileExistsError):
            os.link(temporary, path)
            return True
        return temporary.stat().st_nlink == 2  # NFS can report a repeated request as a clash
    finally:
        temporary.unlink(missing_ok=True)


def read_lines(path: Path, offset: int = 0, about: int = -1) -> tuple[list[dict[str, Any]], int]:
    """The JSON lines after `offset`, or `about` that many bytes of them, and the offset to go on from.

    An unfinished last line is left for the next call. A line torn by a full disk is skipped: its writer
    repeats it.
    """
    try:
        with path.open("rb") as file:
            file.seek(offset)
            data = file.read(about) + file.readline()
    except FileNotFoundError:
        return [], offset
    whole = data[: data.rfind(b"\n") + 1]
    records = []
    for line in whole.split(b"\n"):
        if line.startswith(b"{"):
            with contextlib.suppress(ValueError):
                records.append(json.loads(line))
    return records, offset + len(whole)


def tail(path: Path, size: int = 8192) -> str:
    """The end of a text file, or nothing if it is missing."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - size))
            return file.read().decode(errors="replace")
    except FileNotFoundError:
        return ""


def digest(value: object, length: int = 12) -> str:
    """A short, stable hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def _encloses(folder: Path, root: Path) -> bool:
    if not folder.is_symlink():
        return False
    above = [parent.resolve() for parent in folder.parents if parent.is_relative_to(root)]
    return any(each.is_relative_to(folder.resolve()) for each in above)


def _listing(path: Path, ignore: Callable[[str], bool]) -> list[tuple[str, Path, int]]:
    if not path.is_dir():
        return [("", path, path.stat().st_size)]
    found = []
    for folder, folders, names in os.walk(path, followlinks=True):
        # Linked folders count, except those that lead back to where we are.
        folders[:] = [
            name for name in folders if not name.startswith(".") and not _encloses(Path(folder, name), path)
        ]
        for file in (Path(folder, name) for name in names if not name.startswith(".") and not ignore(name)):
            if file.is_file():
                found.append((file.relative_to(path).as_posix(), file, file.stat().st_size))
        if len(found) > MOST_FILES:
            raise InputError(f"{path} holds over {MOST_FILES:,} files. Declare an index file as the data.")
    return sorted(found)


def fingerprint(path: Path, ignore: Callable[[str], bool] = lambda name: False) -> str:
    """A cheap hash of a file's or folder's content, the same wherever it is copied.

    Every name and size counts. Files are read whole, smallest first, up to 128 MB in all; of the rest, eight
    blocks each. At most 1,000 files are opened. Hidden files do not count.
    """
    files = _listing(path, ignore)
    total = hashlib.sha256(json.dumps([(name, size) for name, _, size in files]).encode())
    budget = WHOLE_BYTES
    for _, file, size in sorted(files[:: len(files) // OPENED_FILES + 1], key=lambda entry: entry[2]):
        budget -= size
        with file.open("rb") as stream:
            if budget >= 0 or size <= BLOCK * SAMPLED_BLOCKS:
                while block := stream.read(16 * BLOCK):
                    total.update(block)
            else:
                for number in range(SAMPLED_BLOCKS):
                    stream.seek((size - BLOCK) * number // (SAMPLED_BLOCKS - 1))
                    total.update(stream.read(BLOCK))
    return total.hexdigest()[:16]

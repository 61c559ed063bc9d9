"""File operations that stay safe on a shared file system with no locks. Standard library only.

A host may remember for a minute that a file was missing, or how large it was. Listing a folder, opening a
file and creating one exclusively go to the server.
"""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import json
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from stat import S_ISDIR
from typing import Any, TypeVar

from campaign.errors import InputError
from campaign.run import DISK_FULL, PASSING

T = TypeVar("T")
BLOCK = 1 << 16
RENEWED_NAMES = 300
SAMPLED_BLOCKS = 8
WHOLE_BYTES = 128 << 20
OPENED_FILES = 1_000
MOST_FILES = 200_000
NOTHING = hashlib.sha256(b"[]").hexdigest()[:16]  # the fingerprint of an empty folder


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


def _look_up(path: Path) -> None:
    # A folder cannot be linked, so this changes nothing. The kernel first asks whether the name is free.
    with contextlib.suppress(OSError):
        os.link(path.parent, path)


def renew(path: Path) -> None:
    """Have this host forget what it knows of a name, which another host may have made or replaced."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        os.scandir(path.parent).close()  # NFS then notices that the folder has changed
        _look_up(path)


def exists(path: Path) -> bool:
    """Whether a file exists now, whatever this host remembers."""
    renew(path)
    return path.exists()


def renew_folder(top: Path) -> None:
    """The same for a folder and the first 300 names under it, nearest first."""
    renew(top)
    folders, left = [top], RENEWED_NAMES
    for folder in folders:
        with contextlib.suppress(FileNotFoundError, PermissionError), os.scandir(folder) as entries:
            for entry in itertools.islice(entries, left):
                left -= 1
                _look_up(Path(entry))
                if entry.is_dir(follow_symlinks=False):
                    folders.append(Path(entry))
        if not left:
            return


def patiently(action: Callable[[], T]) -> T:
    """Repeat an action every second while the disk is full or the file server is away."""
    while True:
        try:
            return action()
        except OSError as error:
            if error.errno not in PASSING:
                raise
            time.sleep(1)


def is_full(folder: Path) -> bool:
    """Whether a small file would not fit. Only a try can tell: free space says nothing of a quota."""
    probe = _beside(folder / "probe")
    try:
        probe.write_bytes(os.urandom(BLOCK))
    except OSError as error:
        return error.errno in DISK_FULL
    finally:
        with contextlib.suppress(OSError):
            probe.unlink()
    return False


def _blocks(path: Path, offset: int = 0) -> Iterator[bytes]:
    """A file in pieces, in fewer requests than `open` makes."""
    file = os.open(path, os.O_RDONLY)
    try:
        while len(block := os.pread(file, BLOCK, offset)) == BLOCK:
            offset += BLOCK
            yield block
        yield block
    finally:
        os.close(file)


def read(path: Path, most: int = 1 << 40) -> bytes:
    """A file's content. Raises ValueError if there are more than `most` bytes."""
    content = b"".join(itertools.islice(_blocks(path), most // BLOCK + 1))
    if len(content) > most:
        raise ValueError(f"it is over {most >> 20} MB")
    return content


def lines(path: Path, offset: int = 0) -> Iterator[bytes]:
    """The lines after `offset`, without their ends. An unfinished last line is left out."""
    rest = b""
    with contextlib.suppress(FileNotFoundError):
        for block in _blocks(path, offset):
            *whole, rest = (rest + block).split(b"\n")
            yield from whole


def parse(line: bytes) -> dict[str, Any]:
    """A JSON line. One that a full disk has torn is empty: its writer repeats it."""
    with contextlib.suppress(ValueError):
        return dict(json.loads(line)) if line.startswith(b"{") else {}
    return {}


def read_lines(path: Path, offset: int = 0) -> list[dict[str, Any]]:
    """The JSON lines of a small file."""
    return [record for line in lines(path, offset) if (record := parse(line))]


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


def under(*tops: Path) -> Iterator[Path]:
    """The files in some folders, at any depth. Linked folders, such as a user's data, are left out."""
    for top in tops:
        yield from (Path(each, name) for each, _, names in os.walk(top) for name in names)


def _encloses(folder: Path, root: Path) -> bool:
    if not folder.is_symlink():
        return False
    above = [parent.resolve() for parent in folder.parents if parent.is_relative_to(root)]
    return any(each.is_relative_to(folder.resolve()) for each in above)


def listing(path: Path, ignore: Callable[[str], bool] = lambda name: False) -> dict[str, os.stat_result]:
    """The files and folders that make up some data, by their names within it."""
    found = {"": path.stat()}
    for folder, folders, names in os.walk(path, followlinks=True):
        # Linked folders count, except those that lead back to where we are.
        folders[:] = [
            name for name in folders if not name.startswith(".") and not _encloses(Path(folder, name), path)
        ]
        for name in (*folders, *(name for name in names if not name.startswith(".") and not ignore(name))):
            if (each := Path(folder, name)).is_file() or each.is_dir():
                found[each.relative_to(path).as_posix()] = each.stat()
        if len(found) > MOST_FILES:
            raise InputError(f"{path} holds over {MOST_FILES:,} files. Declare an index file as the data.")
    return found


def fingerprint(path: Path, ignore: Callable[[str], bool] = lambda name: False) -> str:
    """A cheap hash of a file's or folder's content, the same wherever it is copied.

    Every name and size counts. Files are read whole, smallest first, up to 128 MB in all; of the rest, eight
    blocks each. At most 1,000 files are opened. Hidden files do not count.
    """
    return fingerprint_of(path, listing(path, ignore))


def fingerprint_of(path: Path, listed: dict[str, os.stat_result]) -> str:
    files = [
        (name, path / name, each.st_size)
        for name, each in sorted(listed.items())
        if not S_ISDIR(each.st_mode)
    ]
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

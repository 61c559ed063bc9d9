"""A short lease on changing the queue, made of numbered files, since shared storage may have no locks."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Iterator

from campaign import files
from campaign.state.folder import Folder

LEASE_SECONDS = 30


@contextlib.contextmanager
def lease(folder: Folder) -> Iterator[None]:
    """Wait for others to finish changing the queue, but not for long.

    This only keeps two processes from both sending the same workers. Claims keep runs safe without it.
    """
    since, waited_for, pause = time.monotonic(), -1, 0.02
    while True:
        names = set(os.listdir(folder.leases))
        last = max((int(name) for name in names if name.isdigit()), default=0)
        if last != waited_for:
            since, waited_for = time.monotonic(), last
        free = (
            not last
            or f"{last}.done" in names
            or time.monotonic() - since > LEASE_SECONDS
            or _abandoned(folder, last)
        )
        if free and files.create(
            folder.leases / str(last + 1), json.dumps([os.uname().nodename, os.getpid()])
        ):
            break
        time.sleep(pause := min(0.5, 2 * pause))
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            (folder.leases / f"{last + 1}.done").write_bytes(b"")
            for name in names:  # older leases; the numbers only rise, so none is taken twice
                if name.partition(".")[0].isdigit() and int(name.partition(".")[0]) < last - 10:
                    (folder.leases / name).unlink(missing_ok=True)


def _abandoned(folder: Folder, number: int) -> bool:
    path = folder.leases / str(number)
    try:
        host, pid = json.loads(path.read_bytes())
        if host == os.uname().nodename:
            os.kill(pid, 0)
        return time.time() - path.stat().st_mtime > 10 * LEASE_SECONDS
    except (OSError, ValueError):
        return True

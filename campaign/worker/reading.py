"""Noticing which files a run reads, through Linux's inotify.

That tells which edits bear on its result, and whether it ever loads the checkpoints that it saves. Where
nothing can be watched, both stay unknown.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterable

if sys.platform == "linux":
    from inotify_simple import INotify, flags

_spare: list[INotify] = []  # closing one takes the kernel as long as a short run, so they are used again


class Watcher:
    """Is made by a worker, used by the supervisor that it forks, and then released by the worker."""

    def __init__(self) -> None:
        self.read: set[str] = set()  # paths that were read before anything replaced them
        self._written: set[str] = set()
        self._folders: dict[int, str] = {}
        self._inotify: INotify | None = None
        if sys.platform == "linux":
            with contextlib.suppress(OSError):  # the user has too many
                self._inotify = _spare.pop() if _spare else INotify()
        self.complete = self._inotify is not None  # whether no read can have been missed

    @property
    def descriptor(self) -> int:
        return self._inotify.fileno() if self._inotify else -1

    def watch(self, folders: Iterable[str], closely: bool) -> None:
        """`closely` also sees reads of a file that is open for writing too, through many more events."""
        if not self._inotify:
            return
        self._inotify.read(timeout=0)  # what its last user left
        mask = flags.CLOSE_NOWRITE | flags.CLOSE_WRITE | flags.MOVED_TO | (flags.ACCESS if closely else 0)
        try:
            for folder in folders:
                self._folders[self._inotify.add_watch(folder, mask)] = folder
        except OSError:
            self.complete = False

    def drain(self) -> bool:
        """Take in the events so far. Returns whether another file has been read."""
        before = len(self.read)
        for event in self._inotify.read(timeout=0) if self._inotify else []:
            path = os.path.join(self._folders.get(event.wd, ""), event.name)
            if event.mask & flags.Q_OVERFLOW:
                self.complete = False
            elif event.mask & (flags.CLOSE_WRITE | flags.MOVED_TO):
                self._written.add(path)
            elif event.name and not event.mask & flags.ISDIR and path not in self._written:
                self.read.add(path)
        return len(self.read) > before

    def stop(self) -> None:
        self.drain()
        for number in self._folders if self._inotify else []:
            with contextlib.suppress(OSError):  # the folder is gone
                assert self._inotify
                self._inotify.rm_watch(number)

    def release(self) -> None:
        if self._inotify:
            _spare.append(self._inotify)
            self._inotify = None

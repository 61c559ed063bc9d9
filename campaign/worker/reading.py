"""Noticing which files a run reads, through Linux's inotify.

That tells which edits bear on its result, and whether it ever loads the checkpoints that it saves. Where
nothing can be watched, both stay unknown.

It also tells whether a run has left its copy of the project as it was.
"""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Iterable

if sys.platform == "linux":
    from inotify_simple import INotify, flags

COMPILED = re.compile(r"/__pycache__/([^/]+?)\.[^./]+(\.opt-.)?\.pyc$")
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
        self.unchanged = False  # whether the guarded folders are known to be as they were
        self._guarded: set[int] = set()
        self._mask = 0

    @property
    def descriptor(self) -> int:
        return self._inotify.fileno() if self._inotify else -1

    def watch(self, folders: Iterable[str], closely: bool) -> None:
        """`closely` also sees reads of a file that is open for writing too, through many more events."""
        if not self._inotify:
            return
        self._inotify.read(timeout=0)  # what its last user left
        self._mask = (
            flags.CLOSE_NOWRITE | flags.CLOSE_WRITE | flags.MOVED_TO | (flags.ACCESS if closely else 0)
        )
        try:
            for folder in folders:
                self._folders[self._inotify.add_watch(folder, self._mask)] = folder
        except OSError:
            self.complete = False

    def guard(self, folders: Iterable[str]) -> None:
        """Notice the first change in some folders, but for Python's compiled copies."""
        if not self._inotify or not self.complete:
            return
        changes = flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MODIFY | flags.ATTRIB
        with contextlib.suppress(OSError):
            for folder in folders:
                self._guarded.add(number := self._inotify.add_watch(folder, self._mask | changes))
                self._folders[number] = folder
            self.unchanged = True

    def drain(self) -> bool:
        """Take in the events so far. Returns whether another file has been read."""
        before = len(self.read)
        for event in self._inotify.read(timeout=0) if self._inotify else []:
            path = os.path.join(self._folders.get(event.wd, ""), event.name)
            reading = event.mask & (flags.CLOSE_NOWRITE | flags.ACCESS)
            if event.mask & flags.Q_OVERFLOW:
                self.complete = self.unchanged = False
            elif event.mask & (flags.CLOSE_WRITE | flags.MOVED_TO):
                self._written.add(path)
            elif reading and event.name and not event.mask & flags.ISDIR and path not in self._written:
                self.read.add(COMPILED.sub(r"/\1.py", path))
            if event.wd in self._guarded and not reading and event.name != "__pycache__":
                self.unchanged = False
        while self._inotify and self._guarded and not self.unchanged:  # or each write would be an event
            with contextlib.suppress(OSError):
                self._inotify.add_watch(self._folders[self._guarded.pop()], self._mask)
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

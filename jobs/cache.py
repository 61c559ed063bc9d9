"""Build a folder of prepared data once, for all the runs and campaigns that share `run.cache`.

A folder's name is a hash of its inputs and of the code that builds it, so an edit to either builds anew.
It appears by one rename and is never rewritten, since on NFS that would kill the runs that have mapped it.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import hashlib
import importlib
import json
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from campaign import renew

T = TypeVar("T")

PACKAGES = ("campaign_jobs", "campaign_models")  # whose source counts as the builder's code
HEARTBEAT = 1.0  # seconds between a builder's signs of life
SILENCE = 30.0  # seconds without one, after which the builder counts as dead
UNREADABLE = (FileNotFoundError, ValueError, EOFError)  # scratch space is purged file by file


def _source(module: str) -> Path | None:
    package, *rest = module.split(".")
    if package not in PACKAGES:
        return None
    stem = Path(importlib.import_module(package).__path__[0], *rest)
    return next((path for path in (stem / "__init__.py", stem.with_suffix(".py")) if path.is_file()), None)


@functools.cache
def code_hash(module: str) -> str:
    """A hash of a module's source, and of each module in PACKAGES that it imports, directly or not."""
    sources: dict[str, str] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if name in sources or not (path := _source(name)):
            continue
        sources[name] = path.read_text(encoding="utf-8")
        for node in ast.walk(ast.parse(sources[name])):
            if isinstance(node, ast.Import):
                waiting += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                waiting += [f"{node.module}", *(f"{node.module}.{alias.name}" for alias in node.names)]
    if not sources:
        raise ValueError(f"{module} is not a module of {' or '.join(PACKAGES)}")
    return hashlib.sha256(json.dumps(sources, sort_keys=True).encode()).hexdigest()


def _wait_for(marker: Path, check: Callable[[], None]) -> None:
    """Create `marker` as soon as no living builder holds it."""
    beats, since = None, time.monotonic()
    while True:
        with contextlib.suppress(FileExistsError), marker.open("xb"):
            return
        with contextlib.suppress(FileNotFoundError):
            if (now := len(marker.read_bytes())) != beats:
                beats, since = now, time.monotonic()
            elif time.monotonic() - since > SILENCE:
                marker.unlink()
                beats = None
        check()
        time.sleep(0.1)


@contextlib.contextmanager
def _only_builder(marker: Path, check: Callable[[], None]) -> Iterator[None]:
    """Keep other runs waiting. This only saves work: two builders at once write the same files."""
    _wait_for(marker, check)
    done = threading.Event()

    def beat() -> None:
        while not done.wait(HEARTBEAT):
            # A byte, not a timestamp: some clusters forbid refreshing those.
            with contextlib.suppress(OSError), marker.open("ab") as file:
                file.write(b".")

    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield
    finally:
        done.set()
        heart.join()
        marker.unlink(missing_ok=True)


def cached(
    root: Path,
    name: str,
    *,
    inputs: object,
    code: str,
    build: Callable[[Path], object],
    load: Callable[[Path], T],
    check: Callable[[], None] = lambda: None,
) -> T:
    """`load(folder)` for the folder `root/NAME-HASH`, which `build` fills if it is missing or damaged.

    `inputs` is all that the content depends on, in a form that JSON can hold. `code` names the module that
    builds it, usually `__name__`. `build` writes each file through `campaign.replacing`, and may keep those
    that an interrupted build left. `load` opens every file, so that it meets any damage. `check` is called
    while another run builds, and may raise to end the wait.
    """
    key = hashlib.sha256(json.dumps([inputs, code_hash(code)], sort_keys=True).encode()).hexdigest()
    folder = root / f"{name}-{key[:16]}"
    with contextlib.suppress(*UNREADABLE):
        return load(folder)
    root.mkdir(parents=True, exist_ok=True)
    with _only_builder(root / f"{folder.name}.building", check):
        renew(folder)  # another node may have built it, while this one remembers that it was missing
        with contextlib.suppress(*UNREADABLE):
            return load(folder)
        shutil.rmtree(folder, ignore_errors=True)
        draft = root / f"{folder.name}.draft"
        draft.mkdir(exist_ok=True)
        try:
            build(draft)
            draft.rename(folder)
        except OSError:
            if not folder.exists():
                raise
            shutil.rmtree(draft, ignore_errors=True)  # a builder that was taken for dead finished first
        finally:
            with contextlib.suppress(OSError):
                draft.rmdir()  # if it is empty, as after bad input
    return load(folder)

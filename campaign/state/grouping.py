"""Sorting runs, and anything else, into lists of their kind."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar

from campaign.state.records import RunRecord

Item = TypeVar("Item")
Key = TypeVar("Key")


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """The items with each key, in their order. Looking up another key adds an empty list."""
    found = defaultdict(list)
    for item in items:
        found[key(item)].append(item)
    return found


def by_group(runs: Iterable[RunRecord]) -> dict[str, list[RunRecord]]:
    return grouped(runs, lambda run: run.group)


def place(run: RunRecord, axes: Iterable[str]) -> str:
    """A run's values on some axes, as a key. It is text, since lists cannot be keys and 1 equals True."""
    return repr([*map(run.params.get, axes)])

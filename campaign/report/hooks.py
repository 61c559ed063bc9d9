"""Finding the sections that installed packages add to a report."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from importlib.metadata import EntryPoint, entry_points

from campaign.report.document import Section
from campaign.report.study import Study
from campaign.state.results import Results

Hook = Callable[[Results], Iterable[Section | Study] | None]


def _lazy(entry: EntryPoint) -> Hook:
    return lambda results: entry.load()(results)


def installed(results: Results) -> dict[str, Hook]:
    """The hooks that may have something to say. None is imported until it is called.

    A hook named `x` is skipped if there are registered tasks `x.*` and the campaign uses none of them.
    """
    entries = entry_points()
    used = {group.task for group in results.groups.values()}
    modules = {task.partition(":")[0] for task in used}
    found = {}
    for entry in sorted(entries.select(group="campaign.reports"), key=lambda entry: entry.name):
        tasks = [
            task for task in entries.select(group="campaign.tasks") if task.name.startswith(f"{entry.name}.")
        ]
        if not tasks or any(task.name in used or task.module in modules for task in tasks):
            found[entry.name] = _lazy(entry)
    return found

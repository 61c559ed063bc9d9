"""What takes the space in a campaign's folder, and which of it can go."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from campaign.state import scores
from campaign.state.campaign import Campaign
from campaign.state.folder import PLACED, Folder
from campaign.state.records import RunRecord, State


def size(paths: Iterator[Path] | list[Path]) -> int:
    return sum(path.lstat().st_size for path in paths)


def set_aside(folder: Folder) -> list[Path]:
    """The folders of results that a redo, or other data, has superseded."""
    return [
        path
        for top in (folder.runs, folder.work(""))
        for path in top.glob("*.[0-9]*")
        if "-" not in path.name
    ]


def spare_files(folder: Folder, campaign: Campaign, runs: list[RunRecord]) -> Iterator[Path]:
    """The files of runs that have succeeded, but for their scores and for what another run will need."""
    waiting = [run for run in campaign.current() if run.state is not State.SUCCEEDED]
    needed = {id for run in waiting for ids in run.needs.values() for id in ids}
    for run in runs:
        if run.state is State.SUCCEEDED and run.id not in needed:
            source = campaign.recipes[run.recipe].metrics
            kept = {folder.run_dir(run.id) / "metrics.json", *scores.source_files(folder, run.id, source)}
            written = scores.written(folder, run.id)
            yield from (path for path in written if path not in kept and not path.name.startswith(PLACED))

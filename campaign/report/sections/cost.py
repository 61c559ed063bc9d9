"""GPU-hours, time lost to failures, and time in the queue."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest

import numpy as np
import pandas as pd

from campaign.report.analysis import Analysis
from campaign.report.document import Block, Finding, Section, Table, Text
from campaign.report.words import number, percent
from campaign.state.records import Attempt, Outcome, RunRecord, State
from campaign.state.results import Results
from campaign.units import count, span

COLUMNS = [
    "attempts",
    "GPU-hours",
    "run hours",
    "GPU-hours lost",
    "run hours lost",
    "minutes a run",
    "peak memory, GB",
]


def _lost(run: RunRecord) -> Iterator[Attempt]:
    """The attempts whose time bought nothing. One that was interrupted and then resumed is not among them."""
    for attempt, following in zip_longest(run.attempts, run.attempts[1:]):
        saved = attempt.outcome is Outcome.INTERRUPTED and attempt.advanced and run.state is not State.FAILED
        if saved and following:
            saved = following.code == attempt.code and following.checkpoint != attempt.checkpoint
        if attempt.cause and not saved:
            yield attempt


def _charged(runs: Iterable[RunRecord]) -> dict[tuple[str, int], float]:
    """The seconds of each attempt, by run and number. Attempts that shared a worker split each moment."""
    found, together = {}, defaultdict(list)
    for attempt in (attempt for run in runs for attempt in run.attempts):
        found[attempt.run, attempt.number] = attempt.seconds
        if attempt.shared and attempt.seconds:
            together[attempt.worker].append(attempt)
    for attempts in together.values():
        starts, ends = np.array([(each.started, each.started + each.seconds) for each in attempts]).T
        times = np.unique([starts, ends])
        running = np.sort(starts).searchsorted(times, "right") - np.sort(ends).searchsorted(times, "right")
        share = np.append(0, np.cumsum(np.diff(times) / np.maximum(running[:-1], 1)))
        seconds = share[times.searchsorted(ends)] - share[times.searchsorted(starts)]
        found |= {(each.run, each.number): own for each, own in zip(attempts, seconds.tolist(), strict=True)}
    return found


def _cost(runs: Iterable[RunRecord], seconds: Mapping[tuple[str, int], float]) -> list[float]:
    def spent(attempts: Iterable[Attempt]) -> float:
        return sum(seconds[each.run, each.number] for each in attempts)

    runs = list(runs)
    attempts = [attempt for run in runs for attempt in run.attempts]
    failed = [attempt for run in runs for attempt in _lost(run)]
    whole = [spent(run.attempts) for run in runs if run.state is State.SUCCEEDED]
    row: list[float] = [len(attempts)]
    for some in (attempts, failed):
        row += [sum(each.gpus * each.seconds for each in some) / 3600, spent(some) / 3600]
    peak = max((attempt.peak_memory for attempt in attempts if attempt.peak_memory), default=math.nan)
    return [*row, statistics.median(whole) / 60 if whole else math.nan, peak / 1e9]


def sections(results: Results, analyses: Sequence[Analysis]) -> Iterator[Section]:
    ended = [attempt for run in results.runs for attempt in run.attempts if attempt.ended]
    if not ended:
        return
    seconds = _charged(results.runs)
    _, gpu_hours, hours, gpu_lost, lost, *_ = _cost(results.runs, seconds)
    elapsed = max(each.ended or 0 for each in ended) - min(each.started for each in ended)
    spent = f"{number(gpu_hours, 3)} GPU-hours" if gpu_hours else f"{span(hours * 3600)} with no GPU"
    text = f"The runs took {spent}, and {span(elapsed)} passed from the first start to the last end."
    if lost:
        amount = f"{number(gpu_lost, 3)} GPU-hours" if gpu_lost else span(lost * 3600)
        share = gpu_lost / gpu_hours if gpu_lost else lost / hours
        text += f" Failures cost {amount} ({percent(share)})."
    if waits := [worker.queued for worker in results.workers if worker.job]:
        text += f" {count(len(waits), 'job')} waited {span(sum(waits))} in the queue"
        text += f" in all, the longest {span(max(waits))}." if len(waits) > 1 else "."
    blocks: list[Block] = [Finding(text)]
    blocks.append(
        Text(
            "Only attempts that have ended count. Runs that share a card or a process split its time, and a "
            "worker's idle time is left out. A failed attempt counts as lost in full, unless it was "
            "interrupted and left a checkpoint to resume from."
        )
    )
    groups = [[each.group.name, *_cost(each.runs, seconds)] for each in analyses]
    cells = [
        [each.group.name, cell.name, *_cost(cell.runs, seconds)] for each in analyses for cell in each.cells
    ]
    for name, rows, first in (("group", groups, ["group"]), ("cell", cells, ["group", "cell"])):
        data = pd.DataFrame(rows, columns=[*first, *COLUMNS])
        table = data.loc[:, (data != 0).any()]
        caption = (
            f"Cost by {name}. “Minutes a run” is the median of the succeeded runs, over all their attempts."
        )
        blocks.append(Table(f"cost-by-{name}", caption, table, data=data, folded=name == "cell"))
    yield Section("Cost", blocks)

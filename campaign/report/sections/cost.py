"""GPU-hours, time lost to failures, and time in the queue."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest

import numpy as np
import pandas as pd

from campaign.report.analysis import Analysis
from campaign.report.document import Block, Finding, Section, Table, Text
from campaign.report.words import number, percent
from campaign.state.grouping import grouped
from campaign.state.records import Attempt, Outcome, RunRecord, State
from campaign.state.results import Results
from campaign.units import count, span

TOTALS = {
    **dict.fromkeys(["attempts", "GPU-hours", "run hours", "GPU-hours lost", "run hours lost"], "sum"),
    "minutes a run": "median",
    "peak memory, GB": "max",
}


def _was_resumed(run: RunRecord, attempt: Attempt, following: Attempt | None) -> bool:
    """Whether an attempt was interrupted, and its work was taken up or still can be."""
    saved = attempt.outcome is Outcome.INTERRUPTED and attempt.advanced and run.state is not State.FAILED
    if saved and following:
        return following.code == attempt.code and following.checkpoint != attempt.checkpoint
    return saved


def _shared_seconds(runs: Iterable[RunRecord]) -> dict[tuple[str, int], float]:
    """By run and number, the seconds of the attempts that shared a worker. They split each moment."""
    found: dict[tuple[str, int], float] = {}
    shared = (each for run in runs for each in run.attempts if each.shared and each.seconds)
    for attempts in grouped(shared, lambda each: each.worker).values():
        starts, ends = np.array([(each.started, each.started + each.seconds) for each in attempts]).T
        times = np.unique([starts, ends])
        running = np.sort(starts).searchsorted(times, "right") - np.sort(ends).searchsorted(times, "right")
        share = np.append(0, np.cumsum(np.diff(times) / np.maximum(running[:-1], 1)))
        seconds = share[times.searchsorted(ends)] - share[times.searchsorted(starts)]
        found |= {(each.run, each.number): own for each, own in zip(attempts, seconds.tolist(), strict=True)}
    return found


def _cost(run: RunRecord, shared: Mapping[tuple[str, int], float]) -> list[float]:
    """One run's value for each of TOTALS."""
    gpu_hours = hours = gpu_lost = lost = peak = 0.0
    for attempt, following in zip_longest(run.attempts, run.attempts[1:]):
        seconds = attempt.seconds
        on_cards, own = attempt.gpus * seconds / 3600, shared.get((run.id, attempt.number), seconds) / 3600
        gpu_hours, hours, peak = gpu_hours + on_cards, hours + own, max(peak, attempt.peak_memory or 0)
        if attempt.cause and not _was_resumed(run, attempt, following):
            gpu_lost, lost = gpu_lost + on_cards, lost + own
    minutes = hours * 60 if run.result else math.nan
    return [len(run.attempts), gpu_hours, hours, gpu_lost, lost, minutes, peak / 1e9 or math.nan]


def sections(results: Results, analyses: Sequence[Analysis]) -> Iterator[Section]:
    ended = [attempt for run in results.runs for attempt in run.attempts if attempt.ended]
    if not ended:
        return
    shared, cells = _shared_seconds(results.runs), [cell for each in analyses for cell in each.cells]
    costs = pd.DataFrame([_cost(run, shared) for cell in cells for run in cell.runs], columns=list(TOTALS))
    gpu_hours, hours, gpu_lost, lost = costs.iloc[:, 1:5].sum()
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
    by_cell = costs.groupby(np.repeat(range(len(cells)), [len(cell.runs) for cell in cells])).agg(TOTALS)
    by_cell.insert(0, "cell", [cell.name for cell in cells])
    by_cell.insert(0, "group", [cell.runs[0].group for cell in cells])
    costs["group"] = [run.group for cell in cells for run in cell.runs]
    by_group = costs.groupby("group", sort=False, as_index=False).agg(TOTALS)
    for name, data in (("group", by_group), ("cell", by_cell)):
        table = data.loc[:, (data != 0).any()]
        caption = (
            f"Cost by {name}. “Minutes a run” is the median of the succeeded runs, over all their attempts."
        )
        blocks.append(Table(f"cost-by-{name}", caption, table, data=data, folded=name == "cell"))
    yield Section("Cost", blocks)

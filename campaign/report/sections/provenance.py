"""What the results were made with, and the cells whose runs were not made alike."""

from __future__ import annotations

import itertools
import time
from collections import Counter
from collections.abc import Iterator, Sequence

import pandas as pd

from campaign.report.analysis import ORIGINS, Analysis
from campaign.report.document import Block, Finding, Section, Table, Text
from campaign.report.words import capital, listed, sentence, spans
from campaign.state.records import Attempt, RunRecord
from campaign.state.results import Results
from campaign.units import count

TABLES = {
    "mixed": ("Cells whose runs were not made alike.", ["cell", "differs in", "versions and their seeds"]),
    "resumed": ("Runs that went on from a checkpoint of other code.", ["cell", "seed", "run", "code"]),
    "changes": ("The files that differ between versions of the code.", ["from", "to", "files"]),
    "ways": ("The way in which each cell trained.", ["cell", "way", "runs"]),
    "versions": ("The code, data, GPU models and packages behind the results.", ["what", "version", "runs"]),
}


def _finished(runs: Sequence[RunRecord]) -> list[Attempt]:
    return [result for run in runs if (result := run.result)]


def _codes(run: RunRecord) -> list[str]:
    """The versions of the code that had a hand in the run's result, in order."""
    codes = [run.attempts[-1].code]
    for before, after in reversed(list(itertools.pairwise(run.attempts))):
        if after.checkpoint == run.attempts[0].checkpoint or after.reloaded is False:  # it started afresh
            break
        if after.checkpoint != before.checkpoint:
            codes.insert(0, before.code)
    return list(dict.fromkeys(codes))


def _resumed(runs: Sequence[RunRecord]) -> list[RunRecord]:
    """The runs whose result was begun under other code."""
    return [run for run in runs if len(run.attempts) > 1 and run.result and len(_codes(run)) > 1]


def caveats(analysis: Analysis) -> Iterator[str]:
    """A clause for each way in which the group's results were not made alike."""
    name = analysis.group.name
    if found := {cell: kinds for cell, kinds in analysis.mixed.items() if kinds}:
        what = listed(dict.fromkeys(kind for kinds in found.values() for kind in kinds))
        where = f"{count(len(found), 'cell')} of {name}"
        if len(found) == 1:
            where = f"{name} ({next(iter(found)).name})" if analysis.group.grid else name
        yield f"the seeds of {where} mix versions of their {what}"
    elif (codes := len({attempt.code for attempt in _finished(analysis.runs)})) > 1:
        yield f"the cells of {name} ran under {codes} versions of the code"
    if resumed := [run.id for run in _resumed(analysis.runs)]:
        runs, were = ("run", "was") if len(resumed) == 1 else ("runs", "were")
        yield f"{runs} {listed(resumed, 3)} of {name} {were} resumed under other code"


def _rows(analysis: Analysis) -> Iterator[tuple[str, list[object]]]:
    """Each row, with the name of its table."""
    for cell in analysis.cells:
        for kind, versions in analysis.mixed[cell].items():
            seeds = (f"{each}: {spans(run.seed for run in runs)}" for each, runs in versions.items())
            yield "mixed", [cell.name, kind, "; ".join(seeds)]
        for run in _resumed(cell.runs):
            yield "resumed", [cell.name, run.seed, run.id, ", then ".join(_codes(run))]
        if ways := [each.way.get("summary") for each in _finished(cell.runs) if each.way]:
            yield from (("ways", [cell.name, way, times]) for way, times in Counter(ways).items())
    done = _finished(analysis.runs)
    if len({attempt.code for run in analysis.runs for attempt in run.attempts}) > 1:
        scored = [run for run in analysis.runs if run.metrics]
        scored.sort(key=lambda run: run.attempts[-1].started)
        for old, new in itertools.pairwise(dict.fromkeys(code for run in scored for code in _codes(run))):
            yield "changes", [old, new, listed(analysis.results.changed_files(old, new), 10)]
    seen = Counter((kind, version(attempt)) for kind, version in ORIGINS.items() for attempt in done)
    seen.update(("git commit", attempt.commit) for attempt in done)
    seen.update(each for attempt in done for each in attempt.packages.items())
    yield from (("versions", [kind, version, times]) for (kind, version), times in seen.items() if version)


def sections(results: Results, analyses: Sequence[Analysis]) -> Iterator[Section]:
    blocks: list[Block] = [Finding(sentence(capital(text))) for each in analyses for text in caveats(each)]
    if last := max((attempt.ended or 0 for run in results.runs for attempt in run.attempts), default=0):
        blocks.append(
            Text(time.strftime("The last attempt ended on %Y-%m-%d at %H:%M UTC.", time.gmtime(last)))
        )
    found = [(table, [each.group.name, *row]) for each in analyses for table, row in _rows(each)]
    for name, (caption, columns) in TABLES.items():
        if rows := [row for table, row in found if table == name]:
            blocks.append(Table(name, caption, pd.DataFrame(rows, columns=["group", *columns])))
    if blocks:
        yield Section("Provenance", blocks)

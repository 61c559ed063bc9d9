"""The failure report: what is missing, and whether the cluster, the code or the training was at fault."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from campaign.records import Attempt, RunRecord, State
from campaign.report.analysis import Analysis, absence, missing
from campaign.report.document import Block, Code, Finding, Section, Table, Text
from campaign.report.grid import Cell
from campaign.report.tables import kind
from campaign.report.words import count, listed, shorten
from campaign.results import Results

MOST_ERRORS = 10
# What differs between two sightings of one error: numbers, addresses, run ids.
PARTICULARS = re.compile(r"0x[0-9a-f]+|\b[0-9a-f]{8,}\b|\d+(\.\d+)?")
KINDS = {
    "cluster": ("Cluster faults", "These say nothing about the code or the settings."),
    "limit": ("Out of time or memory", "Ask for more under resources, or make the runs smaller."),
    "diverged": ("Diverged runs", "A run whose training became non-finite has no score, and is not retried."),
}


class Event(NamedTuple):
    cell: Cell
    run: RunRecord
    attempt: Attempt


def _named(event: Event) -> str:
    return f"seed {event.run.seed} of {event.run.group}" + (
        f" ({event.cell.name})" if event.cell.point else ""
    )


def _missing(results: Results, analyses: Sequence[Analysis]) -> Iterator[Block]:
    gaps = [
        (analysis, cell, why)
        for analysis in analyses
        for cell in analysis.cells
        if (why := missing(cell, analysis.metric))
    ]
    if not gaps:
        yield Finding(
            f"All {len(results.runs):,} runs succeeded." if len(results.runs) > 1 else "The run succeeded."
        )
        return
    rows = []
    reasons: Counter[str] = Counter()
    for analysis, cell, why in gaps:
        absent = [(run, reason) for run in cell.runs if (reason := absence(run, analysis.metric))]
        reasons.update(
            "succeeded with no score" if run.state is State.SUCCEEDED else each for run, each in absent
        )
        rows.append(
            [analysis.group.name, cell.name, f"{len(cell.runs) - len(absent)} of {len(cell.runs)}", why]
        )
    total = len(results.runs)
    unfinished = any(run.state in (State.PENDING, State.RUNNING) for run in results.runs)
    text = "The campaign is unfinished, so these findings may change. " * unfinished
    text += f"{total - reasons.total():,} of {count(total, 'run')} have a result. Missing: "
    if len(gaps) <= 3:
        places = (f"{each.group.name}{f' ({cell.name})' if cell.point else ''}" for each, cell, _ in gaps)
        text += "; ".join(f"in {place}, {why}" for place, (*_, why) in zip(places, gaps, strict=True)) + "."
    else:
        text += f"{listed(f'{times:,} {reason}' for reason, times in reasons.most_common())}, in {len(gaps):,} cells."
    yield Finding(text)
    stopped = Counter(
        (run.group, run.stopped) for run in results.runs if run.stopped and run.state != State.SUCCEEDED
    )
    for (group, why), times in stopped.most_common(5):
        text = f"{count(times, 'run')} of {group} stopped: {why.rstrip('.')}."
        yield from (Finding(text), Text(text, warning=True))
    table = pd.DataFrame(rows, columns=["group", "cell", "results", "missing"])
    yield Table("missing", "Cells with missing seeds. Their statistics use the seeds that they have.", table)


def _attempts(name: str, events: list[Event]) -> Table:
    rows = [
        [
            run.id,
            run.group,
            cell.name,
            run.seed,
            each.number,
            str(each.cause),
            each.node,
            each.detail,
            run.state.value,
        ]
        for cell, run, each in events
    ]
    columns = ["run", "group", "cell", "seed", "attempt", "cause", "node", "detail", "state now"]
    caption = f"{count(len(events), 'attempt')}, with the state that each run has now."
    return Table(f"failures-{name}", caption, pd.DataFrame(rows, columns=columns), folded=len(rows) > 12)


def _recovered(events: list[Event]) -> str:
    runs = {run.id: run.state for _, run, _ in events}
    recovered = sum(state is State.SUCCEEDED for state in runs.values())
    return f"{count(len(events), 'attempt')} of {count(len(runs), 'run')}, of which {recovered or 'none'} later succeeded"


def _crashes(results: Results, events: list[Event]) -> Iterator[Block]:
    errors = defaultdict(list)
    for event in events:
        error = event.attempt.detail
        if ": " not in error:  # a bare exit status says less than the log's last line
            error = ": ".join(filter(None, [error, results.log_tail(event.attempt, 1)])) or "No message"
        errors[event.attempt.exit_code, PARTICULARS.sub("#", error)].append((error, event))
    ordered = sorted(errors.values(), key=len, reverse=True)
    commonest = f"{'The error is' if len(ordered) == 1 else f'The commonest of {len(ordered):,} errors is'}"
    yield Finding(f"Crashes ended {_recovered(events)}. {commonest} “{shorten(ordered[0][0][0], 160)}”.")
    for alike in ordered[:MOST_ERRORS]:
        error, example = alike[-1]
        text = f"{_recovered([event for _, event in alike])}: "
        text += f"{listed(dict.fromkeys(_named(event) for _, event in alike), 4)}."
        tail = results.log_tail(example.attempt)
        text += (
            f" The log of one ends as follows; see all of it with: campaign logs {example.run.id}"
            if tail
            else ""
        )
        lines = [Code("\n".join(shorten(line, 400) for line in tail.splitlines()))] if tail else []
        yield Section(shorten(error, 140), [Text(text), *lines])
    if len(ordered) > MOST_ERRORS:
        yield Text(f"failures.csv has the other {count(len(ordered) - MOST_ERRORS, 'error')}.")
    yield _attempts("crashes", events)


def _suspects(analyses: Sequence[Analysis]) -> Iterator[Section]:
    rows = [
        [run.id, run.group, cell.name, run.seed, name, detail]
        for analysis in analyses
        for cell in analysis.cells
        for run in cell.runs
        for name, detail in analysis.flags.get(run.id, {}).items()
    ]
    if rows:
        text = "These runs finished, but learned nothing, lie far from their cell's other seeds, or flagged "
        text += "themselves for another reason. They are in every statistic. To see whether one repeats: "
        table = pd.DataFrame(rows, columns=["run", "group", "cell", "seed", "flag", "detail"])
        blocks: list[Block] = [
            Text(f"{text}campaign rerun {rows[0][0]}"),
            Table("flagged", "Flagged runs.", table),
        ]
        yield Section("Finished, but suspect", blocks)


def sections(results: Results, analyses: Sequence[Analysis]) -> Iterator[Section]:
    events = defaultdict(list)
    for cell in (cell for analysis in analyses for cell in analysis.cells):
        for run in cell.runs:
            for attempt in run.attempts:
                if attempt.cause:
                    events[kind(attempt)].append(Event(cell, run, attempt))
    blocks = list(_missing(results, analyses))
    if events["crash"]:
        blocks.append(Section("Crashes", list(_crashes(results, events["crash"]))))
    for name, (title, advice) in KINDS.items():
        if found := events[name]:
            causes = listed(
                f"{times:,} {cause}" for cause, times in Counter(e.attempt.cause for e in found).most_common()
            )
            text = (
                count(len(found), "attempt") + " diverged."
                if name == "diverged"
                else f"{title}: {_recovered(found)} ({causes})."
            )
            nodes = Counter(event.attempt.node for event in found if event.attempt.node).most_common(1)
            if name == "cluster" and nodes and nodes[0][1] > 2:
                text += f" {nodes[0][1]:,} were on the node {nodes[0][0]}."
            blocks.append(Section(title, [Finding(text), Text(advice), _attempts(name, found)]))
    blocks += _suspects(analyses)
    if all(isinstance(block, Finding) for block in blocks):
        blocks.append(Text("No attempt failed, no seed is missing, and no run is flagged."))
    yield Section("Failures", blocks)

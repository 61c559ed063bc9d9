"""The failure report: what is missing, and whether the cluster, the code or the training was at fault."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from campaign.report.analysis import Analysis, absence
from campaign.report.document import Block, Code, Finding, Section, Table, Text
from campaign.report.grid import Cell
from campaign.report.tables import kind
from campaign.report.words import listed, shorten
from campaign.state.grouping import grouped
from campaign.state.records import Attempt, RunRecord, State
from campaign.state.results import Results
from campaign.state.rules import signature
from campaign.units import count

MOST_ERRORS = 10
NOUNS = {
    "crash": ("crash", "crashes"),
    "cluster": ("cluster fault or interruption", "cluster faults or interruptions"),
    "limit": ("overrun of time or memory", "overruns of time or memory"),
    "diverged": ("divergence", "divergences"),
}
KINDS = {
    "cluster": (
        "Cluster faults and interruptions",
        "These are node failures, preemptions and the time limits of jobs, not faults of the runs.",
    ),
    "limit": (
        "Out of time or memory",
        "Raise the manifest's resources or timeout, or make the runs smaller.",
    ),
    "diverged": ("Diverged runs", "A run whose training became non-finite has no score, and is not retried."),
}


class Event(NamedTuple):
    """A failed attempt, with its run and cell."""

    cell: Cell
    run: RunRecord
    attempt: Attempt


def _named(event: Event) -> str:
    return f"seed {event.run.seed} of {event.run.group}" + (
        f" ({event.cell.name})" if event.cell.point else ""
    )


def _gaps(analyses: Sequence[Analysis]) -> list[tuple[Analysis, Cell, str]]:
    return [(each, cell, why) for each in analyses for cell, why in each.gaps.items()]


def _missing(results: Results, analyses: Sequence[Analysis]) -> Iterator[Block]:
    stopped = Counter(
        (run.group, run.stopped) for run in results.runs if run.stopped and run.state != State.SUCCEEDED
    )
    for (group, why), times in stopped.most_common(5):
        yield Finding(f"{count(times, 'run')} of {group} stopped: {why.rstrip('.')}.")
    rows = []
    for analysis, cell, why in _gaps(analyses):
        scored = sum(not absence(run, analysis.metric) for run in cell.runs)
        rows.append([analysis.group.name, cell.name, f"{scored} of {len(cell.runs)}", why])
    if rows:
        table = pd.DataFrame(rows, columns=["group", "cell", "results", "missing"])
        yield Table(
            "missing", "Cells with missing seeds. Their statistics use the seeds that they have.", table
        )


def summary(results: Results, analyses: Sequence[Analysis]) -> str:
    """What failed, in one sentence."""
    gaps, events, total = _gaps(analyses), _events(analyses), len(results.runs)
    reasons = Counter(
        "gave no finite score" if run.state is State.SUCCEEDED else why
        for each in analyses
        for run in each.runs
        if not run.pruned and (why := absence(run, each.metric))
    )
    pruned = sum(run.pruned for run in results.runs)
    scored = total - reasons.total() - pruned
    text = f"{scored:,} of {count(total, 'run')} {'has' if scored == 1 else 'have'} a result: "
    if not gaps:
        text = f"All {total:,} runs succeeded" if total > 1 else "The run succeeded"
        text = "No run failed" if pruned else text
        if failed := sum(map(len, events.values())):
            text += f", after {count(failed, 'failed or interrupted attempt')}"
    elif len(gaps) <= 2:
        text += "; ".join(
            f"in {each.group.name}{f' ({cell.name})' if cell.point else ''}, {why}"
            for each, cell, why in gaps
        )
    else:
        text += (
            f"{listed(f'{times:,} {why}' for why, times in reasons.most_common())}, in {len(gaps):,} cells"
        )
    if errors := _errors(results, [event for event in events["crash"] if event.run.state is State.FAILED]):
        which = "the commonest error" if len(errors) > 1 else "the error"
        text += f"; {which} was “{shorten(errors[0][-1][0], 120)}”"
    if pruned:
        text += f"; {count(pruned, 'unpromising run was', 'unpromising runs were')} pruned"
    if flags := [names for each in analyses for names in each.suspects.values()]:
        text += f"; {count(len(flags), 'run is', 'runs are')} flagged"
        text += f" ({listed(dict.fromkeys(name for names in flags for name in names), 3)})"
    return text


def _attempts(name: str, events: list[Event]) -> Table:
    rows = []
    for cell, run, each in events:
        attempt = [each.number, str(each.cause), each.node, each.detail]
        rows.append([run.id, run.group, cell.name, run.seed, *attempt, str(run.state)])
    columns = ["run", "group", "cell", "seed", "attempt", "cause", "node", "detail", "state now"]
    caption = f"{count(len(events), 'attempt')}, with the state that each run has now."
    return Table(f"failures-{name}", caption, pd.DataFrame(rows, columns=columns), folded=len(rows) > 12)


def _recovered(events: list[Event]) -> str:
    runs = {run.id: run.state for _, run, _ in events}
    recovered = sum(state is State.SUCCEEDED for state in runs.values())
    if len(runs) == 1:
        later = ", and it later succeeded" if recovered else ""
        return f"{count(len(events), 'attempt')} of one run failed{later}."
    share = "all" if recovered == len(runs) else f"{recovered:,}" if recovered else "none"
    return (
        f"{len(events):,} attempts of {len(runs):,} runs failed, and {share} of these runs later succeeded."
    )


def _errors(results: Results, events: list[Event]) -> list[list[tuple[str, Event]]]:
    """The crashes with their messages, grouped by error, the commonest first."""
    errors = defaultdict(list)
    for event in events:
        error = event.attempt.detail
        if ": " not in error:  # a bare exit status says less than the log's last line
            last = results.log_tail(event.attempt).strip().rpartition("\n")[2]
            error = ": ".join(dict.fromkeys(filter(None, [error, last]))) or "No message"
        errors[event.attempt.exit_code, signature(error)].append((error, event))
    return sorted(errors.values(), key=len, reverse=True)


def _crashes(results: Results, errors: list[list[tuple[str, Event]]]) -> Iterator[Block]:
    for alike in errors[:MOST_ERRORS]:
        error, example = alike[-1]
        events = [event for _, event in alike]
        text = f"{_recovered(events)} It struck {listed(dict.fromkeys(map(_named, events)), 4)}."
        blocks: list[Block] = [Text(text)]
        if tail := results.log_tail(example.attempt):
            blocks.append(Text(f"The end of a log. For all of it: campaign logs {example.run.id}"))
            blocks.append(Code("\n".join(shorten(line, 400) for line in tail.splitlines())))
        yield Section(shorten(error, 140), blocks)
    if len(errors) > MOST_ERRORS:
        yield Text(f"failures.csv has the other {count(len(errors) - MOST_ERRORS, 'error')}.")


def _suspects(analyses: Sequence[Analysis]) -> Iterator[Section]:
    rows = [
        [run.id, run.group, cell.name, run.seed, name, detail]
        for analysis in analyses
        for cell in analysis.cells
        for run in cell.runs
        for name, detail in analysis.suspects.get(run.id, {}).items()
    ]
    if rows:
        text = "These runs finished, but were flagged by their task, as outliers, or as identical to others. "
        text += (
            f"Their values stay in every statistic. To see whether one repeats: campaign rerun {rows[0][0]}"
        )
        table = pd.DataFrame(rows, columns=["run", "group", "cell", "seed", "flag", "detail"])
        names = Counter(row[4] for row in rows)
        flags = listed(f"{times:,} as {name}" for name, times in names.most_common())
        blocks: list[Block] = [
            Finding(f"Finished runs that are flagged: {flags}."),
            Text(text),
            Table("flagged", "Flagged runs.", table, folded=len(rows) > 12),
        ]
        yield Section("Finished, but suspect", blocks)


def _events(analyses: Sequence[Analysis]) -> dict[str, list[Event]]:
    """The failed attempts, by whose fault they were."""
    runs = ((cell, run) for analysis in analyses for cell in analysis.cells for run in cell.runs)
    events = (Event(cell, run, attempt) for cell, run in runs for attempt in run.attempts if attempt.cause)
    return grouped(events, lambda event: kind(event.attempt))


def sections(results: Results, analyses: Sequence[Analysis]) -> Iterator[Section]:
    events = _events(analyses)
    blocks = list(_missing(results, analyses))
    errors = _errors(results, events["crash"])
    if failed := [event for found in events.values() for event in found]:
        kinds = listed(count(len(events[name]), *NOUNS[name]) for name in NOUNS if events[name])
        text = f"{_recovered(failed)} By kind: {kinds}."
        if errors:
            which = "The error was" if len(errors) == 1 else f"The commonest of {len(errors):,} errors was"
            text += f" {which} “{shorten(errors[0][-1][0], 160)}”."
        blocks.append(Finding(text))
    if errors:
        blocks.append(Section("Crashes", [*_crashes(results, errors), _attempts("crashes", events["crash"])]))
    for name, (title, advice) in KINDS.items():
        if found := events[name]:
            text = f"{_recovered(found)} {advice}"
            nodes = Counter(event.attempt.node for event in found if event.attempt.node).most_common(1)
            if name == "cluster" and nodes and nodes[0][1] > 2:
                text += f" {nodes[0][1]:,} were on the node {nodes[0][0]}."
            blocks.append(Section(title, [Text(text), _attempts(name, found)]))
    blocks += _suspects(analyses)
    if not blocks:
        blocks.append(Text("No attempt failed, no seed is missing, and no run is flagged."))
    yield Section("Failures", blocks)

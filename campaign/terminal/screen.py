"""The status screen. Users' words go in as Text, which rich never reads for markup."""

from __future__ import annotations

import functools
import json
import math
import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from campaign import units
from campaign.scheduling.reconcile import View, is_stalled
from campaign.slurm import client
from campaign.state import rules, scores
from campaign.state.grouping import by_group, grouped
from campaign.state.orders import HALTED
from campaign.state.records import FOLLOW_UP, UNFINISHED, RunRecord, State
from campaign.state.selection import cell_name, counts, describe, printable
from campaign.state.store import Reader
from campaign.terminal import estimate, notices

# ASCII, so that the grid reads the same in any locale and without colour.
MARKS = {
    State.SUCCEEDED: ("#", "green"),
    State.RUNNING: (">", "cyan"),
    State.PENDING: (".", "dim"),
    State.FAILED: ("x", "bold red"),
    State.CANCELLED: ("-", "yellow"),
}
FLAGGED, PRUNED = ("!", "magenta"), ("/", "dim green")
MOST_SEEDS = 30
WAITS = (
    (r"Resources", "the nodes are busy"),
    (r"Priority", "other jobs are ahead"),
    (r"BeginTime", "just requeued, and may start in a moment"),
    (r"JobHeld.*", "held; `scontrol release` lets it go"),
    (r"Partition(Down|Inactive)|ReqNodeNotAvail.*|Nodes required.*", "the nodes are down or reserved"),
    (client.HELD_BY_SLURM.pattern, "held, as Slurm could not launch it"),
    (client.NEVER.pattern, "it asks for what no job may have, so it will never start"),
    (r".*(GRES|Gres).*", "you are using all the GPUs that you may"),
    (r".*(Cpu|CPU).*Limit.*", "you are using all the cores that you may"),
    (r".*Jobs.*Limit", "you are running as many jobs as you may"),
    (r"None", "not yet looked at by the scheduler"),
)


def _why_stopped(run: RunRecord) -> str:
    if run.blocked:
        return f"it needs run {run.blocked}, which has not succeeded"
    return HALTED + run.stopped if run.halted else run.stopped


def as_json(name: str, runs: Iterable[RunRecord]) -> str:
    def row(run: RunRecord) -> dict[str, object]:
        attempts = rules.this_round(run)
        failure, last = run.failure, attempts[-1] if attempts else None
        return {
            "id": run.id,
            "group": run.group,
            "params": run.params,
            "seed": run.seed,
            "state": run.state,
            "attempts": len(attempts),
            "cause": failure and failure.cause,
            "exit_code": last and last.exit_code,
            "detail": _why_stopped(run) or (failure.detail if failure else None),
            "pruned": run.pruned,
        }

    return json.dumps({"name": name, "runs": [row(run) for run in runs]})


def _marks(runs: list[RunRecord]) -> Text:
    if len(runs) > MOST_SEEDS:
        tally = Counter(run.state for run in runs)
        return Text(" ").join(
            Text(f"{tally[state]}{mark}", style) for state, (mark, style) in MARKS.items() if tally[state]
        )
    return Text.assemble(
        *(PRUNED if run.pruned else FLAGGED if run.flags else MARKS[run.state] for run in runs)
    )


def _grid(store: Reader, runs: list[RunRecord], width: int, height: int) -> list[Text]:
    """A mark for each run, cell by cell; or, where that does not fit, a line for each group."""
    groups, lines = by_group(runs), []
    summary = [Text(f"{name}: {counts(members)}") for name, members in groups.items()]
    for name, members in groups.items():
        seeds = list(dict.fromkeys(run.seed for run in members))
        if len(members) > len(seeds) * height * width // 8:
            return _cut(summary, height, "group")
        cells = grouped(members, functools.partial(cell_name, group=store.campaign.groups[name]))
        marks = {label: _marks(each) for label, each in cells.items()}
        widest = max(map(len, marks.values()))
        room = min(max(map(len, cells)), max(10, width - widest - 4))
        entries = [
            Text.assemble("  ", _clip(label, room), " ", mark, " " * (widest - len(mark) + 1))
            for label, mark in marks.items()
        ]
        rows = math.ceil(len(entries) / max(1, (width + 1) // len(entries[0])))
        rising = len(seeds) > 2 and seeds == list(range(seeds[0], seeds[0] + len(seeds)))
        listed = f"{seeds[0]}..{seeds[-1]}" if rising else ", ".join(map(str, seeds[:MOST_SEEDS]))
        noun = units.noun_for(len(seeds), "seed")
        lines.append(Text.assemble((name, "bold"), (f"  {noun} {listed}", "dim")))
        lines += [Text().join(entries[row::rows]) for row in range(rows)]
    legend = [*(f"{mark} {state}" for state, (mark, _) in MARKS.items()), f"{FLAGGED[0]} flagged"]
    legend += [f"{PRUNED[0]} pruned"] if any(run.pruned for run in runs) else []
    lines.append(Text("  " + "  ".join(legend), "dim"))
    return lines if len(lines) <= height else _cut(summary, height, "group")


def _clip(text: str, width: int) -> str:
    return text.ljust(width) if len(text) <= width else text[: width - 1] + "~"


def _cut(lines: list[Text], most: int, noun: str, total: int | None = None) -> list[Text]:
    total = len(lines) if total is None else total
    if total <= most:
        return lines
    return [*lines[: most - 1], Text(f"  and {units.count(total - most + 1, f'more {noun}')}", "dim")]


def _progress(store: Reader, run: RunRecord) -> str:
    group = store.campaign.groups[run.group]
    try:
        values = scores.latest(store.folder, run.attempts[-1], group.metrics)
    except (OSError, ValueError):  # it is not there yet, or half written
        return ""
    first = ("epoch", "step", "val_loss", group.select or group.metric)
    names = [name for name in dict.fromkeys(first) if name and name in values][:3]
    names += [name for name in values if name not in names][: 2 - min(2, len(names))]
    return printable(
        " ".join(f"{name} {values[name]:.{10 if name in scores.CLOCKS else 4}g}" for name in names)
    )


def _running(store: Reader, runs: list[RunRecord], most: int, width: int) -> list[Text]:
    lines = []
    for run in runs[:most]:
        tries = len(rules.this_round(run))
        again = f"  attempt {tries}" if tries > 1 else ""
        end = (
            f" {units.span(time.time() - run.attempts[-1].started)}{again}  {_progress(store, run)}".rstrip()
        )
        name = describe(run, store.campaign.groups[run.group])
        name = name.removeprefix(f"{run.group} ") if len(name) + len(end) + 9 > width else name
        lines.append(
            Text.assemble(
                MARKS[State.RUNNING],
                f" {run.id[:6]} ",
                _clip(name, min(len(name), max(10, width - len(end) - 10))),
                " ",
                end,
            )
        )
    return _cut(lines, most, "running run", len(runs))


def _failures(runs: list[RunRecord]) -> list[Text]:
    """A line for each kind of failure, also those that will be retried."""
    kinds = defaultdict(list)
    for run in runs:
        if run.state in (State.FAILED, State.PENDING) and (recent := rules.recent(run)) and recent[-1].cause:
            last = recent[-1]
            kinds[run.state is State.PENDING, last.cause, rules.signature(last.detail)].append(run)
    lines = [
        Text(printable(HALTED + reason), "bold red") for reason in {run.stopped for run in runs if run.halted}
    ]
    for (again, cause, _), alike in sorted(kinds.items(), key=lambda item: (item[0][0], -len(item[1]))):
        more = f" +{len(alike) - 1:,}" if alike[1:] else ""
        tries = len(rules.this_round(alike[0]))
        after = f" after {tries} attempts" if tries > 1 else ""
        detail = f"{cause}{after}{', will go on' if again else ''}: {printable(alike[0].attempts[-1].detail)}"
        lines.append(Text.assemble(MARKS[alike[0].state], f" {alike[0].id[:6]}{more} {detail}"))
    return lines


def _queue(store: Reader, view: View) -> str:
    rows = [row for _, row in view.workers()]
    waiting = Counter(row.reason for row in rows if row.waiting)
    parts = [f"{len(rows) - waiting.total()} running"] if rows else []
    for reason, _ in waiting.most_common(1):
        plain = next((words for pattern, words in WAITS if re.fullmatch(pattern, reason)), reason)
        parts.append(f"{waiting.total()} waiting ({plain})")
    parts += [f"avoiding {', '.join(store.campaign.facts.excluded)}"] if store.campaign.facts.excluded else []
    return f"Workers: {', '.join(parts)}" if parts else ""


def advice(store: Reader, view: View, runs: list[RunRecord]) -> list[str]:
    """The next command to type, after anything that must be said first."""
    first = {run.state: run for run in reversed(runs)}
    name = store.folder.name
    local = [worker for worker in store.campaign.workers.values() if not worker.job and worker.ended is None]
    if away := {worker.node for worker in local} - {os.uname().nodename}:
        return [
            f"Only {', '.join(sorted(away))} can tell if its workers live. If they do not:",
            f"Next: campaign retry {name} --assume-gone",
        ]
    if State.RUNNING in first or State.PENDING in first:
        if view.workers() and all(row.stuck for _, row in view.workers()):
            return ["Its workers wait in vain, and must be replaced.", f"Next: campaign retry {name}"]
        if not is_stalled(store.campaign, view):
            return [f"Next: campaign status {name} --watch"]
        ended = max(
            (job for job in store.campaign.jobs.values() if job.pool != FOLLOW_UP),
            key=lambda job: job.sent,
            default=None,
        )
        if ended and ended.detail:
            return [f"Slurm refused a job: {printable(ended.detail)}", f"Next: campaign retry {name}"]
        log = store.folder.job_log(ended.id) if ended else None
        hint = f" See {os.path.relpath(log)}" if log and log.exists() else ""
        return [f"No worker is left, so submit again.{hint}", f"Next: campaign retry {name}"]
    if State.FAILED in first:
        return [f"Next: campaign logs {first[State.FAILED].id[:6]}, then campaign retry {name}"]
    return [f"Next: campaign {'retry' if State.CANCELLED in first else 'collect'} {name}"]


def overview(store: Reader, view: View, size: tuple[int, int]) -> Text:
    """The whole screen, with a line left for the prompt."""
    width, height = size
    runs = store.campaign.current()
    running = [run for run in runs if run.state is State.RUNNING]
    done = sum(run.state not in UNFINISHED for run in runs)
    filled = 10 * done // max(1, len(runs))
    title = Text.assemble(
        (store.folder.name, "bold"), " [", ("=" * filled, "green"), " " * (10 - filled), f"] {counts(runs)}"
    )
    left = estimate.remaining(store.campaign, runs)
    head = [
        title,
        *(Text(line, "dim") for line in (_queue(store, view), left and left.sentence(len(running))) if line),
    ]
    head += [Text(printable(line), "green") for line in notices.best(store.campaign, runs)]
    foot = [Text(printable(line), "yellow") for line in notices.of(store, runs)]
    foot += [Text(line, "bold") for line in advice(store, view, runs)]
    room = max(8, height - 1 - len(head) - len(foot))
    failures = _failures(runs)
    grid = _grid(store, runs, width, max(2, room - min(3, len(running)) - min(3, len(failures))))
    active = _running(store, running, max(2, min(12, room - len(grid) - min(3, len(failures)))), width)
    lines = [*head, *grid, *active, *_cut(failures, max(3, room - len(grid) - len(active)), "kind")]
    for line in lines:
        line.rstrip()
        if line.cell_len > width:
            line.truncate(width - 1)
            line.append("~")
    return Text("\n").join([*lines, *foot])


def show(store: Reader, view: View) -> None:
    console = Console()
    console.print(overview(store, view, console.size))

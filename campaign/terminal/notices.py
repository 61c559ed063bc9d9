"""What `status` should say of the results so far, before anyone trusts them."""

from __future__ import annotations

from collections import Counter, defaultdict
from pathlib import Path

from campaign import files, units
from campaign.errors import suggest
from campaign.state import ranking, versions
from campaign.state.campaign import Campaign
from campaign.state.grouping import by_group
from campaign.state.moving import Move
from campaign.state.records import JobState, Recipe, RunRecord, State
from campaign.state.selection import describe
from campaign.state.store import Reader
from campaign.terminal import waste


def of(store: Reader, runs: list[RunRecord]) -> list[str]:
    done = [run for run in runs if run.state is State.SUCCEEDED]
    campaign = store.campaign
    spare = [] if campaign.has_work() else waste.advice(campaign, runs)
    return [
        *_unstarted(store),
        *_ways(runs),
        *spare,
        *_blocked(campaign, runs),
        *unreported(campaign, done),
        *_outdated(store, done),
    ]


def best(campaign: Campaign, runs: list[RunRecord]) -> list[str]:
    """The best score of the last groups that have one."""
    lines = []
    for name, members in by_group(runs).items():
        group = campaign.groups[name]
        rankings = ranking.rankings(campaign.groups, name, members)
        if len(rankings) > 1:
            lines.append(
                f"Best in {name}, for each of {len(rankings)} conditions: campaign top {campaign.name}"
            )
        elif rankings:
            [(_, [top, *_])] = rankings
            where = f" at {units.cell_name(top.point, ' ')}" if top.point else ""
            part = f" ({len(top.done)} of {len(top.runs)} runs)" if len(top.done) < len(top.runs) else ""
            lines.append(f"Best in {name}: {ranking.criterion(group)[0]} {top.score:.4g}{part}{where}")
    return lines[-2:]


def _unstarted(store: Reader) -> list[str]:
    """Why a pool's last job ended before its worker began, as when a set-up line fails."""
    campaign, lines = store.campaign, []
    began = {worker.job for worker in campaign.workers.values()}
    for pool in campaign.tally(State.PENDING):
        ended = [job for job in campaign.sent(pool) if job.ended]
        last = max(ended, key=lambda job: job.ended or 0.0, default=None)
        if (
            last
            and last.state in (JobState.COMPLETED, JobState.FAILED, JobState.GONE)
            and last.id not in began
        ):
            said = files.tail(store.folder.job_log(last.id), 2000).strip().splitlines()[-3:]
            if said:
                lines += [
                    f"Job {last.id} ended before it could start a run:",
                    *(f"  {each}" for each in said),
                ]
    return lines[:4]


def _blocked(campaign: Campaign, runs: list[RunRecord]) -> list[str]:
    lines = []
    for id, number in Counter(run.blocked for run in runs if run.blocked).most_common(2):
        need = campaign.runs[id]
        name = describe(need, campaign.groups.get(need.group))
        lines.append(f"{units.count(number, 'run')} cannot start without {id[:6]} ({name}): {need.state}")
    unchosen = (run.stopped for run in runs if run.stopped and not run.settled)
    return [*lines, *list(dict.fromkeys(unchosen))[:1]]


def _ways(runs: list[RunRecord]) -> list[str]:
    """How the trials chose to train: the commonest answer."""
    said = Counter(way.get("summary") for run in runs if run.attempts and (way := run.attempts[-1].way))
    others = f" ({len(said) - 1} more in the report)" if len(said) > 1 else ""
    return [f"Training: {summary}{others}" for summary, _ in said.most_common(1)]


def unreported(campaign: Campaign, runs: list[RunRecord]) -> list[str]:
    """A line for each metric that the manifest names and none of a group's results has."""
    reported: dict[str, dict[str, float]] = defaultdict(dict)
    for run in runs:
        if (result := run.result) and result.metrics and not result.pruned:
            reported[run.group].update(result.metrics)
    return [
        f"No run of {name} reports '{metric}'. {suggest(metric, found)} Correct it, and submit again."
        for name, found in reported.items()
        for metric in dict.fromkeys([campaign.groups[name].metric, campaign.groups[name].select])
        if metric and metric not in found
    ]


def _outdated(store: Reader, done: list[RunRecord]) -> list[str]:
    def today(run: RunRecord, recipe: Recipe) -> versions.Location | None:
        root = Path(Move.of(store.folder, recipe.cwd, recipe.home).apply(recipe.root or recipe.cwd))
        source = store.campaign.sources[recipe.code]
        # The results may have been copied here without the project.
        absent = recipe.root and not any((root / name).exists() for name in source.files)
        return None if absent else versions.Location(root, source.packages)

    listed = [run for run in done if run.attempts[-1].code in store.campaign.sources]
    found = versions.outdated(store.folder, store.campaign, listed, today)
    if not found.runs:
        return []
    results, changed = units.count(len(found.runs), "result"), units.some(sorted(found.files), 2)
    return [f"Older than the code: {results} ({changed} changed). See `campaign redo`."]

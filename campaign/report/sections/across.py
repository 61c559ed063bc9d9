"""Groups, of one campaign or of several, that share a metric, ranked together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from campaign.errors import InputError
from campaign.report import claims
from campaign.report.analysis import Analysis
from campaign.report.document import Block, Finding, Section, Text
from campaign.report.grid import PALETTE, Cell
from campaign.report.ranking import Entrant, Pair, Ranking, judge
from campaign.report.sections import plots, rivals
from campaign.report.words import listed, sentence
from campaign.state.records import Group
from campaign.state.results import Results
from campaign.units import label


@dataclass(frozen=True)
class Meeting:
    """The groups that share one metric and goal."""

    metric: str
    axes: list[str]  # that make a condition
    sources: list[str]  # the groups' names
    rankings: list[Ranking]
    foreign: bool  # whether another campaign takes part
    elsewhere: str  # as in `Study`

    @property
    def claim(self) -> tuple[str, str]:
        """The result, and how it stands against the baselines."""
        if not self.rankings:
            return (
                f"{listed(self.sources)} have no scores of {self.metric} in a condition that they share",
                "",
            )
        lead = f"Across {listed(self.sources, 4)}, {claims.lead(self.rankings, self.elsewhere)}"
        return lead, claims.against_baselines(self.rankings, self.elsewhere)


def _headline(group: Group) -> tuple[str | None, str]:
    return (group.metric, group.goal) if group.metric else (group.select, group.select_goal)


def _rivals(results: Results) -> list[Group]:
    """A winner's own score is optimistic. Where `best_of` repeats it on new seeds, those stand for it."""
    followed = {group.best_of for group in results.groups.values()}
    return [group for group in results.groups.values() if group.name not in followed]


def check(results: Results, others: Sequence[Results]) -> None:
    """Refuse a campaign that has nothing to be compared on."""

    def headlines(campaign: Results) -> dict[str, None]:
        found = map(_headline, _rivals(campaign))
        return dict.fromkeys(f"{metric} ({goal})" for metric, goal in found if metric)

    folders = [each.folder.path.resolve() for each in (results, *others)]
    for other, folder in zip(others, folders[1:], strict=True):
        if folders.count(folder) > 1:
            raise InputError(f"The campaign {other.name} is named twice.")
        if not headlines(other).keys() & headlines(results).keys():
            ours, theirs = (listed(headlines(each)) or "none" for each in (results, other))
            raise InputError(
                f"{results.name} and {other.name} share no metric and goal: the first has {ours}, and the "
                f"second {theirs}. Give a group of each the same `metric` and `goal`, and submit it again."
            )


def _entered(analysis: Analysis) -> list[Cell]:
    """A search enters only its winners, so that nobody picks by the test score."""
    if not analysis.group.select:
        return analysis.cells
    return [cell for each in analysis.rankings if (cell := analysis.winner(each.cells))]


def _rankings(sources: dict[str, Analysis], axes: list[str], metric: str, goal: str) -> Iterator[Ranking]:
    # A cell's place is its value on each axis, and its study's test set. One that lacks a part fits any.
    places: dict[frozenset[tuple[str | None, Any]], list[tuple[str, Cell]]] = defaultdict(list)
    for source, analysis in sources.items():
        for cell in _entered(analysis):
            params, test = cell.runs[0].params, analysis.benchmark(cell)
            known = [(axis, label(params[axis])) for axis in axes if axis in params]
            places[frozenset([*known, *([(None, test.key)] if test else [])])].append((source, cell))
    for place in [place for place in places if not any(place < other for other in places)]:
        cells = defaultdict(list)
        for source, cell in (member for other in places if other <= place for member in places[other]):
            cells[source].append(cell)
        entrants: dict[object, Entrant] = {}
        for at, (source, analysis) in enumerate(sources.items()):
            for each in analysis.entrants(cells[source], metric, rescale=False) if source in cells else ():
                if each.cell:
                    own = [axis for axis in analysis.group.grid if axis not in axes]
                    name = Cell({axis: each.cell.point[axis] for axis in own}).name
                    colour = PALETTE[at % len(PALETTE)]
                    entrants[each.cell] = replace(
                        each, name=f"{source}: {name}" if own else source, source=source, colour=colour
                    )
                else:
                    entrants.setdefault(each.name, each)
        if len({each.source for each in entrants.values() if each.cell and each.values}) > 1:
            source, cell = places[place][0]
            params, test = cell.runs[0].params, sources[source].benchmark(cell)
            where = {axis: params[axis] for axis in axes if axis in params}
            ranking = Ranking(where, list(entrants.values()), metric, goal)
            if test and not test.shown and sources[source].metric == metric:
                ranking.score, ranking.unit = sources[source].study.score or metric, test.unit
            data = {
                frozenset(
                    mark
                    for each in some
                    for run in each.runs
                    if run.metrics
                    for mark in run.attempts[-1].data.values()
                )
                for some in cells.values()
            }
            if len(data - {frozenset()}) > 1:
                ranking.caveat = "the groups read different data"
            yield ranking


def _against_baselines(
    ranking: Ranking, sources: dict[str, Analysis]
) -> Iterator[tuple[frozenset[Entrant], Pair]]:
    """The verdicts that the groups' own rankings give on a model and a baseline."""
    here = {each.cell or each.name: each for each in ranking.entrants}
    for own in (own for analysis in sources.values() for own in analysis.rankings):
        for pair in own.pairs.values():
            a, b = (here.get(side.cell or side.name) for side in (pair.a, pair.b))
            if a and b and a.baseline != b.baseline:
                yield frozenset((a, b)), replace(pair, a=a, b=b)


def meetings(analyses: Sequence[Analysis], others: Sequence[Sequence[Analysis]]) -> list[Meeting]:
    """A meeting for each metric that a group of this campaign shares with another group."""
    shared: dict[tuple[str | None, str], dict[str, Analysis]] = defaultdict(dict)
    campaigns = [some for some in (analyses, *others) if some]
    names = [some[0].results.name for some in campaigns]
    for some, name in zip(campaigns, names, strict=True):
        name = str(some[0].results.folder.path) if names.count(name) > 1 else name
        for each in (each for each in some if each.planned in _rivals(each.results)):
            source = (
                each.group.name if not others else name if len(some) == 1 else f"{name}/{each.group.name}"
            )
            shared[_headline(each.group)][source] = each
    found = []
    for (metric, goal), sources in shared.items():
        ours = sum(each in analyses for each in sources.values())
        if metric and ours and len(sources) > 1:
            axes = list(dict.fromkeys(axis for each in sources.values() for axis in each.axes))
            rankings = list(_rankings(sources, axes, metric, goal))
            # A pair within a group has its verdict there, and must not get a second.
            judge(rankings, lambda a, b: bool(a.cell and b.cell and a.source != b.source))
            for ranking in rankings:
                ranking.borrowed = dict(_against_baselines(ranking, sources))
            if rankings or ours < len(sources):
                elsewhere = next(iter(sources.values())).study.elsewhere
                found.append(Meeting(metric, axes, list(sources), rankings, ours < len(sources), elsewhere))
    return sorted(found, key=lambda each: not each.foreign)


def section(meeting: Meeting) -> Section:
    blocks: list[Block] = [Finding(sentence("; ".join(filter(None, meeting.claim))))]
    if rankings := meeting.rankings:
        blocks += [
            Text(
                "These groups are ranked together because they name the same metric and goal. That is fair "
                "only if they compute it alike, on the same data. Verdicts here are between groups; those "
                "within a group are in its own chapter. A search enters only its winner."
            ),
            plots.ranking_figure(f"across-{meeting.metric}", rankings),
            rivals.ranks_table(f"across-{meeting.metric}", meeting.axes, rankings, meeting.elsewhere),
            *rivals.pairs_table(f"across-{meeting.metric}-pairs", meeting.axes, rankings, meeting.elsewhere),
        ]
    return Section(f"Across {'campaigns' if meeting.foreign else 'groups'}: {meeting.metric}", blocks)

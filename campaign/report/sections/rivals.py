"""A group's ranking: who is ahead, whether luck could explain it, and where the winner's runs are."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from campaign.errors import suggest
from campaign.report import claims, stats
from campaign.report.analysis import Analysis, missing
from campaign.report.comparing import PAIRS, pair_columns, stability
from campaign.report.document import Block, Finding, Section, Table, Text
from campaign.report.frames import Row, spelt
from campaign.report.grid import Cell
from campaign.report.ranking import MOST_PAIRED, Entrant, Ranking, Verdict
from campaign.report.sections import plots
from campaign.report.words import BLANK, capital, listed, number, sentence, supported
from campaign.state.ranking import value_of
from campaign.state.records import UNFINISHED, State
from campaign.units import cell_name, count, label

MOST_FINDINGS = 12  # conditions that get a sentence each
NEAR_EDGE = 0.05  # of a continuous range


def _place(analysis: Analysis, axis: str, value: float) -> float:
    """Where a value lies in an axis's range, from 0 to 1. Near an end of a continuous one counts as there."""
    space = (analysis.group.search or {}).get("space", {}).get(axis, analysis.group.grid[axis])
    kind, values = next(iter(space.items())) if isinstance(space, dict) else ("list", space)
    scale = math.log if kind == "log" else float
    ends = [scale(each) for each in values if type(each) in (int, float)]
    if len(set(ends)) < 2:
        return math.nan
    place = (scale(value) - min(ends)) / (max(ends) - min(ends))
    near = kind in ("log", "uniform") and min(place, 1 - place) < NEAR_EDGE
    return round(place) if near else place


def _edges(analysis: Analysis, cell: Cell) -> Iterator[str]:
    """The searched numeric axes on which the cell is at the lowest or highest value."""
    for axis, value in cell.point.items():
        searched = axis not in analysis.axes and type(value) in (int, float)
        if searched and (place := _place(analysis, axis, value)) in (0, 1):
            yield f"{axis}={label(value)} ({'highest' if place else 'lowest'})"


def _search(analysis: Analysis, ranking: Ranking) -> Iterator[str]:
    """What a search adds to its winner's claim."""
    group, cell = analysis.group, ranking.ranked[0].cell if len(ranking.leaders) == 1 else None
    if not (group.select and cell):
        return
    if group.metric and group.metric != group.select and (test := analysis.summaries[cell, group.metric]).n:
        score = f"{test.mean:{supported([test])}}"
        yield f"the winner's {group.metric}, which had no part in the choice, is {score}"
    if at_edge := listed(_edges(analysis, cell), 12):
        what = "space" if group.search else "grid"
        yield f"the winner is at the edge of the {what} in {at_edge}, so a better value may lie outside"


def _no_ranking(analysis: Analysis) -> str:
    done = sum(run.state is State.SUCCEEDED for run in analysis.runs)
    reported = [
        name for name in analysis.metrics if any(analysis.summaries[c, name].n for c in analysis.cells)
    ]
    if not done:
        going = any(run.state in UNFINISHED for run in analysis.runs)
        return "no run has succeeded yet" if going else "no run has succeeded"
    if analysis.metric and any(analysis.metric in run.metrics for run in analysis.runs):
        return f"no run reported a finite {analysis.metric}, so nothing is ranked"
    if analysis.metric:
        hint = suggest(analysis.metric, reported)
        return f"no run reported {analysis.metric}, so nothing is ranked" + (
            f" ({hint.rstrip('.')})" if hint else ""
        )
    if reported:
        return f"the manifest names no metric, so nothing is ranked; the runs reported {listed(reported)}"
    return f"{count(done, 'run')} succeeded and reported no metrics"


def claim(analysis: Analysis, rankings: Sequence[Ranking] = ()) -> tuple[str, str]:
    """The result of the group, or of some of its rankings, and what follows from it, as two clauses."""
    if analysis.study.verdict and not rankings:
        return analysis.study.verdict, ""
    if not (rankings := rankings or analysis.rankings):
        return _no_ranking(analysis), ""
    rest = [claims.against_baselines(rankings, analysis.study.elsewhere)]
    rest += _search(analysis, rankings[0]) if len(rankings) == 1 else []
    return claims.lead(rankings, analysis.study.elsewhere), "; ".join(filter(None, rest))


def _findings(analysis: Analysis) -> Iterator[Block]:
    # The first screen may have had no room for the group, so many conditions get a summary here too.
    parts = [[ranking] for ranking in analysis.rankings[:MOST_FINDINGS]]
    for some in [analysis.rankings, *parts] if analysis.rankings[MOST_FINDINGS:] else parts:
        lead, rest = claim(analysis, some)
        texts = [lead if len(some) == 1 and some[0].where else f"in {analysis.group.name}, {lead}", rest]
        unscored = [
            each for each in some[0].entrants if not (each.values or (each.cell and each.cell.pruned))
        ]
        if len(some) == 1 and (absent := [each.name for each in unscored]):
            texts.append(f"there is no result for {listed(absent, 4)}")
        yield Finding(" ".join(sentence(capital(text)) for text in texts if text))
    if analysis.unscored:
        yield Text(f"There is no result for {listed(analysis.unscored)}.")


def _remarks(each: Entrant) -> str:
    remarks = [
        "baseline" if each.baseline else "",
        f"not ranked: {each.lost}" if each.lost else missing(each.cell.runs, None) if each.cell else "",
        "identical seeds" if each.summary.n > each.results else "",
        f"includes {count(len(each.flagged), 'flagged run')}" if each.flagged else "",
        each.ignored,
    ]
    return "; ".join(filter(None, remarks))


def ranks_table(
    name: str, axes: Sequence[str], rankings: Sequence[Ranking], elsewhere: str, own: Sequence[str] = ()
) -> Table:
    """`own` are the axes that name a cell within its condition, which then get a column each."""
    rows: list[Row] = []
    data: list[Row] = []
    for ranking in rankings:
        for each in ranking.ordered:
            summary, spec, place = each.summary, ranking.spec(each), ranking.places[each]
            pair = ranking.pair(ranking.ranked[0], each) if ranking.ranked else None
            point = {**ranking.where, **{axis: each.cell.point[axis] if each.cell else "" for axis in own}}
            trial = each.cell.runs[0].trial if each.cell else None
            who = each.name if not (own and each.cell) else "" if trial is None else f"trial {trial}"
            start = [who, place, each.results if each.cell else None]
            end = [claims.verdict(pair, elsewhere) if pair and each.values else "", _remarks(each)]
            interval = f"{summary.low:{spec}} to {summary.high:{spec}}" if each.results > 1 else BLANK
            rows.append(
                (
                    point,
                    [*start, f"{each.mean:{spec}}" if each.values else BLANK, ranking.unit, interval, *end],
                )
            )
            data.append(
                (point, [each.name, *start[1:], each.mean, summary.sd, summary.low, summary.high, *end])
            )
    ends = ["the leader's lead", "remarks"]
    shown = spelt([*axes, *own], ["name", "rank", "n", "mean", "unit", "95% interval", *ends], rows)
    caption = f"Ranks by mean {rankings[0].score}. n counts results: identical seeds are one."
    if len(verdicts := set(shown[ends[0]]) - {""}) == 1 and len(rows) > 2:
        caption += f" The leader's lead over each of the others {verdicts.pop()}."
        shown = shown.drop(columns=ends[0])
    if any(each.results > 1 for ranking in rankings for each in ranking.entrants):
        caption += (
            " An interval is its own row's; a verdict also allows for all the pairs, so it is stricter."
        )
    return Table(
        name,
        caption,
        shown,
        {"rank": ".0f"},
        bold={(at, "mean") for at, place in enumerate(shown["rank"]) if place == 1},
        data=spelt([*axes, *own], ["name", "rank", "n", "mean", "sd", "low", "high", *ends], data),
    )


def pairs_table(
    name: str, axes: Sequence[str], rankings: Sequence[Ranking], elsewhere: str
) -> Iterator[Table]:
    rows: list[Row] = []
    data: list[Row] = []
    for ranking in rankings:
        for pair in ranking.pairs.values():
            a, b, gap = pair.a.name, pair.b.name, pair.a.mean - pair.b.mean
            leader = a if ranking.ahead(pair.a, pair.b) else b if ranking.ahead(pair.b, pair.a) else ""
            told = f"the lead of {leader} {claims.verdict(pair, elsewhere)}" if leader else ""
            interval = BLANK if pair.reason else f"{number(pair.gap_low, 2)} to {number(pair.gap_high, 2)}"
            tests = [pair.win.p, pair.p_holm, pair.p_period, told, "" if pair.verdict else pair.reason]
            rows.append((ranking.where, [a, b, number(gap, 2), interval, *tests]))
            data.append(
                (
                    ranking.where,
                    [a, b, *pair_columns(pair), gap, pair.gap_low, pair.gap_high, pair.p_period, told],
                )
            )
    if not any(pair.verdict > Verdict.ONE_SEED for ranking in rankings for pair in ranking.pairs.values()):
        return
    caption = (
        f"Every pair's verdict on {rankings[0].score}. The intervals and the p values allow for all these "
        "pairs. P(A beats B) is the share of pairs of runs that A wins."
    )
    if any(len(ranking.entrants) > MOST_PAIRED for ranking in rankings):
        caption += (
            f" With over {MOST_PAIRED} entrants, only the leader is paired; every pair is still allowed for."
        )
    columns = [
        "A",
        "B",
        "A − B",
        "interval",
        "P(A beats B)",
        "p, seeds",
        "p, test period",
        "verdict",
        "remarks",
    ]
    yield Table(
        name,
        caption,
        spelt(axes, columns, rows),
        {"P(A beats B)": ".2f", "p, seeds": ".2g", "p, test period": ".2g"},
        data=spelt(axes, [*PAIRS, "gap", "gap_low", "gap_high", "p_period", "verdict"], data),
        folded=True,
    )


def _winners(analysis: Analysis) -> Iterator[Table]:
    rows: list[Row] = []
    folds = analysis.group.average_over
    for ranking in analysis.rankings:
        if best := analysis.winner(ranking.cells):
            values = analysis.values(best)
            seed = min(values, key=lambda seed: stats.sign(ranking.goal) * values[seed])
            for run in (run for run in best.runs if run.seed == seed):
                where = ranking.where | {axis: run.params.get(axis) for axis in folds}
                row = [analysis.who(best), seed, value_of(run, analysis.metric or "")]
                rows.append((where, [*row, run.id, str(analysis.results.dir(run))]))
    if rows:
        caption = f"The best cell's best run on {analysis.metric}, and its folder. One seed flatters a cell."
        columns = ["cell", "seed", "score", "run", "folder"]
        yield Table("winners", caption, spelt([*analysis.axes, *folds], columns, rows))


def _stability(analysis: Analysis) -> Iterator[Block]:
    rows: list[Row] = []
    firsts: Counter[Any] = Counter()
    for ranking in analysis.rankings:
        steady = stability(ranking)
        if steady.seeds > 1 and any(each.results > 1 for each in ranking.ranked):
            wins = Counter({each.name: times for each, times in steady.firsts.items() if times})
            firsts.update(wins)
            told = listed(f"{name} ({round(times, 1):g})" for name, times in wins.most_common())
            rows.append((ranking.where, [steady.seeds, told, steady.other_ranking, steady.other_leader]))
    if not rows:
        return
    text = f"Seed by seed, the {firsts.total():,.0f} first places go to "
    text += f"{listed(f'{name} ({round(times, 1):,g})' for name, times in firsts.most_common())}."
    if known := [(row[2], where) for where, row in rows if not math.isnan(row[2])]:
        share, where = max(known, key=lambda each: each[0])
        worst = f" for {cell_name(where)}, the least stable condition" if len(known) > 1 else ""
        often = (
            f"another ranking {share:.0%} of the time"
            if share >= 0.01
            else "another ranking under 1% of the time"
        )
        text += f" Three seeds would have given {often + worst if share else 'the same ranking'}."
    yield Text(text)
    columns = ["complete seeds", "first places", "other ranking", "other leader"]
    caption = "The seeds on which each did best, and how often three seeds would have ranked otherwise."
    yield Table(
        "stability",
        caption,
        spelt(analysis.axes, columns, rows),
        dict.fromkeys(columns[2:], ".0%"),
        folded=True,
    )


def sections(analysis: Analysis) -> Iterator[Section]:
    group, rankings, elsewhere = analysis.group, analysis.rankings, analysis.study.elsewhere
    if not rankings:
        yield Section("Ranking", [Finding(sentence(f"In {group.name}, {_no_ranking(analysis)}"))])
        return
    blocks = [*_findings(analysis), *_winners(analysis)]
    if group.average_over:
        text = (
            f"A seed's score is its mean over {listed(group.average_over)}, and counts once it has them all."
        )
        blocks.append(Text(text))
    if group.select:
        text = f"The search picks by {group.select} alone, so the winner's {group.select} is optimistic."
        if group.sample and not group.search:
            size = math.prod(map(len, group.grid.values()))
            text += f" {len(analysis.cells):,} of the grid's {size:,} cells were tried."
        blocks.append(Text(text))
    if not group.select or any(each.results > 1 for ranking in rankings for each in ranking.entrants):
        blocks.append(plots.ranking_figure("seeds", rankings))
    own = [] if group.compare else [axis for axis in analysis.varied if axis not in analysis.axes]
    blocks.append(ranks_table("search" if group.select else "ranks", analysis.axes, rankings, elsewhere, own))
    blocks += [
        *pairs_table("pairs", analysis.axes, rankings, elsewhere),
        *_stability(analysis),
    ]
    yield Section("Search" if group.select else "Ranking", blocks)

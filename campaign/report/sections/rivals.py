"""Which value of the `compare` axis is ahead, and whether luck with seeds could explain it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from campaign.report.analysis import Analysis
from campaign.report.comparing import LEADERS, MOST_PAIRED, PAIRS, RANKS, Comparison
from campaign.report.document import Block, Finding, Section, Table, Text
from campaign.report.frames import Row, spelt
from campaign.report.grid import describe
from campaign.report.words import BLANK, label, listed, numbers
from campaign.units import count

MOST_NAMED = 6  # conditions that get a sentence each
LEVEL = 0.05

Record = tuple[dict[str, Any], dict[str, Any]]  # a condition, and a row of one of the Comparison's tables


def _records(analysis: Analysis, table: pd.DataFrame, columns: list[str]) -> list[Record]:
    width = len(analysis.axes)
    return [
        (dict(zip(analysis.axes, row[:width], strict=True)), dict(zip(columns, row[width:], strict=True)))
        for row in table.astype(object).itertuples(index=False)
    ]


def _leads(analysis: Analysis, leaders: list[Record]) -> Iterator[Finding]:
    def who(value: object) -> str:
        return describe({str(analysis.group.compare): value})

    best = f"the {'lowest' if analysis.goal == 'min' else 'highest'} mean {analysis.metric}"
    decided = [(where, row) for where, row in leaders if row["leaders"]]
    if len(decided) > MOST_NAMED:
        wins = Counter(who(row["leaders"][0]) if len(row["leaders"]) == 1 else "a tie" for _, row in decided)
        text = f"Over {len(decided):,} conditions, {best} goes to "
        text += listed(f"{name} in {times:,}" for name, times in wins.most_common())
        if tested := [row for _, row in decided if row["separates"] is not pd.NA]:
            clear = sum(not row["close"] for row in tested)
            text += f". The seeds separate the leader from the rest in {clear:,} of them"
        yield Finding(f"{text}.")
        return
    for (where, row), rivals in zip(leaders, analysis.conditions, strict=True):
        if not row["leaders"]:
            continue
        means = {analysis.key(cell): analysis.summary(cell).mean for cell in rivals}
        steady = {analysis.key(cell) for cell in rivals if analysis.summary(cell).sd == 0}
        first, second = numbers(row["best"], means[label(row["runner_up"])])
        text = f"For {describe(where)}, " if where else ""
        if len(row["leaders"]) > 1:
            text += f"{listed(map(who, row['leaders']))} tie for {best}, {first}."
        else:
            text += f"{who(row['leaders'][0])} has {best}: {first}, "
            text += f"against {second} for {who(row['runner_up'])}. "
            if row["separates"] is pd.NA:
                text += "One seed cannot tell this from luck."
            elif steady.issuperset([label(row["leaders"][0]), label(row["runner_up"])]):
                text += "Neither varies with the seed, so the seeds cannot say whether that gap matters."
            elif row["close"]:
                text += f"The seeds do not confirm its lead over {listed(map(who, row['close']), 4)}."
            else:
                text += f"The seeds separate {'the two' if len(rivals) == 2 else 'it from the rest'}"
                seeds = min(n for cell in rivals if (n := analysis.summary(cell).n))
                text += f", but {seeds} seeds are weak evidence." if seeds < 5 else "."
        if absent := [analysis.who(cell) for cell in rivals if not analysis.summary(cell).n]:
            text += f" There is no result for {listed(absent, 4)}."
        if short := [cell for cell in rivals if 0 < analysis.summary(cell).n < len(cell.runs)]:
            fewest = min(short, key=lambda cell: analysis.summary(cell).n)
            has = f"{analysis.summary(fewest).n} of {len(fewest.runs)} seeds"
            if len(short) == 1:
                text += f" For {analysis.who(fewest)}, only {has} have a result."
            else:
                text += f" {len(short):,} of the cells are incomplete, with as few as {has}."
        yield Finding(text)


def _evidence(analysis: Analysis, pairs: pd.DataFrame) -> Iterator[Finding]:
    tested = pairs[pairs["separates"].notna()]
    if tested.empty:
        return
    apart, significant = int(tested["separates"].sum()), int((tested["p_holm"] < LEVEL).sum())
    text = f"The seeds separate {apart:,} of {count(len(tested), 'pair')}"
    text += " with a leader" * (max(map(len, analysis.conditions)) > MOST_PAIRED)
    text += f". The stricter Mann–Whitney test, with Holm's correction, finds {significant or 'none'} "
    text += f"significant at {LEVEL}."
    # Even the most extreme order of the runs has this chance.
    a, b = max(zip(tested["n_a"], tested["n_b"], strict=True), key=min)
    orders = math.comb(a + b, a)
    if apart and not significant and orders < 2 * len(tested) / LEVEL:
        text += f" With {min(a, b)} seeds it cannot reach that level, and two equally good settings separate"
        text += f" by luck at least 1 time in {orders // 2:,}." if orders < 40 else " by luck now and then."
    yield Finding(text)


def _stability(analysis: Analysis, ranks: list[Record], leaders: list[Record]) -> Iterator[Finding]:
    parts = []
    firsts: dict[str, float] = {}
    for _, row in ranks:
        if row["first_places"] > 0:
            name = describe({str(analysis.group.compare): row["value"]})
            firsts[name] = firsts.get(name, 0) + row["first_places"]
    if any(row["seeds"] > 1 for _, row in leaders):
        contests = sum(row["seeds"] for _, row in leaders)
        places = sorted(firsts.items(), key=lambda each: -each[1])
        shares = listed(f"{name} ({round(times, 1):,g})" for name, times in places)
        parts.append(f"Seed by seed, the {contests:,} first places go to {shares}.")
    if known := [each for each in leaders if not math.isnan(each[1]["other_ranking"])]:
        where, row = max(known, key=lambda each: each[1]["other_ranking"])
        if row["other_ranking"]:
            share = f"{row['other_ranking']:.0%}" if row["other_ranking"] >= 0.01 else "under 1%"
            worst = f" for {describe(where)}, the least stable condition" if len(known) > 1 else ""
            parts.append(f"Three seeds would have given another ranking {share} of the time{worst}.")
        else:
            parts.append("Three seeds would have given the same ranking.")
    if parts:
        yield Finding(" ".join(parts))


def _ranks_table(analysis: Analysis, ranks: list[Record]) -> Table:
    axis = str(analysis.group.compare)
    order = {name: at for at, name in enumerate(dict.fromkeys(label(where) for where, _ in ranks))}
    ranks = sorted(
        ranks, key=lambda each: (order[label(each[0])], np.nan_to_num(each[1]["rank"], nan=np.inf))
    )
    rows: list[Row] = [
        ({**where, axis: row["value"]}, [row[name] for name in ("rank", "n", "mean", "iqm", "first_places")])
        for where, row in ranks
    ]
    return Table(
        "ranks",
        f"Ranks by mean {analysis.metric}. A first place is a seed on which a value did best; only "
        "seeds with a result for every value count.",
        spelt([*analysis.axes, axis], ["rank", "n", "mean", "IQM", "first places"], rows),
        bold={(at, "mean") for at, (_, row) in enumerate(ranks) if row["rank"] == 1},
        folded=len(rows) > 24,
    )


def _leaders_table(analysis: Analysis, leaders: list[Record]) -> Table:
    rows: list[Row] = []
    for where, row in leaders:
        names = [
            listed(map(label, row["leaders"])) or BLANK,
            label(row["runner_up"]) if row["leaders"] else BLANK,
        ]
        reason = "needs over 3 complete seeds" if math.isnan(row["other_ranking"]) else ""
        reason = reason if row["leaders"] else "fewer than two have results"
        close = listed(map(label, row["close"]), 4) or ("none" if row["leaders"] else BLANK)
        rest = [row[name] for name in ("seeds", "other_ranking", "other_leader")]
        rows.append((where, [*names, row["gap"], close, *rest, reason]))
    columns = [
        "leader",
        "runner-up",
        "gap",
        "not separated from",
        "complete seeds",
        "other ranking",
        "other leader",
        "remarks",
    ]
    return Table(
        "leaders",
        "The leader, and how often three of the complete seeds would have given another ranking or leader.",
        spelt(analysis.axes, columns, rows),
        {"gap": ".3g", "other ranking": ".0%", "other leader": ".0%"},
    )


def _pairs_table(analysis: Analysis, comparison: Comparison) -> Table:
    rows: list[Row] = []
    for where, row in _records(analysis, comparison.pairs, PAIRS):
        interval = BLANK if math.isnan(row["low"]) else f"{row['low']:.2f} to {row['high']:.2f}"
        tests = [row[name] for name in ("separates", "p_value", "p_holm", "reason")]
        rows.append((where, [label(row["a"]), label(row["b"]), row["p_a_beats_b"], interval, *tests]))
    columns = ["A", "B", "P(A beats B)", "95% interval", "separates", "p", "p (Holm)", "remarks"]
    caption = (
        f"How often a run of A has a better {analysis.metric} than a run of B. They separate if the interval "
    )
    caption += "excludes 0.5. p is the two-sided Mann–Whitney test's."
    if max(map(len, analysis.conditions)) > MOST_PAIRED:
        caption += (
            f" With over {MOST_PAIRED} values, only the leader is paired; Holm still counts every pair."
        )
    formats = {"P(A beats B)": ".2f", "p": ".2g", "p (Holm)": ".2g"}
    table = spelt(analysis.axes, columns, rows)
    return Table("pairs", caption, table, formats, data=comparison.pairs, folded=len(rows) > 30)


def sections(analysis: Analysis) -> Iterator[Section]:
    comparison = analysis.comparison
    if comparison is None or not any(comparison.leaders["leaders"].map(len)):
        return
    if analysis.group.select and comparison.pairs["separates"].isna().all():
        return  # the search's own table is the ranking
    ranks = _records(analysis, comparison.ranks, RANKS)
    leaders = _records(analysis, comparison.leaders, LEADERS)
    blocks: list[Block] = [] if analysis.group.select else list(_leads(analysis, leaders))
    blocks += [*_evidence(analysis, comparison.pairs), *_stability(analysis, ranks, leaders)]
    blocks += [
        Text("All of this measures luck in training, not how results would change with other data."),
        _leaders_table(analysis, leaders),
        _ranks_table(analysis, ranks),
        _pairs_table(analysis, comparison),
    ]
    yield Section(f"Comparison by {analysis.group.compare}", blocks)

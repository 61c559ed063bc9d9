"""Rankings in words: who leads, how sure that is, and how the models stand against the baselines."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from campaign.report.ranking import Entrant, Pair, Ranking, Verdict
from campaign.report.words import listed, number, percent
from campaign.units import cell_name, count

LONG_NAME = 30  # characters; the tables name such a loser
MOST_NAMED = 4  # conditions whose leaders get their scores in the sentence


def verdict(pair: Pair | None, elsewhere: str) -> str:
    """Ends the sentence "The lead ..."."""
    if pair is None:
        return "is not tested"
    seeded = pair.win.separates
    seeds = min((each.results for each in (pair.a, pair.b) if each.results > 1), default=1)
    return {
        Verdict.WITHHELD: "gets no verdict",
        Verdict.ONE_SEED: "cannot be told from luck with one seed",
        Verdict.LUCK: f"is not confirmed by {seeds} seeds",
        Verdict.NO_SPREAD: "is untested, as neither side varies with the seed",
        Verdict.PERIOD: f"{'holds over seeds but ' if seeded else ''}may not survive {elsewhere}",
        Verdict.SEEDS: "holds over seeds",
        Verdict.SURE: f"holds over {'seeds and ' if seeded else ''}{elsewhere}",
    }[pair.verdict]


def _contested(ranking: Ranking) -> list[tuple[Entrant, Pair]]:
    """Those that the leader's claim is about. Of a baseline, one asks if it beats the best model."""
    leader, *others = ranking.ranked
    if leader.baseline and (model := ranking.best(False)):
        others = [model]
    return [(other, pair) for other in others if (pair := ranking.pair(leader, other))]


def weakest(ranking: Ranking) -> Pair | None:
    """The leader's least certain pair, which says how sure its lead is."""
    return min((pair for _, pair in _contested(ranking)), key=lambda pair: pair.verdict, default=None)


def runner_up(ranking: Ranking) -> Entrant | None:
    return next((other for other, _ in _contested(ranking)), None)


def _name(entrant: Entrant) -> str:
    return f"the baseline {entrant.name}" if entrant.baseline else entrant.name


def _best(ranking: Ranking) -> str:
    return f"the {'lowest' if ranking.goal == 'min' else 'highest'} {ranking.score}"


def _margin(ranking: Ranking, model: Entrant, baseline: Entrant) -> str:
    gap = abs(model.mean - baseline.mean)
    if ranking.rescaled or not min(model.mean, baseline.mean) > 0:
        return number(gap, 2)
    return percent(gap / baseline.mean)


def caveats(ranking: Ranking) -> Iterator[str]:
    """What a reader must know before quoting the leader."""
    scored = [each for each in ranking.entrants if each.values]
    if why := next((each.ignored for each in scored if each.ignored), ""):
        yield why
    leader = ranking.ranked[0] if ranking.ranked else None
    if barred := [each for each in scored if each.lost and leader and not ranking.ahead(leader, each)]:
        who = barred[0].name if len(barred) == 1 else f"{len(barred)} others"
        why = barred[0].lost if len(barred) == 1 else "they lost seeds"
        yield f"{who} scored better but cannot win, as {why}"
    if leader and any(each.flagged for each in scored):
        other = ranking.without_flagged().ranked[:1]
        if other and other[0].name != leader.name:
            yield f"without the flagged runs {other[0].name} would lead"
        elif leader.flagged:
            yield f"{leader.name} includes {count(len(leader.flagged), 'flagged run')}"
    if ranking.caveat:
        yield ranking.caveat


def _lead(ranking: Ranking, elsewhere: str) -> str:
    if not ranking.ranked:
        lost = [each for each in ranking.entrants if each.lost and each.values]
        if len(ranking.entrants) == 1:
            return f"the mean {ranking.score} is {ranking.text(lost[0])}, but {lost[0].lost}"
        return f"nothing wins on {ranking.score}, since every cell with a result lost seeds"
    leader, second, pair = ranking.ranked[0], runner_up(ranking), weakest(ranking)
    if len(ranking.leaders) > 1:
        return f"{listed(map(_name, ranking.leaders), 3)} tie for {_best(ranking)}, {ranking.text(leader)}"
    if not (second and pair):
        low, high = leader.summary.low, leader.summary.high
        text = f"{_name(leader)} has a mean {ranking.score} of {ranking.text(leader)}"
        if len(ranking.entrants) == 1:
            text = f"the mean {ranking.score} is {ranking.text(leader)}"
        if leader.results > 1:
            interval = f"{low:{ranking.spec(leader)}} to {high:{ranking.spec(leader)}}"
            return f"{text} (95% interval {interval}, from {leader.results} seeds)"
        return f"{text}, {'the same for every seed' if leader.summary.n > 1 else 'from one result'}"
    text = (
        f"{_name(leader)} has {_best(ranking)}, {ranking.text(leader)}, against {ranking.text(second)} for "
    )
    if leader.baseline == second.baseline:
        text += second.name if len(second.name) <= LONG_NAME else "the runner-up"
    else:
        model, baseline = (second, leader) if leader.baseline else (leader, second)
        text += f"the best {'baseline' if second.baseline else 'model'}, {second.name} "
        text += f"(a gap of {_margin(ranking, model, baseline)})"
    rival = pair.b if pair.a is leader else pair.a
    over = "" if rival is second else f" over {rival.name if len(rival.name) <= LONG_NAME else 'some others'}"
    over = " over that model" if leader.baseline and not second.baseline else over
    return f"{text}; the lead{over} {verdict(pair, elsewhere)}"


def _tally(noun: str, pairs: Mapping[str, Pair | None], elsewhere: str, whole: int) -> str:
    """'the lead holds over seeds for wind, and is not confirmed by 10 seeds in 3', of `whole` conditions."""
    places = defaultdict(list)
    for where, pair in sorted(pairs.items(), key=lambda each: -each[1].verdict if each[1] else 1):
        places[verdict(pair, elsewhere)].append(where)
    if len(places) == 1 and len(pairs) == whole > 1:
        return f"in each, the {noun} {next(iter(places))}"
    parts = [
        f"{text} for {listed(names)}" if len(names) <= 2 else f"{text} in {len(names):,} conditions"
        for text, names in places.items()
    ]
    return f"the {noun} " + ", and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def _leads(rankings: Sequence[Ranking], elsewhere: str) -> str:
    named, wins, pairs = len(rankings) <= MOST_NAMED, defaultdict(list), {}
    for ranking in rankings:
        where, leaders = cell_name(ranking.where), ranking.leaders
        winner = _name(leaders[0]) if len(leaders) == 1 else "a tie" if leaders else "nobody (lost seeds)"
        wins[winner].append(f"{where} ({ranking.text(leaders[0])})" if named and leaders else where)
        if len(leaders) == 1 and len(ranking.ranked) > 1:
            pairs[where] = weakest(ranking)
    ordered = sorted(wins.items(), key=lambda each: -len(each[1]))
    if len(ordered) == 1 and not named:
        text = f"{_best(rankings[0])} goes to {ordered[0][0]} in all {len(rankings):,} conditions"
    elif named:
        text = f"{_best(rankings[0])} goes to "
        text += ", and to ".join(f"{winner} for {listed(places)}" for winner, places in ordered)
    else:
        text = f"of {len(rankings):,} conditions, {_best(rankings[0])} goes to "
        text += listed((f"{winner} in {len(places):,}" for winner, places in ordered), 5)
    beaten = all(ranking.best(False) and ranking.ranked[0].baseline for ranking in rankings)
    noun = "lead over the best model" if beaten else "lead"
    return f"{text}; {_tally(noun, pairs, elsewhere, len(rankings))}" if pairs else text


def lead(rankings: Sequence[Ranking], elsewhere: str) -> str:
    """Who won and whether that is sure, with its caveats. It has no capital and no full stop."""
    if len(rankings) == 1:
        where = f"for {cell_name(rankings[0].where)}, " if rankings[0].where else ""
        return "; ".join([where + _lead(rankings[0], elsewhere), *caveats(rankings[0])])
    places = defaultdict(list)
    for ranking in rankings:
        for caveat in caveats(ranking):
            places[caveat].append(cell_name(ranking.where))
    notes = [
        text if len(names) == len(rankings) else f"for {listed(names, 3)}, {text}"
        for text, names in places.items()
    ]
    if len(notes) > 2:
        notes[1:] = [f"the ranking has {len(notes) - 1} more caveats"]
    return "; ".join([_leads(rankings, elsewhere), *notes])


def against_baselines(rankings: Sequence[Ranking], elsewhere: str) -> str:
    """How the best model stands against the best baseline, unless `lead` has said so."""
    duels = [
        (ranking, model, baseline)
        for ranking in rankings
        if (model := ranking.best(False)) and (baseline := ranking.best(True))
    ]
    if not duels:
        return ""
    if len(rankings) == 1:
        ranking, model, baseline = duels[0]
        if baseline in (ranking.ranked[0], runner_up(ranking)):
            return ""
        margin, told = _margin(ranking, model, baseline), verdict(ranking.pair(model, baseline), elsewhere)
        text = f"the best baseline, {baseline.name} ({ranking.text(baseline)})"
        return f"that beats {text}, by {margin}, which {told}"

    def margins(some: list[tuple[Ranking, Entrant, Entrant]]) -> str:
        texts = sorted(
            (_margin(*duel) for duel in some), key=lambda text: float(text.strip("%").replace(",", ""))
        )
        return " to ".join(dict.fromkeys([texts[0], texts[-1]]))

    won = [duel for duel in duels if duel[0].ahead(*duel[1:])]
    if not won:
        bests = Counter(model.name for _, model, _ in duels)
        who = listed(
            (f"{name} in {times:,}" if len(bests) > 1 else name for name, times in bests.most_common()), 4
        )
        return f"no model beats the best baseline: the best ({who}) is {margins(duels)} behind"
    pairs = {cell_name(ranking.where): ranking.pair(model, baseline) for ranking, model, baseline in won}
    text = f"the best model beats the best baseline in {len(won):,} of {count(len(duels), 'condition')}"
    return f"{text}, by {margins(won)}; {_tally('gain', pairs, elsewhere, len(won))}"

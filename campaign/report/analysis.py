"""What several parts of a report need to know of a group, worked out once."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from campaign.report import stats
from campaign.report.grid import GREY, PALETTE, Cell, colours, settings
from campaign.report.ranking import Entrant, Ranking, judge
from campaign.report.study import Benchmark, Rival, Study, averaged
from campaign.report.words import listed, numbers, seeds_named
from campaign.state.grouping import grouped
from campaign.state.ranking import Metric, criterion, is_lost, kept_apart, ranked, value_of
from campaign.state.records import Attempt, Group, RunRecord, State
from campaign.state.results import Results
from campaign.units import cell_name, label

OUTLIER = "outlier"
IDENTICAL = "identical"

# What should be the same for all the runs of a cell.
ORIGINS: dict[str, Callable[[Attempt], str]] = {
    "code": lambda attempt: attempt.code,
    "data": lambda attempt: ", ".join(f"{name} {version}" for name, version in sorted(attempt.data.items())),
    "GPU model": lambda attempt: attempt.gpu or "none",
}


class Analysis:
    """One group's cells, their statistics, flags and rankings."""

    def __init__(self, results: Results, group: Group, study: Study | None = None) -> None:
        self.results = results
        self.planned = group  # with the axes that are averaged over
        self.cells = settings(results, group)
        self.study = study or Study(group.name)
        if group.average_over:
            self.study = averaged(self.study, self.cells)
        # The group as its cells see it. In a search, many cells share each value of `compare`.
        grid = {axis: values for axis, values in group.grid.items() if axis not in group.average_over}
        compare = group.compare if group.compare in grid and not group.search else None
        self.group = replace(group, grid=grid, compare=compare)
        self.runs = [run for cell in self.cells for run in cell.runs]
        self.metric, self.goal = criterion(group)
        self._rivals = {
            rival.cell.runs[0].id: (benchmark, rival)
            for benchmark in self.study.benchmarks
            for rival in benchmark.rivals
            if rival.cell
        }

    @cached_property
    def metrics(self) -> list[str]:
        """Every metric of the group, the headline first."""
        named = [name for name in (self.group.metric, self.group.select) if name]
        return list(dict.fromkeys([*named, *(name for run in self.runs for name in run.metrics)]))

    @cached_property
    def summaries(self) -> dict[tuple[Cell, str], stats.Summary]:
        keys = [(cell, metric) for cell in self.cells for metric in self.metrics]
        samples = [list(self.values(cell, metric).values()) for cell, metric in keys]
        return dict(zip(keys, stats.summarise_all(samples), strict=True))

    def summary(self, cell: Cell) -> stats.Summary:
        return self.summaries[cell, self.metric] if self.metric else stats.Summary(0)

    def values(self, cell: Cell, metric: Metric | None = None) -> dict[int, float]:
        """The finite values by seed. Those of the group's own metric are at hand."""
        return self._own_values[cell] if metric in (None, self.metric) else cell.values(metric or "")

    @cached_property
    def _own_values(self) -> dict[Cell, dict[int, float]]:
        return {cell: cell.values(self.metric) if self.metric else {} for cell in self.cells}

    @cached_property
    def lost(self) -> dict[Cell, str]:
        """The cells with seeds that ran to their end and gave no score, each with those seeds in words."""
        return {cell: why for cell in self.cells if (why := _lost(cell, self.metric or ""))}

    @cached_property
    def gaps(self) -> dict[Cell, str]:
        """The same for the cells that lack any result. A pruned trial lacks none: it was meant to stop."""
        kept = ([run for run in cell.runs if not run.pruned] for cell in self.cells)
        texts = (missing(runs, self.metric) for runs in kept)
        return {cell: why for cell, why in zip(self.cells, texts, strict=True) if why}

    @cached_property
    def mixed(self) -> dict[Cell, dict[str, dict[str, list[RunRecord]]]]:
        """By cell, each kind of origin in which its results differ, with the runs of each version."""
        return {cell: _origins(cell) for cell in self.cells}

    def benchmark(self, cell: Cell) -> Benchmark | None:
        return self._rivals.get(cell.runs[0].id, (None,))[0]

    @cached_property
    def axes(self) -> list[str]:
        """The axes that make a condition. Without `compare`, so do those that choose a study's test set."""
        apart = kept_apart(self.planned, self.results.groups.values())
        if self.planned.compare in self.group.grid:
            return apart
        tests = grouped(self.cells, self.benchmark).values()
        return [
            axis for axis in self.varied if axis in apart or not any(_varies(axis, some) for some in tests)
        ]

    @cached_property
    def varied(self) -> list[str]:
        """The axes on which the cells differ."""
        return [axis for axis in self.group.grid if _varies(axis, self.cells)]

    @cached_property
    def conditions(self) -> list[list[Cell]]:
        """The cells that belong side by side."""
        return list(grouped(self.cells, lambda cell: label(self.condition(cell))).values())

    def condition(self, cell: Cell) -> dict[str, Any]:
        return {axis: cell.point[axis] for axis in self.axes}

    def where(self, cell: Cell) -> str:
        """The name of the cell's condition, which may be empty."""
        return cell_name(self.condition(cell))

    def who(self, cell: Cell) -> str:
        """The name of the cell within its condition."""
        own = [axis for axis in cell.point if axis not in self.axes]
        name = cell_name(
            {axis: cell.point[axis] for axis in [each for each in own if each in self.varied] or own}
        )
        return name or (self._rivals[cell.runs[0].id][1].name if self.benchmark(cell) else self.group.name)

    def key(self, cell: Cell) -> str:
        """The cell's key in `colours`."""
        return label(cell.point[self.group.compare]) if self.group.compare else self.who(cell)

    def entrants(self, members: Sequence[Cell], metric: Metric, rescale: bool = True) -> list[Entrant]:
        """The cells as they enter a ranking. On the group's own metric, their study's baselines join them."""
        tests = [
            test for test in dict.fromkeys(map(self.benchmark, members)) if test and metric == self.metric
        ]
        shown = tests[0].shown if rescale and len(tests) == 1 and tests[0].shown else float

        def blocks(rival: Rival | None) -> stats.Floats | None:
            if not (rival and rival.blocks and len(tests) == 1):
                return None
            scores, weights = np.array(rival.blocks, dtype=float)
            return np.array([list(map(shown, scores)), weights])

        palette = colours(self.results)
        samples = [{seed: shown(x) for seed, x in self.values(cell, metric).items()} for cell in members]
        summaries = stats.summarise_all([list(values.values()) for values in samples])
        found = []
        for cell, values, summary in zip(members, samples, summaries, strict=True):
            rival = self._rivals.get(cell.runs[0].id, (None, None))[1]
            entrant = Entrant(self.who(cell), values, summary, cell, bool(rival and rival.baseline))
            entrant.lost = self.lost.get(cell, "") if metric == self.metric else _lost(cell, metric)
            entrant.ignored = self.ignored.get(cell, "")
            entrant.flagged = frozenset(run.seed for run in cell.runs if run.id in self.flags)
            entrant.blocks, entrant.colour = blocks(rival), palette.get(self.key(cell), PALETTE[0])
            found.append(entrant)
        for test in tests:
            for rival in test.rivals:
                if not rival.cell and math.isfinite(score := shown(rival.score)):
                    name = rival.name if len(tests) == 1 else f"{rival.name} ({test.name})"
                    summary = stats.Summary(1, score, 0.0, iqm=score)
                    found.append(
                        Entrant(name, {0: score}, summary, None, True, blocks=blocks(rival), colour=GREY)
                    )
        return found

    def rank(self, metric: Metric, goal: str) -> list[Ranking]:
        """A ranking for each condition, with verdicts."""
        found = []
        for members in self.conditions:
            ranking = Ranking(self.condition(members[0]), self.entrants(members, metric), str(metric), goal)
            tests = [test for test in dict.fromkeys(map(self.benchmark, members)) if test]
            if len(tests) > 1:
                ranking.caveat = "the cells were scored on different test sets"
            elif tests and metric == self.metric:
                ranking.score, ranking.rescaled = self.study.score or ranking.score, bool(tests[0].shown)
                ranking.unit, ranking.caveat = tests[0].unit, tests[0].caveat
            found.append(ranking)
        judge(found)
        return found

    @cached_property
    def rankings(self) -> list[Ranking]:
        """The rankings on the group's own metric, of the conditions in which some cell has a score."""
        found = self.rank(self.metric, self.goal) if self.metric else []
        return [each for each in found if any(entrant.cell and entrant.values for entrant in each.entrants)]

    def winner(self, cells: Sequence[Cell]) -> Cell | None:
        """Of these cells, the one that `top` lists first and that `best_of` takes."""
        return min(self._order.keys() & cells, key=self._order.__getitem__, default=None)

    @cached_property
    def _order(self) -> dict[Cell, int]:
        owners = {run.id: cell for cell in self.cells for run in cell.runs}
        scored = ranked(self.group, sorted(self.runs, key=lambda run: run.position or 0))
        best_first = dict.fromkeys(owners[run.id] for each in scored for run in each.runs)
        return {cell: at for at, cell in enumerate(best_first)}

    @cached_property
    def unscored(self) -> list[str]:
        """The names of the other conditions."""
        return [self.where(some[0]) for some in self.conditions if not any(map(self.values, some))]

    @cached_property
    def ignored(self) -> dict[Cell, str]:
        """Cells whose results are identical across an axis, or seeds, that the command does not mention."""
        found: dict[Cell, dict[str, None]] = defaultdict(dict)
        unseen = self.group.unseen
        # A search varies its parameters all at once, so they are also tried together.
        for axes in [*([axis] for axis in unseen), [axis for axis in unseen if axis != "seed"]]:
            for cell in self._identical(axes) if axes else ():
                found[cell] |= dict.fromkeys("the seed" if axis == "seed" else axis for axis in axes)
        return {
            cell: f"the results are identical across {listed(names)}, which the command does not mention"
            for cell, names in found.items()
        }

    def _identical(self, axes: list[str]) -> Iterator[Cell]:
        """The cells among which no score changes when only these axes do."""
        scored = [
            (cell, {**{axis: run.params.get(axis) for axis in self.planned.grid}, "seed": run.seed}, value)
            for cell in self.cells
            for run in cell.runs
            if (value := value_of(run, self.metric or "")) is not None and math.isfinite(value)
        ]
        for some in grouped(scored, lambda each: label(each[1] | dict.fromkeys([*axes, "seed"]))).values():
            alike = grouped(some, lambda each: label(each[1] | dict.fromkeys(axes))).values()
            varied = [same for same in alike if len({label(point) for _, point, _ in same}) > 1]
            if varied and all(len({value for *_, value in same}) == 1 for same in varied):
                yield from (cell for cell, *_ in some)

    @cached_property
    def flags(self) -> dict[str, dict[str, str]]:
        """The flags of each flagged run, by its id: the task's own, or else that it is an outlier."""
        found = {}
        for cell in self.cells:
            values = self.values(cell)
            far = (
                dict(zip(values, stats.outliers(list(values.values())), strict=True))
                if len(values) > 3
                else {}
            )
            for run in (run for run in cell.runs if not run.pruned):
                if run.flags:
                    found[run.id] = run.flags
                elif far.get(run.seed):
                    rest = [value for seed, value in values.items() if not far[seed]]
                    value, low, high = numbers(values[run.seed], min(rest), max(rest))
                    others = f"{low} to {high} in {len(rest)} other seeds"
                    found[run.id] = {OUTLIER: f"{self.metric} is {value}, against {others}"}
        return found

    @cached_property
    def suspects(self) -> dict[str, dict[str, str]]:
        """`flags`, and the finished runs of the cells that ignore a setting."""
        found = dict(self.flags)
        for cell, why in self.ignored.items():
            found |= {run.id: {**found.get(run.id, {}), IDENTICAL: why} for run in cell.runs if run.metrics}
        return found


def _varies(axis: str, some: Sequence[Cell]) -> bool:
    return len({label(cell.point[axis]) for cell in some}) > 1


def absence(run: RunRecord, metric: Metric | None) -> str:
    """Why the run gives no value of the metric, or nothing if it does."""
    if not (result := run.result):
        failure = run.failure if run.state is State.FAILED else None
        return f"failed ({failure.cause})" if failure else str(run.state)
    if result.pruned:
        return "pruned"
    if metric is None:
        return ""
    if (value := value_of(run, metric)) is None:
        return "did not report it"
    return "" if math.isfinite(value) else f"reported {value}"


def missing(
    runs: Iterable[RunRecord], metric: Metric | None, join: Callable[[list[str]], str] = "; ".join
) -> str:
    """'seed 44 failed (timeout); seeds 50, 51 pending'."""
    seeds = defaultdict(set)
    for run in runs:
        if why := absence(run, metric):
            seeds[why].add(run.seed)
    return join([f"{seeds_named(each)} {why}" for why, each in seeds.items()])


def _lost(cell: Cell, metric: Metric) -> str:
    runs = [run for run in cell.runs if is_lost(run, metric)]
    return missing(runs, metric, listed) if runs else ""


def _origins(cell: Cell) -> dict[str, dict[str, list[RunRecord]]]:
    done = [run for run in cell.runs if run.result]
    return {
        kind: grouped(done, lambda run: version(run.attempts[-1]))  # noqa: B023
        for kind, version in ORIGINS.items()
        if len({version(run.attempts[-1]) for run in done}) > 1
    }


def analyse(results: Results, studies: Mapping[str, Study] | None = None) -> list[Analysis]:
    """An analysis of each group that has runs."""
    analyses = (Analysis(results, group, (studies or {}).get(name)) for name, group in results.groups.items())
    return [analysis for analysis in analyses if analysis.cells]

"""What a package can tell a report about a group: its data, its tests, and the baselines to rank with it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from campaign.report.grid import Cell


@dataclass(frozen=True, eq=False)
class Rival:
    """A cell that took a benchmark, or a baseline that was scored on it without being a cell."""

    name: str
    cell: Cell | None = None
    score: float = math.nan  # of a baseline that is no cell, on the metric that ranks the group
    baseline: bool = False
    # The score on each block of the test period, as the mean over seeds, and each block's weight.
    blocks: tuple[ArrayLike, ArrayLike] | None = None


@dataclass(frozen=True, eq=False)
class Benchmark:
    """One test set, with all that were scored on it."""

    key: Hashable  # equal in two groups or campaigns only if their scores can be compared
    rivals: Sequence[Rival]
    name: str = ""
    unit: str = ""
    caveat: str = ""  # a clause that stands beside each claim about it
    shown: Callable[[float], float] | None = None  # a rising straight line from the metric to `Study.score`


@dataclass(frozen=True, eq=False)
class Study:
    """What a report hook knows of one group. It is yielded like a Section."""

    group: str
    benchmarks: Sequence[Benchmark] = ()
    data: str = ""  # ends the sentence "190 runs on ..."
    score: str = ""  # what people call the metric, such as "MAE"
    caveats: Sequence[str] = ()  # clauses for the top of the report
    verdict: str = ""  # replaces the group's sentences on the first screen
    elsewhere: str = "other test data"  # what the blocks are a sample of


def averaged(study: Study, cells: Sequence[Cell]) -> Study:
    """The study for cells that each average over several of its own. Its baselines are averaged alike."""
    known = {
        rival.cell.runs[0].id: (test, rival)
        for test in study.benchmarks
        for rival in test.rivals
        if rival.cell
    }
    entered: dict[tuple[Benchmark, ...], list[Rival]] = defaultdict(list)
    for cell in cells:
        if parts := [known[run.id] for run in cell.runs if run.id in known]:
            entered[tuple(test for test, _ in parts)].append(replace(parts[0][1], cell=cell, blocks=None))
    benchmarks = []
    for tests, rivals in entered.items():
        scores = [{each.name: each.score for each in test.rivals if not each.cell} for test in tests]
        for name in scores[0]:
            mean = sum(each.get(name, math.nan) for each in scores) / len(scores)
            rivals.append(Rival(name, score=mean, baseline=True))
        unit = tests[0].unit if len({test.unit for test in tests}) == 1 else ""
        caveat = "; ".join(dict.fromkeys(test.caveat for test in tests if test.caveat))
        benchmarks.append(Benchmark(tuple(test.key for test in tests), rivals, tests[0].name, unit, caveat))
    # Each test may rescale the metric in its own way, so the mean is shown as it is.
    rescaled = any(test.shown for test in study.benchmarks)
    return replace(study, benchmarks=benchmarks, score="" if rescaled else study.score)

"""What a package can tell a report about a group: its data, its tests, and the baselines to rank with it."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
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

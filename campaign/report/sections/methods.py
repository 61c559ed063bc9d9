"""The definitions, for a reader who has only the report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from campaign.report import stats
from campaign.report.analysis import Analysis
from campaign.report.document import Section, Text
from campaign.state.results import Results


def sections(results: Results, analyses: Sequence[Analysis]) -> Iterator[Section]:
    paragraphs = [
        "A cell is one point of a group's grid, and a run is a cell with a seed. n counts the runs that "
        "succeeded with a finite value; nothing stands in for the others. A dash is a value that cannot be "
        "computed. Groups are never ranked against each other.",
        "SD divides by n − 1, and CV is SD ÷ mean. The interquartile mean (IQM) drops the lowest and the "
        "highest quarter of the values, rounded down, and averages the rest.",
        f"Intervals are 95% percentile bootstraps of {stats.DRAWS:,} draws with a fixed seed, each cell "
        "resampled on its own. With few seeds they are too narrow. “Seeds needed” is the least n whose 95% "
        f"t interval of the mean would be within ±{stats.PRECISION:.0%}, at the observed CV.",
        "An outlier is a run so far from its cell's other seeds that normally distributed results would "
        f"give one in about {1 / stats.OUTLIER_LEVEL:,.0f} cells (a generalised extreme Studentised deviate "
        "test). It takes at least four seeds to find one.",
    ]
    if any(analysis.comparison for analysis in analyses):
        paragraphs.append(
            "P(A beats B) is the share of all pairs of a run of A and a run of B in which A is better, ties "
            "counting half. The seeds separate A and B if its interval excludes 0.5. That is not corrected "
            "for the number of pairs. The Mann–Whitney p is, by Holm's method over all the pairs of a group."
        )
    yield Section("Methods", [Text(text) for text in paragraphs])

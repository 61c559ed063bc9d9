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
        "succeeded with a finite value; nothing stands in for the others. Seeds that all give the same value "
        "are one result. A dash is a value that cannot be computed.",
        "Intervals are Student's t intervals of the mean. They cover 95% if scores are normally distributed, "
        "and less if they are skewed or a few runs collapse. Means have the digits that their standard "
        "errors support. SD divides by n − 1, and CV is SD ÷ mean. The interquartile mean (IQM) drops the "
        f"lowest and the highest quarter of the values, so it needs {stats.FEWEST_FOR_IQM}.",
        "Cells are ranked by their means. One with a failed, diverged or non-finite seed is not ranked. A "
        "lead holds over seeds if Welch's t statistic, with the degrees of freedom of the side with fewer "
        f"seeds, is significant at {stats.LEVEL:.0%} after Holm's correction for all the pairs of the group. "
        "A lead that is not confirmed may be luck, or may need more seeds: it does not show a tie.",
        "An outlier is a run so far from its cell's other seeds that normally distributed results would "
        f"give one in about {1 / stats.OUTLIER_LEVEL:,.0f} cells (a generalised extreme Studentised deviate "
        "test). It takes at least four seeds to find one.",
    ]
    if any(rival.blocks for each in analyses for test in each.study.benchmarks for rival in test.rivals):
        paragraphs.append(
            "The test period is luck too. A paired block bootstrap cuts it into blocks and draws them "
            f"{stats.DRAWS:,} times, the same for both sides of a pair. The gap ÷ its standard error is "
            f"tested by Student's t, again with Holm's correction. That takes {stats.FEWEST_BLOCKS} blocks, "
            "and says nothing of conditions unlike any in the test period."
        )
    yield Section("Methods", [Text(text) for text in paragraphs])

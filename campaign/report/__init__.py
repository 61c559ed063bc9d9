"""What a package needs to add its own sections to a report. docs/report.md has an example.

Importing this loads NumPy and pandas. SciPy and Matplotlib load on first use.
"""

from campaign.report.comparing import Comparison, compare
from campaign.report.document import Code, Figure, Finding, Section, Table, Text, panels
from campaign.report.grid import Cell, cells, colours
from campaign.report.markup import csv_cell
from campaign.report.stats import Summary, Win, holm, iqm, mann_whitney, summarise, win_probability
from campaign.report.study import Benchmark, Rival, Study
from campaign.report.summaries import over_seeds, read_runs
from campaign.report.words import listed, number
from campaign.units import label

__all__ = [
    "Benchmark",
    "Cell",
    "Code",
    "Comparison",
    "Figure",
    "Finding",
    "Rival",
    "Section",
    "Study",
    "Summary",
    "Table",
    "Text",
    "Win",
    "cells",
    "colours",
    "compare",
    "csv_cell",
    "holm",
    "iqm",
    "label",
    "listed",
    "mann_whitney",
    "number",
    "over_seeds",
    "panels",
    "read_runs",
    "summarise",
    "win_probability",
]

"""What a package needs to add its own sections to a report. docs/report.md has an example.

Importing this loads NumPy and pandas. SciPy and Matplotlib load on first use.
"""

from campaign.report.comparing import Comparison, compare
from campaign.report.document import Code, Figure, Finding, Section, Table, Text, panels
from campaign.report.grid import Cell, cells, colours
from campaign.report.stats import Summary, Win, holm, iqm, mann_whitney, summarise, win_probability
from campaign.report.words import label, listed, number

__all__ = [
    "Cell",
    "Code",
    "Comparison",
    "Figure",
    "Finding",
    "Section",
    "Summary",
    "Table",
    "Text",
    "Win",
    "cells",
    "colours",
    "compare",
    "holm",
    "iqm",
    "label",
    "listed",
    "mann_whitney",
    "number",
    "panels",
    "summarise",
    "win_probability",
]

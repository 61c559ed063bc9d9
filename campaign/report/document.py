"""The parts of a report. One description gives HTML, Markdown, CSV, LaTeX and vector figures.

All text is plain: no output format reads markup in it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    import matplotlib.figure
    from matplotlib.axes import Axes

PAGE_WIDTH = 7.2  # inches: two columns of a journal


@dataclass(frozen=True)
class Text:
    """A paragraph. A warning stands out in a box."""

    text: str
    warning: bool = False


@dataclass(frozen=True)
class Finding:
    """A sentence or two made from the numbers. It stands in its section, and in the list of all findings."""

    text: str


@dataclass(frozen=True)
class Code:
    """Lines shown as they are, such as a log's."""

    text: str


@dataclass(frozen=True, eq=False)
class Table:
    """Also written to `tables/NAME.csv` and `tables/NAME.tex`. The index is not shown; NaN is a blank."""

    name: str
    caption: str
    frame: pd.DataFrame
    formats: Mapping[str, str] = field(default_factory=dict)  # by column, such as ".3f" or ".1%"
    bold: Collection[tuple[int, str]] = ()  # (row number, column)
    data: pd.DataFrame | None = None  # for the CSV, where `frame` holds numbers as text or is an extract
    folded: bool = False  # whether the HTML shows only the caption until it is clicked


@dataclass(frozen=True)
class Figure:
    """Also written to `figures/NAME.svg` and `figures/NAME.pdf`. `draw` fills an empty Matplotlib figure."""

    name: str
    caption: str
    draw: Callable[[matplotlib.figure.Figure], object]
    height: float = 3.0  # inches
    width: float = PAGE_WIDTH


@dataclass(frozen=True)
class Section:
    """A heading and what stands under it. A section that names a group is placed in that group's chapter."""

    title: str
    blocks: Sequence[Block]
    group: str | None = None


Block = Text | Finding | Code | Table | Figure | Section


def panels(figure: matplotlib.figure.Figure, count: int, columns: int = 4) -> list[Axes]:
    """`count` axes, in rows of at most `columns`."""
    columns = min(count, columns)
    grid = figure.add_gridspec(-(-count // columns), columns)
    return [figure.add_subplot(grid[place]) for place in range(count)]

"""What the study's figures have in common."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from campaign_jobs.stations.report.contests import words

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_DRAWN = 8  # lines in a panel, and panels in a figure
_CONSTANT, _CALENDAR = ("0.55", "-."), ("0.7", "-")
_BASELINES: dict[str, tuple[str, Any]] = {
    "persistence": ("0.1", ":"),
    "seasonal_naive": ("0.3", "--"),
    "training_mean": _CONSTANT,
    "base_rate": _CONSTANT,
    "calendar_mean": _CALENDAR,
    "calendar": _CALENDAR,
    "damped_anomaly": ("0.4", (0, (5, 1.5, 1, 1.5, 1, 1.5))),
    "ridge": ("0.0", "-"),
}


def draw_baseline(axes: Axes, x: ArrayLike, y: ArrayLike, name: str) -> None:
    grey, dashes = _BASELINES.get(name, ("0.75", "--"))
    axes.plot(x, y, color=grey, linestyle=dashes, linewidth=0.9, label=words(name))


def legend_below(figure: Figure, columns: int = 5) -> None:
    """One legend for all panels."""
    handles = {
        name: handle
        for axes in figure.axes
        for handle, name in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=columns, frameon=False)


def figure_size(panels: int, row: float = 2.1) -> tuple[float, float]:
    """Height and width in inches, for rows of four panels. A lone panel is not stretched across the page."""
    return 0.6 + row * math.ceil(min(panels, MOST_DRAWN) / 4), 7.2 if panels > 1 else 5.2

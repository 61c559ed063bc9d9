"""Turning a Figure into SVG and PDF, in one style whatever the user's Matplotlib settings."""

from __future__ import annotations

import io
import warnings
from typing import Any

import matplotlib as mpl
import matplotlib.figure
from matplotlib.ticker import LogFormatter, LogFormatterMathtext

from campaign.report.document import Figure
from campaign.report.grid import PALETTE
from campaign.report.words import plain

STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#555555",
    "axes.formatter.useoffset": False,
    "axes.linewidth": 0.6,
    "axes.prop_cycle": f"cycler(color={PALETTE})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 9,
    "axes.titley": 1.0,  # finding a free place for each title measures every tick again
    "figure.constrained_layout.hspace": 0.07,
    "figure.labelsize": 8,
    "figure.titlesize": 9,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "font.size": 8,
    "grid.color": "#e4e4e4",
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": "campaign",  # the same results give the same bytes
    "text.parse_math": False,
}


class PlainLog(LogFormatter):
    """Labels for a log axis that need no maths, which is off so that a $ in a name stays a $."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}" if super().__call__(x, pos) else ""


def _tidy(canvas: matplotlib.figure.Figure) -> None:
    for axes in canvas.axes:
        for axis in (axes.xaxis, axes.yaxis):
            if isinstance(axis.get_major_formatter(), LogFormatterMathtext):
                axis.set_major_formatter(PlainLog())
            if isinstance(axis.get_minor_formatter(), LogFormatterMathtext):
                axis.set_minor_formatter(PlainLog(minor_thresholds=(1, 0.4)))


def render(figure: Figure) -> tuple[bytes, bytes]:
    """The figure as SVG and as PDF."""
    svg, pdf = io.BytesIO(), io.BytesIO()
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        mpl.rcParams.update(STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser has its own fonts for the SVG
        canvas = matplotlib.figure.Figure((figure.width, figure.height), layout="constrained")
        figure.draw(canvas)
        _tidy(canvas)
        # Lay out once. Otherwise each format draws the figure twice.
        if engine := canvas.get_layout_engine():
            engine.execute(canvas)
        canvas.set_layout_engine(None)
        canvas.savefig(svg, format="svg", dpi=200, metadata={"Date": None, "Creator": None})
        canvas.savefig(pdf, format="pdf", dpi=200, metadata={"CreationDate": None})
    # XML has no way to hold a control character.
    return plain(svg.getvalue().decode()).encode(), pdf.getvalue()

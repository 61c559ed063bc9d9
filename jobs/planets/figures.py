"""The map of skill by patch, and the forecasts at three of its patches."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from campaign.report import panels
from campaign_jobs.planets.summary import Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MARKERS = {"best": "^", "median": "o", "worst": "v"}


def _place(summary: Summary, node: int) -> tuple[float, float]:
    row, column = divmod(node, len(summary["lon"]))
    return summary["lon"][column], summary["lat"][row]


def _degrees(value: float, sides: str) -> str:
    return f"{abs(value):.4g}°{sides[value < 0]}"


def skill_map(figure: Figure, summary: Summary) -> None:
    axes = panels(figure, len(summary["scores"]), columns=2)
    for axis, (period, scores) in zip(axes, summary["scores"].items(), strict=True):
        r2 = np.reshape(scores["patches"]["r2"], (len(summary["lat"]), -1))
        mesh = axis.pcolormesh(
            summary["lon"], summary["lat"], r2, cmap="RdBu", vmin=-1, vmax=1, rasterized=True
        )
        for name, example in scores["patches"]["examples"].items():
            place = _place(summary, example["node"])
            axis.plot(*place, MARKERS[name], color="white", mec="black", ms=7, clip_on=False, label=name)
        axis.set(title=period, xlabel="longitude (°E)", ylabel="latitude (°N)", facecolor="0.6")
        axis.grid(False)
    figure.colorbar(mesh, ax=axes, label="R²", extend="min", shrink=min(1, 2.5 / figure.get_figheight()))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)


def examples(figure: Figure, summary: Summary, variable: str) -> None:
    axes = panels(figure, len(MARKERS) * len(summary["scores"]), columns=len(MARKERS))
    for row, (period, scores) in enumerate(summary["scores"].items()):
        patches = scores["patches"]
        since = np.subtract(patches["time"], patches["time"][0])
        for column, (name, example) in enumerate(patches["examples"].items()):
            axis = axes[row * len(MARKERS) + column]
            known = ~np.isnan(example["observed"])
            style: dict[str, Any] = {"marker": "." if known.sum() < 40 else "", "lw": 0.9}
            axis.plot(since, example["observed"], color="black", label="observed", **style)
            forecast = np.where(known, example["forecast"], np.nan)
            axis.plot(since, forecast, color="#d55e00", label="forecast", **style)
            lon, lat = _place(summary, example["node"])
            place = f"{_degrees(lat, 'NS')}, {_degrees(lon, 'EW')}"
            axis.set_title(f"{name}: R² {patches['r2'][example['node']]:.2f}\n{place}", fontsize=8)
        axes[row * len(MARKERS)].set_ylabel(f"{variable}, {period}")
    axes[-2].set_xlabel("time since the period began, in the files' units")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)

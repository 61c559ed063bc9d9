"""The city study's part of a report: skill, forecasts against observations, and the paper's figures."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from campaign import Results
from campaign.report import Cell, Figure, Finding, Section, Table, Text, cells, label, listed, panels
from campaign_jobs.cities.forecasts import FILE, Forecasts
from campaign_jobs.cities.published import R2
from campaign_jobs.cities.task import BASELINES, UNITS

if TYPE_CHECKING:
    import matplotlib.figure

MOST_PANELS = 12
SHOWN_DAYS = 120
BLUE = "#0072b2"


@dataclass(frozen=True)
class Scores:
    """A cell that has results."""

    cell: Cell
    params: dict[str, Any]
    metrics: pd.DataFrame  # a row a seed

    @property
    def condition(self) -> str:
        """The city, the target, and the place on any further axis."""
        known = ("city", "target", "model")
        others = [f"{axis}={label(value)}" for axis, value in self.cell.point.items() if axis not in known]
        return ", ".join([self.params["city"], self.params["target"], *others])

    @property
    def model(self) -> str:
        return str(self.params["model"])

    def mean(self, metric: str) -> float:
        return float(self.metrics[metric].mean()) if metric in self.metrics else math.nan


def sections(results: Results) -> Iterator[Section]:
    for name, group in results.groups.items():
        found = [
            Scores(cell, cell.runs[0].params, pd.DataFrame([run.metrics for run in cell.runs if run.metrics]))
            for cell in (cells(results, name) if group.task.startswith("cities.") else ())
            if any(run.metrics for run in cell.runs)
        ]
        if found and group.task == "cities.same_day":
            yield _same_day(found, name)
        elif found:
            conditions = defaultdict(list)
            for scores in found:
                conditions[scores.condition].append(scores)
            yield _skill(conditions, name)
            yield from _plots(results, conditions, name)
            yield from _beside_the_paper(found, name)


def _skill(conditions: dict[str, list[Scores]], group: str) -> Section:
    rows = [
        {
            "condition": condition,
            "model": scores.model,
            "seeds": len(scores.metrics),
            "skill": scores.mean("test_skill"),
            "skill SD": scores.metrics.get("test_skill", pd.Series([math.nan])).std(),
            "R²": scores.mean("test_r2"),
            "RMSE": scores.mean("test_rmse"),
            "MAE": scores.mean("test_mae"),
            "unit": UNITS[scores.params["target"]],
            "MAPE %": scores.mean("test_mape"),
            "days MAPE dropped": scores.mean("test_mape_dropped"),
            "test days": scores.mean("test_days"),
            "epochs": scores.mean("epochs"),
        }
        for condition, members in conditions.items()
        for scores in members
    ]
    long = pd.DataFrame(rows)
    wide = long.pivot_table("skill", "model", "condition", sort=False).reset_index()
    formats = dict.fromkeys(("skill", "skill SD", "R²", "RMSE", "MAE"), ".3f") | {"MAPE %": ".2f"}
    formats |= dict.fromkeys(("days MAPE dropped", "test days", "epochs"), ".0f")
    blocks: list[Text | Finding | Table] = [
        Text(
            "Skill is 1 − MSE ÷ the MSE of persistence, which repeats the day before, on the same test days. "
            "0 is no better than persistence, and 1 is perfect."
        ),
        Table("skill", "Mean skill over seeds.", wide, dict.fromkeys(wide.columns[1:], ".3f")),
        Table(
            "errors",
            "Mean errors in physical units. MAPE drops the days on which the observation is 0. On "
            "precipitation it runs to hundreds of percent, and ranks nothing.",
            long,
            formats,
            folded=True,
        ),
    ]
    gains = [
        max(networks) - ridge.mean("test_r2")
        for members in conditions.values()
        for ridge in members
        if ridge.model == "ridge"
        and (networks := [s.mean("test_r2") for s in members if s.model not in BASELINES])
    ]
    if gains:
        span = f"{min(gains):+.3f}" + f" to {max(gains):+.3f}" * (len(gains) > 1)
        blocks.append(Finding(f"The best network's mean R² differs from that of ridge regression by {span}."))
    if masked := [name for name, members in conditions.items() if members[0].mean("masked_samples") > 0]:
        blocks.append(Text(f"Samples that touch a missing value were left out for {listed(masked)}.", True))
    return Section("Skill against persistence", blocks, group)


def _plots(results: Results, conditions: dict[str, list[Scores]], group: str) -> Iterator[Section]:
    shown = []
    for condition, members in list(conditions.items())[:MOST_PANELS]:
        # Chosen on validation, so that the picture is not the luckiest of the test scores.
        runs = [run for scores in members for run in scores.cell.runs if run.metrics]
        runs = [run for run in runs if (results.dir(run) / FILE).exists()]
        if runs:
            run = min(
                runs, key=lambda run: (run.metrics.get("val_loss", math.inf), run.params["model"] != "ridge")
            )
            title = f"{condition}\n{run.params['model']}, seed {run.seed}, R² {run.metrics['test_r2']:.3f}"
            shown.append((title, UNITS[run.params["target"]], Forecasts.read(results.dir(run))))
    if shown:
        height = 2.3 * math.ceil(len(shown) / 3)
        which = "the run with the lowest validation loss"
        if len(conditions) > MOST_PANELS:
            which += f", in the first {MOST_PANELS} conditions"
        scatter = f"Every test day, for {which}. A perfect forecast lies on the line."
        series = f"The last {SHOWN_DAYS} test days of the same runs: observed in grey, forecast in blue."
        yield Section(
            "Forecasts against observations",
            [
                Figure("scatter", scatter, partial(_draw_scatter, shown), height),
                Figure("series", series, partial(_draw_series, shown), 0.85 * height),
            ],
            group,
        )


def _draw_scatter(shown: Sequence[tuple[str, str, Forecasts]], figure: matplotlib.figure.Figure) -> None:
    for axes, (title, unit, days) in zip(panels(figure, len(shown), 3), shown, strict=True):
        axes.plot(days.observed, days.forecast, ".", color=BLUE, markersize=2, alpha=0.5, rasterized=True)
        ends = [days.observed.min(), days.observed.max()]
        axes.plot(ends, ends, color="0.3", linewidth=0.8)
        axes.set(xlabel=f"observed ({unit})", ylabel=f"forecast ({unit})")
        axes.set_title(title, fontsize="small")


def _draw_series(shown: Sequence[tuple[str, str, Forecasts]], figure: matplotlib.figure.Figure) -> None:
    for axes, (title, unit, days) in zip(panels(figure, len(shown), 3), shown, strict=True):
        last = pd.DataFrame({"observed": days.observed, "forecast": days.forecast}, days.days)
        last = last.asfreq("D")[-SHOWN_DAYS:]  # a masked day breaks the line
        axes.plot(last["observed"], color="0.6", linewidth=0.8)
        axes.plot(last["forecast"], color=BLUE, linewidth=0.9)
        ticks = last.index[[len(last) // 8, -1 - len(last) // 8]]
        axes.set_xticks(ticks, [f"{day:%Y-%m-%d}" for day in ticks])
        axes.set_ylabel(unit)
        axes.set_title(title.partition("\n")[0], fontsize="small")


def _comparison(found: list[Scores], caption: str) -> Table:
    rows = [
        {
            "condition": scores.condition,
            "model": scores.model,
            "seeds": len(scores.metrics),
            "our R²": scores.mean("test_r2"),
            "SD": scores.metrics["test_r2"].std(),
            "authors' R²": _published(scores),
        }
        for scores in found
    ]
    return Table("paper", caption, pd.DataFrame(rows), dict.fromkeys(("our R²", "SD", "authors' R²"), ".4f"))


def _published(scores: Scores) -> float:
    return R2.get((scores.params["city"].lower(), scores.params["target"], scores.model), math.nan)


def _beside_the_paper(found: list[Scores], group: str) -> Iterator[Section]:
    if shared := [scores for scores in found if not math.isnan(_published(scores))]:
        text = Text(
            "The authors' figures are single runs, from the result files behind Akazan et al. (2025), "
            "arXiv:2505.22686, on 2010-01-01 to 2024-01-01. Their own repeats differ by up to 0.03. They fit "
            "their scalers on all years, and we on the training years. Their KAN is not here: it reads the "
            "day that it estimates, so it is not a forecast."
        )
        yield Section(
            "Beside the paper", [text, _comparison(shared, "Test R², ours and the authors'.")], group
        )


def _same_day(found: list[Scores], group: str) -> Section:
    blocks: list[Text | Finding | Table] = [
        Text(
            "In NASA POWER's files T2M = 2·T2MWET − T2MDEW, so a model that reads a day's wet-bulb and "
            "dew-point temperatures has been told the answer. These scores are never ranked with forecasts.",
            warning=True,
        ),
        _comparison(found, "Not a forecast: test R² from same-day inputs, ours and the authors'."),
    ]
    if heat := [s for s in found if s.params["target"] == "temperature"]:
        scores = listed(f"{s.mean('test_r2'):.4f} ({s.params['city']})" for s in heat)
        blocks.append(Finding(f"Not a forecast: with same-day inputs the KAN's temperature R² is {scores}."))
    return Section("Not a forecast: the paper's leak", blocks, group)

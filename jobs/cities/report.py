"""The city study's part of a report: skill, forecasts against observations, and the paper's figures."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from campaign import Group, Results, RunRecord
from campaign.report import (
    Benchmark,
    Cell,
    Figure,
    Finding,
    Rival,
    Section,
    Study,
    Table,
    Text,
    cells,
    listed,
    over_seeds,
    panels,
    read_runs,
)
from campaign_jobs.cities.forecasts import Forecasts
from campaign_jobs.cities.published import R2
from campaign_jobs.cities.task import BASELINES, UNITS, CityParams
from campaign_jobs.metrics import ratio
from campaign_jobs.naming import task_of

if TYPE_CHECKING:
    import matplotlib.figure

MOST_PANELS = 12
SHOWN_DAYS = 120
BLUE = "#0072b2"
CONSTANT = "constant"
SAME_DAY_TASK = "cities.same_day"
NOT_A_FORECAST = (
    "the model reads the day that it estimates, so its scores are not forecasts and are ranked with none"
)
ERRORS = {
    "test_r2": "R²",
    "test_rmse": "RMSE",
    "test_mae": "MAE",
    "test_mape": "MAPE %",
    "test_mape_dropped": "days MAPE dropped",
    "test_days": "test days",
    "epochs": "epochs",
}

Files = dict[str, Forecasts]  # by run


def _condition(run: RunRecord) -> str:
    return f"{run.params['city']} / {run.params['target']}"


def _model(cell: Cell) -> str:
    """The cell's name within its city and target."""
    point = {axis: value for axis, value in cell.point.items() if axis not in ("city", "target")}
    return Cell({"model": cell.runs[0].params["model"]} | point).name


def _finished(members: Sequence[Cell]) -> list[tuple[Cell, RunRecord]]:
    return [(cell, run) for cell in members for run in cell.runs if run.metrics]


def sections(results: Results) -> Iterator[Section | Study]:
    for name, group in results.groups.items():
        members = cells(results, name) if task_of(group).startswith("cities.") else []
        if not (runs := _finished(members)):
            continue
        files, problems = read_runs(results, (run for _, run in runs), Forecasts.read)
        conditions = defaultdict(list)
        for cell in members:
            conditions[_condition(cell.runs[0])].append(cell)
        yield _study(group, conditions, files)
        if problems:
            yield Section("Left out of the city analysis", problems, name)
        if task_of(group) == SAME_DAY_TASK:
            yield _same_day(runs, name)
        elif not group.select:  # a search must not see test scores
            yield _skill(runs, name)
            yield from _plots(conditions, files, name)
            yield from _beside_the_paper(runs, name)


def _months(runs: Sequence[Forecasts]) -> tuple[Any, Any] | None:
    """The blocks of the bootstrap: R² in each month, against the whole period's variance, and its days."""
    if not runs:
        return None
    month = runs[0].days.astype("datetime64[M]").astype(int)
    squares = np.mean([(run.forecast - run.observed) ** 2 for run in runs], axis=0)
    total, days = (np.bincount(month - month[0], weights) for weights in (squares, None))
    return 1 - ratio(total, days * runs[0].observed.var()), days


def _benchmark(group: Group, name: str, members: list[Cell], files: Files) -> Benchmark:
    """On R², the ranking is shown as skill, and persistence and a constant are in it even if not run."""
    params, runs = members[0].runs[0].params, [run for _, run in _finished(members)]
    on_r2 = (group.select or group.metric) == "test_r2" and task_of(group) != SAME_DAY_TASK
    rivals = []
    for cell in members:
        blocks = _months([files[run.id] for run in cell.runs if run.id in files]) if on_r2 else None
        baseline = cell.runs[0].params["model"] in BASELINES
        rivals.append(Rival(_model(cell), cell, baseline=baseline, blocks=blocks))
    key = (task_of(group), params["city"].lower(), params["target"])
    if not (on_r2 and runs):
        return Benchmark(key, rivals, name)
    missed = _persistence_error(runs[0])
    if not any(run.params["model"] == "persistence" for run in runs):
        rivals.append(Rival("persistence", score=1 - missed, baseline=True))
    days = [files[run.id] for run in runs if run.id in files][:1]
    flat = [replace(each, forecast=np.full_like(each.observed, each.observed.mean())) for each in days]
    rivals.append(Rival(CONSTANT, score=0.0, baseline=True, blocks=_months(flat)))
    return Benchmark(key, rivals, name, shown=lambda r2: 1 - ratio(1 - r2, missed))


def _persistence_error(run: RunRecord) -> float:
    """1 − the R² of persistence on the run's test days."""
    return float(ratio(1 - run.metrics["test_r2"], 1 - run.metrics["test_skill"]))


def _study(group: Group, conditions: dict[str, list[Cell]], files: Files) -> Study:
    benchmarks = [_benchmark(group, name, members, files) for name, members in conditions.items()]
    params = [cell.runs[0].params for members in conditions.values() for cell in members]
    data = f"NASA POWER's days for {listed(dict.fromkeys(each['city'] for each in params))}"
    if files:
        # To the year, since the models' windows start the test on different days.
        years = [each.days[end].astype("datetime64[Y]") for each in files.values() for end in (0, -1)]
        data += f" (test {'–'.join(dict.fromkeys(map(str, (min(years), max(years)))))})"
    usual = CityParams.model_fields["max_epochs"].default
    epochs = [each.get("max_epochs", usual) for each in params if each["model"] not in BASELINES]
    short = [limit for limit in epochs if limit < usual]
    caveats = [f"runs were shortened to at most {max(short)} of {usual} epochs"] if short else []
    verdict = NOT_A_FORECAST if task_of(group) == SAME_DAY_TASK else ""
    score = "skill against persistence" if any(each.shown for each in benchmarks) else ""
    return Study(group.name, benchmarks, data, score, caveats, verdict, elsewhere="other weather")


def _skill(runs: list[tuple[Cell, RunRecord]], group: str) -> Section:
    rows = [
        {"condition": f"{_condition(run)} ({UNITS[run.params['target']]})", "model": _model(cell)}
        | {"skill": run.metrics["test_skill"]}
        | {title: run.metrics.get(name, math.nan) for name, title in ERRORS.items()}
        for cell, run in runs
    ]
    frame = pd.DataFrame(rows).sort_values("condition", kind="stable")
    frame = frame.loc[:, (frame != 0).any() | (frame.columns == "skill")]  # without columns of zeros
    caption = (
        "Skill, and errors in physical units. MAPE drops the days on which the observation is 0. On "
        "precipitation it runs to hundreds of percent, and ranks nothing."
    )
    goals = {"skill": "max", "R²": "max", "RMSE": "min", "MAE": "min"}
    blocks: list[Text | Finding | Table] = [
        Text(
            "Skill is 1 − MSE ÷ the MSE of persistence, which repeats the day before, on the same test days. "
            "0 is no better than persistence, and 1 is perfect. The constant is the mean of the test days, "
            "the best that any constant could do. R² is the skill against it."
        ),
        over_seeds("errors", caption, frame, ["condition", "model"], goals),
    ]
    missed = {_condition(run): _persistence_error(run) for _, run in runs}
    if easy := [f"{1 - 1 / error:.2f} for {name}" for name, error in missed.items() if error > 1]:
        finding = Finding(f"Persistence is easy to beat: even a constant has a skill of {listed(easy)}.")
        blocks.insert(0, finding)
    if masked := dict.fromkeys(_condition(run) for _, run in runs if run.metrics.get("masked_samples")):
        blocks.append(Text(f"Samples that touch a missing value were left out for {listed(masked)}.", True))
    return Section("Skill against persistence", blocks, group)


def _plots(conditions: dict[str, list[Cell]], files: Files, group: str) -> Iterator[Section]:
    shown = []
    for condition, members in list(conditions.items())[:MOST_PANELS]:
        if runs := [run for _, run in _finished(members) if run.id in files]:
            # Chosen on validation, so that the picture is not the luckiest of the test scores.
            run = min(
                runs, key=lambda run: (run.metrics.get("val_loss", math.inf), run.params["model"] != "ridge")
            )
            title = f"{condition}\n{run.params['model']}, seed {run.seed}, R² {run.metrics['test_r2']:.3f}"
            shown.append((title, UNITS[run.params["target"]], files[run.id]))
    if shown:
        height = 2.3 * math.ceil(len(shown) / 3)
        which = "the run with the lowest validation loss"
        if len(conditions) > MOST_PANELS:
            which += f", in the first {MOST_PANELS} conditions"
        caption = f"Every test day, for {which}. A perfect forecast lies on the line."
        scatter = Figure("scatter", caption, partial(_draw_scatter, shown), height)
        caption = f"The last {SHOWN_DAYS} test days of the same runs: observed in grey, forecast in blue."
        series = Figure("series", caption, partial(_draw_series, shown), 0.85 * height)
        yield Section("Forecasts against observations", [scatter, series], group)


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


def _comparison(runs: list[tuple[Cell, RunRecord]], caption: str) -> Table:
    rows = [(_condition(run), _model(cell), run.metrics["test_r2"], _published(run)) for cell, run in runs]
    frame = pd.DataFrame(rows, columns=["condition", "model", "our R²", "authors' R²"])
    return over_seeds("paper", caption, frame, ["condition", "model"])


def _published(run: RunRecord) -> float:
    return R2.get((run.params["city"].lower(), run.params["target"], run.params["model"]), math.nan)


def _beside_the_paper(runs: list[tuple[Cell, RunRecord]], group: str) -> Iterator[Section]:
    if shared := [(cell, run) for cell, run in runs if not math.isnan(_published(run))]:
        text = Text(
            "The authors' figures are single runs, from the result files behind Akazan et al. (2025), "
            "arXiv:2505.22686, on 2010-01-01 to 2024-01-01. Their own repeats differ by up to 0.03. They fit "
            "their scalers on all years, and we on the training years. Their KAN is not here: it reads the "
            "day that it estimates, so it is not a forecast."
        )
        table = _comparison(shared, "Test R², ours and the authors'.")
        yield Section("Beside the paper", [text, table], group)


def _same_day(runs: list[tuple[Cell, RunRecord]], group: str) -> Section:
    leak = (
        "In NASA POWER's files T2M = 2·T2MWET − T2MDEW, so a model that reads a day's wet-bulb and "
        "dew-point temperatures has been told the answer. These scores are never ranked with forecasts."
    )
    table = _comparison(runs, "Not a forecast: test R² from same-day inputs, ours and the authors'.")
    return Section("Not a forecast: the paper's leak", [Text(leak, warning=True), table], group)

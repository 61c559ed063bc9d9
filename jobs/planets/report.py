"""The planetary study's sections of a report."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from campaign import Results
from campaign.report import (
    Figure,
    Finding,
    Section,
    Study,
    Table,
    Text,
    cells,
    listed,
    over_seeds,
    read_runs,
)
from campaign_jobs.metrics import ratio
from campaign_jobs.naming import task_of
from campaign_jobs.planets import figures, summary
from campaign_jobs.planets.skill import Scored, describe, persistence
from campaign_jobs.planets.task import PERSISTENCE

NAMES = {"mae": "MAE", "rmse": "RMSE", "r2": "R²"}
REGIME = {
    "accuracy": "accuracy",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
    "roc_auc": "ROC-AUC",
}
PARTS = {"static": "static features", "edges": "all edges"}
FAMILIES = {"classical": ("linear", "forest"), "temporal": ("lstm", "gru", "tcn"), "persistence": PERSISTENCE}


def _goals(rows: pd.DataFrame) -> dict[str, str]:
    return {str(name): "min" if "MAE" in name or "RMSE" in name else "max" for name in rows.columns}


def _gathered(rows: list[dict[str, Any]], column: str) -> pd.DataFrame:
    """The rows, with those that agree in `column` together, in order of first appearance."""
    return pd.concat(part for _, part in pd.DataFrame(rows).groupby(column, sort=False))


def _data(runs: list[Scored]) -> Table:
    rows = []
    for run in runs:
        regime, threshold = run.params["regime"], run.summary["statistics"]["climate"]["threshold"]
        for period in run.summary["periods"]:
            slices, train = sum(period["lengths"]), period["train"]
            rows.append(
                {
                    "period": period["name"],
                    "use": f"{train} slices train, {slices - train} validate" if train else "test",
                    "slices": slices,
                    "nodes": period["nodes"],
                    **({f"with {regime} > {threshold:.4g}": period["flagged"]} if regime else {}),
                    "gaps": len(period["lengths"]) - 1,
                }
            )
    frame = pd.DataFrame(rows).drop_duplicates()
    return Table("periods", "The graphs. A node is one patch in one slice of time.", frame)


def _skill(runs: list[Scored]) -> Iterator[Table]:
    skills, overall = [], []
    for run, simple in zip(runs, persistence(runs), strict=True):
        horizons = run.summary["horizons"]
        for at, (period, scores) in enumerate(run.scores.items()):
            row, r2 = {"period": period, "model": run.name}, run.primary.r2[at]
            overall.append(row | {NAMES[name]: value for name, value in scores["overall"].items()})
            if simple:
                skill = 1 - ratio(1 - r2, 1 - np.max([each.r2[at] for each in simple.values()], axis=0))
                row |= {f"skill H{h}": value for h, value in zip(horizons, skill, strict=True)}
            skills.append(row | {f"R² H{h}": value for h, value in zip(horizons, r2, strict=True)})
    captions = {
        "skill": f"Test scores of {runs[0].params['primary']}, with the best in bold. Hn is the mean of the "
        "slice n slices ahead. Skill is 1 − MSE ÷ that of the better persistence at that horizon. primary_r2 "
        "is the mean of the R² over horizons and periods.",
        "overall": "Scores over all variables and horizons. Errors are in SDs of the training targets.",
    }
    for (name, caption), rows in zip(captions.items(), (skills, overall), strict=True):
        frame = _gathered(rows, "period")
        yield over_seeds(name, caption, frame, ["period", "model"], _goals(frame))


def _errors(runs: list[Scored]) -> pd.DataFrame:
    """A row for each run, period, horizon and variable."""
    return pd.DataFrame(
        {"period": period, "horizon": f"H{horizon}", "variable": variable, "model": run.name}
        | {"R²": scores["r2"][h][v]}
        | {f"{NAMES[name]} scaled": scores[name][h][v] for name in ("mae", "rmse")}
        | {f"{NAMES[name]} physical": scores[name][h][v] * std for name in ("mae", "rmse")}
        for run in runs
        for period, scores in run.scores.items()
        for h, horizon in enumerate(run.summary["horizons"])
        for v, (variable, std) in enumerate(
            zip(run.summary["outputs"], run.summary["statistics"]["targets"]["std"], strict=True)
        )
    )


def _by_variable(runs: list[Scored], errors: pd.DataFrame) -> Iterator[Table]:
    for number, period in enumerate(errors["period"].unique(), 1):
        rows = [
            {"horizon": f"H{horizon}", "model": run.name} | dict(zip(run.summary["outputs"], r2, strict=True))
            for run in runs
            if period in run.scores
            for horizon, r2 in zip(run.summary["horizons"], run.scores[period]["r2"], strict=True)
        ]
        frame = _gathered(rows, "horizon")
        caption = f"R² by horizon and variable ({period}). A constant target has none."
        goals = dict.fromkeys(frame.columns, "max")
        yield over_seeds(f"r2-{number}", caption, frame, ["horizon", "model"], goals, folded=True)
    caption = "MAE, RMSE and R² by period, horizon, variable and model, scaled and in the files' units."
    yield over_seeds("errors", caption, errors, list(errors.columns[:4]), _goals(errors), folded=True)


def _tally(runs: list[Scored], errors: pd.DataFrame) -> Iterator[Section]:
    """The paper's count of the comparisons that MaGMA wins against the best of each family."""
    models = {run.name: run.params["model"] for run in runs}
    lost = {run.name for run in runs if any(each.state == "failed" for each in run.cell.runs)}
    means = errors.groupby(list(errors.columns[:4]), sort=False)["R²"].mean().unstack("model")
    overall = pd.DataFrame(
        {"period": period, "model": run.name} | scores["overall"]
        for run in runs
        for period, scores in run.scores.items()
    )
    wide = overall.groupby(["period", "model"]).mean().unstack("model")
    primary = runs[0].params["primary"]
    scores = {
        f"{primary} R²": means[means.index.get_level_values("variable") == primary],
        "R² of every variable": means,
        **{f"overall {title}": wide[name] * (1 if name == "r2" else -1) for name, title in NAMES.items()},
    }
    rows = []
    for name in (name for name, model in models.items() if model == "magma" and name not in lost):
        for family, members in FAMILIES.items():
            if rivals := [other for other, model in models.items() if model in members]:
                gaps = {
                    title: (each[name] - each[rivals].max(axis=1)).dropna() for title, each in scores.items()
                }
                wins = {title: f"{(gap > 0).sum()} of {len(gap)}" for title, gap in gaps.items()}
                rows.append({"model": name, "family": family, "baselines": ", ".join(rivals)} | wins)
    if rows:
        own = [
            f"{row[f'{primary} R²']} against the {row['family']}"
            for row in rows
            if row["model"] == rows[0]["model"]
        ]
        caption = (
            "The comparisons in which MaGMA's mean over seeds is better than that of a family's best: one "
            "for each period and horizon, and for overall scores each period. As in the paper it is a count, "
            "and no test: the ranking says which leads hold."
        )
        finding = Finding(f"On {primary} R², {rows[0]['model']} wins {listed(own)} baselines.")
        yield Section("Wins against each family", [finding, Table("wins", caption, pd.DataFrame(rows))])


def _regime(runs: list[Scored]) -> Iterator[Section]:
    rows = [
        {"period": period, "model": run.name}
        | {title: scores["regime"][name] for name, title in REGIME.items()}
        for run in runs
        for period, scores in run.scores.items()
        if "regime" in scores
    ]
    if rows:
        caveat = (
            "The head labels the current slice, and that label is one of its inputs. "
            "High scores are no evidence that storms can be predicted."
        )
        caption = (
            "The regime head, at a probability of 0.5. A dash: a class never occurs or is never predicted."
        )
        table = over_seeds("regime", caption, _gathered(rows, "period"), ["period", "model"])
        yield Section("Regime head", [Text(caveat), table])


def _middle(run: Scored) -> str:
    horizons = run.summary["horizons"]
    return f"{run.params['primary']} R² H{horizons[len(horizons) // 2]}"


def _sensitivity(runs: list[Scored]) -> Iterator[Section]:
    rows = []
    for run in runs:
        tables = [pd.DataFrame(scores["without"]).T for scores in run.scores.values() if "without" in scores]
        if tables:
            means = pd.concat(tables).groupby(level=0, sort=False).mean()
            means.columns = ["overall R²", _middle(run)]
            both = means.join((means - means.iloc[0]).add_prefix("change in "))
            rows.append(both.rename(index=PARTS).assign(model=run.name).rename_axis("removed").reset_index())
    if rows:
        frame = pd.concat(rows)
        method = (
            "The trained model is run again with one input set to zero or one kind of edge deleted, and is "
            "not retrained. Removing the history also removes the last values that forecasts are added to."
        )
        caption = "Component sensitivity, averaged over the test periods."
        table = over_seeds("sensitivity", caption, frame, ["model", "removed"])
        yield Section("Component sensitivity", [Text(method), table])


def _patches(runs: list[Scored]) -> Section:
    """Skill by patch, for the median seed of the best cell. Only MaGMA's cells count, if it has run."""
    candidates = [run for run in runs if run.params["model"] == "magma"] or runs
    by_cell = defaultdict(list)
    for run in sorted(candidates, key=lambda run: run.primary.mean):
        by_cell[run.name].append(run)
    seeds = max(by_cell.values(), key=lambda some: np.mean([run.primary.mean for run in some]))
    run = seeds[(len(seeds) - 1) // 2]
    which = f"{run.name}, seed {run.seed}" + (f" (the median of {len(seeds)})" if len(seeds) > 1 else "")
    periods = len(run.scores)
    finding = Finding(
        f"The pooled R² of {which} is {run.primary.mean:.2f}, which credits it for telling places apart. "
        f"Against their own variation in time, {(run.patches < 0).sum():,} of {len(run.patches):,} "
        "patches have a negative R²."
    )
    skill_map = Figure(
        "patch-map",
        f"{_middle(run)} at each patch: {which}. Each patch is judged against its own variation "
        "in time, which is harder than the pooled R² of the tables. Below 0, the patch's own mean "
        "would have done better. A grey patch never varies.",
        partial(figures.skill_map, summary=run.summary),
        height=3.6 if periods == 1 else 2.0 * math.ceil(periods / 2) + 0.3,
    )
    examples = Figure(
        "patch-examples",
        f"Forecasts at the best, the median and the worst patch of the map: {which}. Each forecast "
        "is drawn at the time that it was made, with the value that followed.",
        partial(figures.examples, summary=run.summary, variable=run.params["primary"]),
        height=1.7 * periods + 0.7,
    )
    return Section("Skill by patch", [finding, skill_map, examples])


def sections(results: Results) -> Iterator[Section | Study]:
    for name, group in results.groups.items():
        members = cells(results, name) if task_of(group) == "planets.forecast" else []
        files, problems = read_runs(results, (run for cell in members for run in cell.runs), summary.read)
        if problems:
            yield Section("Left out of the planetary analysis", problems, name)
        runs = [
            Scored(cell, run.seed, run.params, files[run.id])
            for cell in members
            for run in cell.runs
            if run.id in files
        ]
        if runs:
            yield describe(group, members, runs)
        if runs and not group.select:  # a search must not see test scores
            errors = _errors(runs)
            yield Section("Forecast skill", [*_skill(runs), _data(runs), *_by_variable(runs, errors)], name)
            for section in (*_tally(runs, errors), _patches(runs), *_regime(runs), *_sensitivity(runs)):
                yield Section(section.title, section.blocks, name)

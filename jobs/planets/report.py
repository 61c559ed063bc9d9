"""The planetary study's sections of a report."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from campaign import Results
from campaign.report import Figure, Finding, Section, Table, Text, cells, listed
from campaign_jobs.planets import figures, summary
from campaign_jobs.planets.task import PERSISTENCE

NAMES = {"mae": "MAE", "rmse": "RMSE", "r2": "R²"}
REGIME = {
    "accuracy": "accuracy",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
    "roc_auc": "ROC-AUC",
}
CHANGE = "change in "
PARTS = {"static": "static features", "edges": "all edges"}
SPREAD = "Mean ± standard deviation over seeds; no ± where there is one seed or all agree."


@dataclass
class Scored:
    """A succeeded run and what it left."""

    cell: str
    seed: int
    params: dict[str, Any]
    metrics: dict[str, float]
    summary: summary.Summary

    @property
    def headline(self) -> float:
        return self.metrics["primary_r2"]

    @property
    def scores(self) -> dict[str, Any]:
        scores: dict[str, Any] = self.summary["scores"]
        return scores


def _spread(values: pd.Series[float], form: str) -> str:
    if values.isna().all():
        return "undefined"
    spread = f" ± {values.std():.3f}" if values.nunique() > 1 else ""
    some = f" ({values.count()} seeds)" if values.isna().any() else ""
    return f"{values.mean():{form}}{spread}{some}"


def _best(means: pd.DataFrame, within: str) -> list[tuple[int, str]]:
    """The cells to set in bold: each score's best value among the rows that share `within`."""
    scores = means.select_dtypes("float")
    signed = scores * [-1 if str(column).endswith(("MAE", "RMSE")) else 1 for column in scores]
    best = signed == signed.groupby(means[within]).transform("max")
    return [(row, column) for column in best.columns for row in best.index[best[column]]]


def _over_seeds(name: str, caption: str, rows: pd.DataFrame, keys: list[str], bold: bool = False) -> Table:
    """`rows` has one row for each seed and each value of `keys`."""
    groups = rows.groupby(keys, sort=False)
    columns = [column for column in rows.columns if column not in keys]
    shown = groups.agg(
        {c: partial(_spread, form="+z.3f" if c.startswith(CHANGE) else "z.3f") for c in columns}
    )
    data = groups.mean().add_suffix(" mean").join(groups.std().add_suffix(" sd"))
    for frame in (shown, data):
        frame.insert(0, "seeds", groups.size())
    best = _best(groups.mean().reset_index(), keys[0]) if bold else []
    return Table(name, f"{caption} {SPREAD}", shown.reset_index(), bold=best, data=data.reset_index())


def _in_period_order(rows: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([part for _, part in rows.groupby("period", sort=False)])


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


def _skill(runs: list[Scored]) -> Table:
    rows = []
    for run in runs:
        primary = run.params["primary"]
        at = run.summary["outputs"].index(primary)
        for period, scores in run.scores.items():
            row = {"period": period, "model": run.cell}
            row |= {
                f"{primary} R² H{h}": r2[at]
                for h, r2 in zip(run.summary["horizons"], scores["r2"], strict=True)
            }
            rows.append(row | {f"overall {NAMES[name]}": value for name, value in scores["overall"].items()})
    caption = (
        "Test skill, with the best in bold. Hn is the mean of the slice n slices ahead; primary_r2 is the "
        "mean of these R² over horizons and periods. Overall scores use the nodes that have "
        "every target; their errors are in standard deviations of the training targets."
    )
    return _over_seeds("skill", caption, _in_period_order(pd.DataFrame(rows)), ["period", "model"], bold=True)


def _by_variable(runs: list[Scored]) -> Iterator[Table]:
    rows = [
        {"period": period, "horizon": f"H{horizon}", "variable": variable, "model": run.cell}
        | {title: scores[name][h][v] for name, title in NAMES.items()}
        | {f"{NAMES[name]} physical": scores[name][h][v] * std for name in ("mae", "rmse")}
        for run in runs
        for period, scores in run.scores.items()
        for h, horizon in enumerate(run.summary["horizons"])
        for v, (variable, std) in enumerate(
            zip(run.summary["outputs"], run.summary["statistics"]["targets"]["std"], strict=True)
        )
    ]
    long = pd.DataFrame(rows).rename(columns={"MAE": "MAE scaled", "RMSE": "RMSE scaled"})
    groups = long.groupby(["period", "horizon", "variable", "model"], sort=False)
    means = groups.mean()
    everything = means.join(groups.std().add_suffix(" sd")).assign(seeds=groups.size()).reset_index()
    for number, (period, part) in enumerate(everything.groupby("period", sort=False), 1):
        wide = part.pivot_table(
            "R²", ["horizon", "model"], "variable", sort=False, dropna=False
        ).reset_index()
        formats = dict.fromkeys(part["variable"], "z.3f")
        caption = f"R² by horizon and variable ({period}), as means over seeds. A constant target has none."
        yield Table(f"r2-{number}", caption, wide, formats, _best(wide, "horizon"), folded=number > 1)
    caption = "MAE, RMSE and R² by period, horizon, variable and model, scaled and in the files' units."
    yield Table(
        "errors",
        caption,
        means.reset_index(),
        dict.fromkeys(means.columns, ".4g"),
        data=everything,
        folded=True,
    )


def _against_persistence(runs: list[Scored]) -> Iterator[Finding]:
    """Horizon by horizon: where the lead is whole days, the window mean is much harder to beat."""
    scores = pd.DataFrame([run.metrics for run in runs], [run.cell for run in runs]).groupby(level=0).mean()
    verdicts = []
    for horizon in runs[0].summary["horizons"]:
        r2 = scores[f"primary_r2_h{horizon}"].dropna()
        simple, trained = r2[r2.index.isin(PERSISTENCE)], r2[~r2.index.isin(PERSISTENCE)]
        if len(simple) and len(trained):
            verdicts.append(
                f"{(trained > simple.max()).sum()} of {len(trained)} at H{horizon} (the best, "
                f"{trained.idxmax()}, has {trained.max():.4f}; {simple.idxmax()} has {simple.max():.4f})"
            )
    if verdicts:
        primary = runs[0].params["primary"]
        yield Finding(f"Trained models with a higher mean {primary} R² than persistence: {listed(verdicts)}.")


def _regime(runs: list[Scored]) -> Iterator[Section]:
    rows = [
        {"period": period, "model": run.cell}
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
            "The regime head, at a probability of 0.5. Undefined: a class never occurs or is never predicted."
        )
        table = _over_seeds("regime", caption, _in_period_order(pd.DataFrame(rows)), ["period", "model"])
        yield Section("Regime head", [Text(caveat), table])


def _middle(run: Scored) -> str:
    horizons = run.summary["horizons"]
    return f"{run.params['primary']} R² H{horizons[len(horizons) // 2]}"


def _sensitivity(runs: list[Scored]) -> Iterator[Section]:
    rows = []
    for run in runs:
        tables = [pd.DataFrame(scores["without"]).T for scores in run.scores.values() if "without" in scores]
        if tables:
            means = (
                pd.concat(tables)
                .groupby(level=0, sort=False)
                .mean()
                .set_axis(["overall R²", _middle(run)], axis=1)
            )
            both = means.join((means - means.iloc[0]).add_prefix(CHANGE))
            rows.append(both.rename(index=PARTS).assign(model=run.cell).rename_axis("removed").reset_index())
    if rows:
        frame = pd.concat(rows)
        method = (
            "The trained model is run again with one input set to zero or one kind of edge deleted, and is "
            "not retrained. Removing the history also removes the last values that forecasts are added to."
        )
        caption = "Component sensitivity, averaged over the test periods."
        table = _over_seeds("sensitivity", caption, frame, ["model", "removed"])
        yield Section("Component sensitivity", [Text(method), table])


def _patches(runs: list[Scored]) -> Section:
    """Of MaGMA if it has run, else of the best model; and of its median seed."""
    candidates = [run for run in runs if run.params["model"] == "magma"] or runs
    means = (
        pd.Series([run.headline for run in candidates], [run.cell for run in candidates])
        .groupby(level=0)
        .mean()
    )
    cell = means.sort_values(ascending=False).index[0]
    seeds = sorted((run for run in candidates if run.cell == cell), key=lambda run: run.headline)
    run = seeds[(len(seeds) - 1) // 2]
    which = f"{cell}, seed {run.seed}" + (f" (the median of {len(seeds)})" if len(seeds) > 1 else "")
    periods = len(run.scores)
    return Section(
        "Skill by patch",
        [
            Figure(
                "patch-map",
                f"{_middle(run)} at each patch: {which}. Each patch is judged against its own variation "
                "in time, which is harder than the pooled R² of the tables. Below 0, the patch's own mean "
                "would have done better. A grey patch never varies.",
                partial(figures.skill_map, summary=run.summary),
                height=3.6 if periods == 1 else 2.0 * -(-periods // 2) + 0.3,
            ),
            Figure(
                "patch-examples",
                f"Forecasts at the best, the median and the worst patch of the map: {which}. Each forecast "
                "is drawn at the time that it was made, with the value that followed.",
                partial(figures.examples, summary=run.summary, variable=run.params["primary"]),
                height=1.7 * periods + 0.7,
            ),
        ],
    )


def sections(results: Results) -> Iterator[Section]:
    for name, group in results.groups.items():
        if group.task != "planets.forecast":
            continue
        runs = [
            Scored(
                cell.name if len(cell.point) != 1 or "model" not in cell.point else run.params["model"],
                run.seed,
                run.params,
                run.metrics,
                summary.read(results.dir(run)),
            )
            for cell in cells(results, name)
            for run in cell.runs
            if run.metrics
        ]
        if runs:
            findings = _against_persistence(runs) if list(group.grid) == ["model"] else ()
            yield Section("Forecast skill", [*findings, _data(runs), _skill(runs), *_by_variable(runs)], name)
            for section in (_patches(runs), *_regime(runs), *_sensitivity(runs)):
                yield Section(section.title, section.blocks, name)

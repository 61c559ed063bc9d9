"""Detection scores by label and lead, the rules fixed in advance, and the calendar leak."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from campaign import Results
from campaign.report import Figure, Finding, Section, Table, Text, listed, over_seeds, panels
from campaign_jobs.metrics import masked_mean, ratio
from campaign_jobs.stations.report.contests import (
    Contest,
    best,
    by_lead,
    mean,
    pairs_table,
    with_flags,
    words,
)
from campaign_jobs.stations.report.drawing import MOST_DRAWN, draw_baseline, figure_size, legend_below
from campaign_jobs.stations.summary import RECALLS, Detection, Skill

if TYPE_CHECKING:
    import matplotlib.figure

MOST_LIFT = 1.15
MOST_SHIFT = 2  # the factor by which a label's rate may change from training to test without remark
SCORES = {
    "pr_auc": "PR-AUC",
    "roc_auc": "ROC-AUC",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
    "csi": "CSI",
}


def sections(results: Results, contest: Contest, alone: bool) -> Iterator[Section]:
    """`alone` says that the group has no other contest, whose tables would need other names."""
    key, suffix = ("", "") if alone else (f"-{contest.title}", f" ({contest.title})")
    scores = _labels(contest, key)
    if alone:
        metrics = {words(label): f"test_pr_auc_{label}" for label in contest.reference.labels}
        scores += pairs_table(results, contest.group, "label-pairs", "each label's PR-AUC", metrics, "max")
    yield Section(f"Rules fixed in advance{suffix}", _rules(contest, key), contest.group)
    yield Section(f"Scores by label{suffix}", scores, contest.group)
    yield Section(f"Scores by lead{suffix}", _leads(contest, key), contest.group)
    yield Section(f"The calendar leak{suffix}", _leak(contest, key), contest.group)


def pr_aucs(contest: Contest, label: str, baselines: bool = False) -> dict[str, float]:
    """Over seeds, for each model that may lead, and for the baselines if asked."""
    models = {entry.name: not entry.lost for entry in contest.entries}
    return {
        name: float(mean(run.pooled.pr_auc for run in runs))
        for name, runs in contest.detectors(label).items()
        if models.get(name, baselines)
    }


def shifts(contest: Contest) -> str:
    """A clause on the labels whose rate in the test is far from that in training."""
    found = []
    for label, about in contest.reference.labels.items():
        train, test = about.train_rate, about.test_rate
        if max(train, test) > MOST_SHIFT * min(train, test):
            found.append(f"{words(label)} from {train:.1%} to {test:.1%}")
    return f"between training and test the rate of extremes moves for {listed(found)}" if found else ""


def _over_seeds(skills: list[Skill]) -> list[float]:
    """Each of SCORES, over the seeds that have it: a run that raises no alarm has no precision."""
    values = np.array([[getattr(skill, score) for score in SCORES] for skill in skills])
    return list(masked_mean(values, ~np.isnan(values), axis=0))


def _verdict(passed: bool, *values: float) -> str:
    return "no positives to judge by" if np.isnan(values).any() else "pass" if passed else "FAIL"


def _rules(contest: Contest, key: str) -> list[Finding | Text | Table]:
    """Judge the study's three rules. They compare bare means; the report's ranking adds the uncertainty."""
    labels = contest.reference.labels
    models = pd.DataFrame({words(label): pr_aucs(contest, label) for label in labels})
    if models.empty:
        return [Text("Every model lost seeds, so none is judged.")]
    calendar = pd.Series({words(name): it.baselines["calendar"].pooled.pr_auc for name, it in labels.items()})
    overall = "mean of labels"
    models[overall], calendar[overall] = models.mean(axis=1), calendar.mean()
    rows, leaders = [], {}
    for name in models.columns:
        leaders[name] = listed(best(dict(models[name]), max))
        value, limit = models[name].max(), calendar[name]
        rule = "(a) the best model's PR-AUC exceeds the calendar classifier's"
        verdict = _verdict(value > limit, value, limit)
        rows.append((rule, name, f"{value:.4f} ({leaders[name]})", f"> {limit:.4f}", verdict))
    for label, about in labels.items():
        lift = about.relative_lift
        rule = "(b) the calendar classifier has next to no lift"
        rows.append((rule, words(label), f"{lift:.2f}", f"≤ {MOST_LIFT}", _verdict(lift <= MOST_LIFT, lift)))
    for label in labels:
        tied, positive = contest.dataset.ties[label]
        rule = "(c) a value equal to its threshold is not extreme"
        rows.append((rule, words(label), f"{positive:,} of {tied:,} ties", "0", _verdict(not positive)))
    frame = pd.DataFrame(rows, columns=["rule", "label", "found", "needed", "result"])
    frame.loc[frame["found"].str.startswith("nan"), ["found", "needed"]] = "–"

    def failing(rule: str) -> list[str]:
        return list(frame["label"][frame["rule"].str.startswith(rule) & (frame["result"] == "FAIL")])

    scores = f"mean PR-AUC {models[overall].max():.3f} for {leaders[overall]} against {calendar[overall]:.3f}"
    if math.isnan(calendar[overall]):
        finding = "No label has a positive in the test windows, so detection cannot be scored."
    elif overall in failing("(a)"):
        finding = f"No model beats the calendar classifier, which knows only the date and hour: {scores}."
    else:
        finding = (
            f"The best model's mean is above the calendar classifier's, which sees no weather: {scores}."
        )
        if unbeaten := failing("(a)"):
            finding += f" No model's is on {listed(unbeaten)}."
    if suspect := failing("(b)"):
        finding += (
            f" The labels of {listed(suspect)} are suspect: the calendar alone has a lift above {MOST_LIFT}."
        )
    failed = {(int(row), "result") for row in np.flatnonzero(frame["result"] == "FAIL")}
    return [
        Finding(finding),
        Text(
            "A label is 1 where a value lies strictly above the station's 95th training percentile within ±7 "
            "days and ±1 hour; for precipitation, the percentile of wet hours. The calendar classifier "
            "scores an hour with the label's training frequency in that pool. Lift is PR-AUC ÷ test "
            "prevalence: 1 is chance."
        ),
        Table(f"rules{key}", "The study's three rules, label by label.", frame, bold=failed),
    ]


def _draw(
    contest: Contest,
    x: list[float] | range,
    y: Callable[[Detection], list[float]],
    names: tuple[str, str],
    figure: matplotlib.figure.Figure,
) -> None:
    """A panel for each label, with each forecaster's curve `y` against `x`. `names` label the two axes."""
    labels = contest.reference.labels
    for axes, (label, about) in zip(panels(figure, len(labels)), labels.items(), strict=True):
        for entry in contest.entries[:MOST_DRAWN]:
            curve = mean(y(run.labels[label]) for run in entry.runs.values())
            axes.plot(x, curve, color=entry.colour, label=entry.name, zorder=3)
        for name, baseline in about.baselines.items():
            draw_baseline(axes, x, y(baseline), name)
        if not about.test_rate:
            axes.text(0.5, 0.5, "no positives", ha="center", transform=axes.transAxes)
        axes.set(title=words(label), xlabel=names[0], xticks=np.linspace(0, x[-1], 3), ylim=(0, None))
    figure.axes[0].set_ylabel(names[1])
    legend_below(figure)


def _labels(contest: Contest, key: str) -> list[Figure | Finding | Table | Text]:
    rows, notes, unbeaten = [], [], []
    for label, about in contest.reference.labels.items():
        leaders = best(pr_aucs(contest, label, baselines=True), max)
        if simple := [words(name) for name in about.baselines if words(name) in leaders]:
            unbeaten.append(f"{words(label)} ({simple[0]})")
        for name, runs in contest.detectors(label).items():
            for run in runs:
                pr_auc, roc_auc, *counted = (getattr(run.pooled, score) for score in SCORES)
                lift = ratio(pr_auc, run.pooled.prevalence)
                rows.append((words(label), name, pr_auc, lift, roc_auc, run.threshold, *counted))
            if math.isnan(pr_auc):
                notes.append(
                    f"No test window holds a positive of {words(label)}: it has no scores, and the headline "
                    "mean leaves it out."
                )
            elif math.isnan(runs[0].threshold):
                notes.append(
                    f"No validation window holds a positive of {words(label)}, so it has no threshold."
                )
            elif silent := sum(math.isnan(run.pooled.precision) for run in runs):
                notes.append(
                    f"{name} raises no alarm for {words(label)} in {silent} of {len(runs)} runs, which "
                    "therefore have no precision."
                )
    scores = list(SCORES.values())
    frame = pd.DataFrame(
        rows, columns=["label", "forecaster", scores[0], "lift", scores[1], "τ", *scores[2:]]
    )
    blocks: list[Figure | Finding | Table | Text] = [
        over_seeds(
            f"labels{key}",
            "Test scores over all windows, leads and stations. Each run's threshold τ gave the best F1 on "
            "validation and was then frozen. Persistence repeats the last input hour's label, and the base "
            "rate is the station's in training." + with_flags([contest]),
            frame,
            ["label", "forecaster"],
            dict.fromkeys(["PR-AUC", "ROC-AUC", "F1", "CSI"], "max"),
        )
    ]
    if notes:
        blocks.append(Text(" ".join(dict.fromkeys(notes))))
    if unbeaten:
        blocks.append(Finding(f"A baseline has the highest PR-AUC for {listed(unbeaten)}."))
    caption = (
        "Precision against recall on the test windows: the models as means over seeds, the baselines in grey."
    )
    draw = partial(_draw, contest, RECALLS, lambda run: run.curve, ("recall", "precision"))
    return [*blocks, Figure(f"pr-curves{key}", caption, draw, *figure_size(len(contest.reference.labels)))]


def _leads(contest: Contest, key: str) -> list[Figure | Table]:
    rows = [
        (words(label), name, lead, *_over_seeds([run.by_lead[lead - 1] for run in runs]))
        for label in contest.reference.labels
        for name, runs in contest.detectors(label).items()
        for lead in contest.hours
    ]
    data = pd.DataFrame(rows, columns=["label", "forecaster", "lead", *SCORES.values()])
    draw = partial(
        _draw, contest, contest.hours, lambda run: [at.pr_auc for at in run.by_lead], ("lead (h)", "PR-AUC")
    )
    blocks: list[Figure | Table] = [
        Figure(
            f"pr-auc-by-lead{key}",
            "Test PR-AUC at each lead: the models as means over seeds, the baselines in grey.",
            draw,
            *figure_size(len(contest.reference.labels)),
        )
    ]
    for score in ("PR-AUC", "F1"):
        caption = f"Test {score} at each lead; blank without positives. The CSV has six scores at all leads."
        blocks.append(
            by_lead(f"{score.lower()}-at-lead{key}", caption, data, score, contest.leads, highest=True)
        )
    return blocks


def _leak(contest: Contest, key: str) -> list[Finding | Text | Table]:
    rates, lifts = ["training prevalence", "test prevalence"], ["lift, static", "lift, relative"]
    rows = [
        (words(label), about.train_rate, about.test_rate, about.static_lift, about.relative_lift)
        for label, about in contest.reference.labels.items()
    ]
    frame = pd.DataFrame(rows, columns=["label", *rates, *lifts])
    blocks: list[Finding | Text | Table] = [
        Text(
            "With one static threshold for each station, extremes gather in one season and time of day, and "
            "a classifier that sees no weather looks skilful. Relative thresholds should take that away. "
            "Prevalence differs between labels, periods and networks, so compare lifts and never bare "
            "PR-AUCs."
        ),
        Table(
            f"leak{key}",
            "The prevalence of the relative labels, and the calendar classifier's lift over all test hours "
            "under each kind of threshold. A lift is blank where no test hour is positive.",
            frame,
            dict.fromkeys(rates, ".2%") | dict.fromkeys(lifts, ".2f"),
        ),
    ]
    if moved := shifts(contest):
        blocks.insert(0, Finding(f"Take care: {moved}."))
    if len(leaky := frame[frame[lifts[0]] > MOST_LIFT].dropna()):
        label, *_, static, relative = leaky.iloc[int(leaky[lifts[0]].argmax())]
        blocks.append(
            Finding(
                f"Static thresholds leak the calendar most on {label}: the date and hour alone give a lift "
                f"of {static:.2f}, against {relative:.2f} under the relative thresholds used here."
            )
        )
    return blocks

"""What spans regression and detection: the data, the leader under each criterion, and an event."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd

from campaign import Results
from campaign.report import Finding, Section, Table, Text, listed
from campaign_jobs.stations.regression import valid_horizon
from campaign_jobs.stations.report import event, published
from campaign_jobs.stations.report.contests import Contest, best, words
from campaign_jobs.stations.report.detection import pr_aucs
from campaign_jobs.stations.report.regression import HORIZON_LIMITS
from campaign_jobs.stations.summary import Errors

ALL_TIE = "all tie"
SYNTHETIC = (
    "The data is synthetic: a made-up network built into the program. No figure here is about real weather."
)


def sections(results: Results, contests: Sequence[Contest]) -> Iterator[Section]:
    by_source = defaultdict(list)
    for contest in contests:
        by_source[contest.source].append(contest)
    for (data, max_missing), members in by_source.items():
        name = data if max_missing == "null" else f"{data}, max_missing={max_missing}"
        key, suffix = (f"-{list(by_source).index((data, max_missing)) + 1}", f" ({name})")
        if len(by_source) == 1:
            key = suffix = ""
        scored = [contest for contest in members if contest.scored]
        regressions = [contest for contest in scored if contest.target]
        detector = next((contest for contest in scored if not contest.target), None)
        if leaders := _leaders(regressions, detector, key):
            yield Section(f"The leader under each criterion{suffix}", leaders)
        if scored:
            yield Section(f"An extreme event{suffix}", [event.figure(regressions, detector, key)])
            if beside := published.section(scored, key):
                yield beside
        yield Section(
            f"The station data{suffix}", _data(members, data, key, "synthetic" in results.note.lower())
        )


def _data(contests: Sequence[Contest], source: str, key: str, declared: bool) -> list[Finding | Text | Table]:
    dataset = contests[0].dataset
    blocks: list[Finding | Text | Table] = []
    if dataset.synthetic:
        blocks += [Text(SYNTHETIC, warning=True), *[Finding(SYNTHETIC)] * (not declared)]
    strides = {stride for contest in contests for stride in contest.strides}
    if largest := max(strides - {1}, default=0):
        fewest = min(contest.reference.windows for contest in contests if contest.reference.windows)
        short = f"These runs are shortened to as few as one window in {largest} ({fewest:,} in the test)."
        if (step := max(math.gcd(stride, 24) for stride in strides)) > 1:
            short += (
                f" A stride shares a factor with 24, so its windows start at only {24 // step} of the day's "
                "24 hours, and errors by lead follow the time of day."
            )
        blocks.append(Finding(short))
    parts = [(p.name, p.first, p.last, p.hours, p.windows) for p in dataset.assessment.parts]
    return [
        *blocks,
        Text(
            f"{source} has {len(dataset.stations)} usable stations. A window is 12 input hours and the next "
            "48, all inside one part of the split. Scaling and thresholds come from training hours alone. "
            "Gaps in the inputs are filled from that hour's neighbours or from the past; a missing target "
            "is never scored."
        ),
        Table(
            f"split{key}",
            "The split, in UTC, with its windows at stride 1.",
            pd.DataFrame(parts, columns=["part", "first hour", "last hour", "hours", "windows"]),
            {"hours": ",", "windows": ","},
        ),
        *map(Text, dataset.assessment.notes),
    ]


def _leader(scores: dict[str, float], pick: Callable[[Iterable[float]], float]) -> str | None:
    names = best(scores, pick)
    if not names or len(scores) < 2:
        return None
    return ALL_TIE if len(names) == len(scores) else " = ".join(names)


def _horizon(errors: Errors, limit: float) -> float:
    return valid_horizon(errors.nrmse_at, limit)


def _leaders(regressions: Sequence[Contest], detector: Contest | None, key: str) -> list[Finding | Table]:
    labels = detector.reference.labels if detector else {}
    detecting = {label: _leader(pr_aucs(detector, label), max) for label in labels if detector}
    several = len({contest.group for contest in regressions}) > 1
    rows = [
        {
            "variable": f"{contest.title} ({contest.group})" if several else contest.title,
            "mean error": _leader(contest.means(lambda errors: errors.mae), min),
            **{
                f"valid horizon, {limit}": _leader(contest.means(partial(_horizon, limit=limit)), max)
                for limit in HORIZON_LIMITS
            },
            "extreme MAE": _leader(contest.means(lambda errors: errors.extreme_mae), min),
            "PR-AUC": detecting.get(contest.target),
        }
        for contest in regressions
    ]
    targets = {contest.target for contest in regressions}
    rows += [
        {"variable": words(label), "PR-AUC": name}
        for label, name in detecting.items()
        if label not in targets
    ]
    if not rows:
        return []
    frame = pd.DataFrame(rows).set_index("variable").dropna(axis=1, how="all").dropna(how="all")
    leads = [lead for lead in frame.to_numpy().flat if isinstance(lead, str) and lead != ALL_TIE]
    if frame.shape[1] < 2 or not leads:
        return []
    shares = Counter(name for lead in leads for name in lead.split(" = ")).most_common()
    if [count for _, count in shares].count(len(leads)) == 1:
        finding = (
            f"{shares[0][0]} leads, or shares the lead, under every criterion that tells the models apart."
        )
    else:
        counts = listed(f"{name} in {count}" for name, count in shares)
        finding = (
            f"No model wins overall. Of {len(leads)} rankings by variable and criterion, the lead is held or "
            f"shared by {counts}."
        )
    caption = (
        "The model with the best mean over seeds under each criterion. A lead may be within the seeds' "
        "noise: the tables of pairs say which models separate. A blank was not run, or has fewer than two "
        "models with a score."
    )
    return [Finding(finding), Table(f"leaders{key}", caption, frame.reset_index())]


def cost(contests: Sequence[Contest]) -> Section:
    times = defaultdict(list)
    for contest in contests:
        for entry in contest.entries:
            for run in entry.runs.values():
                times[entry.name, run.parameters, run.device].append(run.inference_ms)
    frame = pd.DataFrame(
        [(*model, len(values), np.median(values)) for model, values in times.items()],
        columns=["model", "parameters", "device", "runs", "ms a window"],
    )
    caption = (
        "Trainable parameters, and the median wall time to forecast one window for all stations, in "
        "batches. The time includes any wait for other runs on the same device."
    )
    table = Table("size", caption, frame, {"parameters": ",", "ms a window": ".3g"})
    return Section("Size and inference time", [table], contests[0].group)

"""What spans regression and detection: the data, the leader under each criterion, and an event."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd

from campaign import Results
from campaign.report import Cell, Finding, Section, Table, Text, listed
from campaign_jobs.stations.regression import valid_horizon
from campaign_jobs.stations.report import event, published
from campaign_jobs.stations.report.contests import TEST_SET, Contest, best, words
from campaign_jobs.stations.report.detection import pr_aucs
from campaign_jobs.stations.report.regression import HORIZON_LIMITS
from campaign_jobs.stations.report.study import variant
from campaign_jobs.stations.summary import Errors

ALL_TIE = "all tie"


def sections(results: Results, contests: Sequence[Contest]) -> Iterator[Section]:
    by_source = defaultdict(list)
    for contest in contests:
        by_source[contest.source].append(contest)
    for at, (source, members) in enumerate(by_source.items(), 1):
        differing = {
            name: value
            for place, (name, value) in enumerate(zip(TEST_SET, source, strict=False))
            if len({other[place] for other in by_source}) > 1
        }
        key, suffix = (f"-{at}", f" ({Cell(differing).name})") if differing else ("", "")
        scored = [contest for contest in members if contest.scored]
        regressions = [contest for contest in scored if contest.target]
        detector = next((contest for contest in scored if not contest.target), None)
        if leaders := _leaders(regressions, detector, key):
            yield Section(f"The leader under each criterion{suffix}", leaders)
        if scored:
            yield Section(f"An extreme event{suffix}", [event.figure(regressions, detector, key)])
            if beside := published.section(scored, key):
                yield beside
        yield Section(f"The station data{suffix}", _data(members[0], key))


def _data(contest: Contest, key: str) -> list[Text | Table]:
    dataset, reference = contest.dataset, contest.reference
    parts = [(p.name, p.first, p.last, p.hours, p.windows) for p in dataset.assessment.parts]
    return [
        Text(
            f"{contest.source[0]} has {len(dataset.stations)} usable stations. A window is "
            f"{reference.history} input hours and the next {reference.horizon}, all inside one part of the "
            "split. Scaling and thresholds come from training hours alone. Gaps in the inputs are filled "
            "from that hour's neighbours or from the past; a missing target is never scored."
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
    detecting = {
        label: _leader(pr_aucs(detector, label, baselines=True), max) for label in labels if detector
    }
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
        finding = f"{shares[0][0]} leads, or shares the lead, wherever the forecasters differ."
    else:
        counts = listed(f"{name} in {count}" for name, count in shares)
        finding = (
            f"No forecaster wins overall. Of {len(leads)} rankings by variable and criterion, the lead is "
            f"held or shared by {counts}."
        )
    caption = (
        "The model or baseline with the best mean over seeds under each criterion. A lead may be luck: the "
        "rankings say which hold. A blank was not run."
    )
    return [Finding(finding), Table(f"leaders{key}", caption, frame.reset_index())]


def models(contests: Sequence[Contest]) -> Section:
    """What each model is: its variant, size, graphs and speed."""
    times = defaultdict(list)
    for entry in (entry for contest in contests for entry in contest.entries):
        for run in entry.runs.values():
            edges = ", ".join(f"{number:,} {graph}" for graph, number in run.edges.items())
            times[entry.name, variant(entry.cell), run.parameters, edges, run.device].append(run.inference_ms)
    frame = pd.DataFrame(
        [(*model, len(values), np.median(values)) for model, values in times.items()],
        columns=["model", "variant", "parameters", "edges", "device", "runs", "ms a window"],
    )
    caption = (
        "Trainable parameters, the edges of each fixed graph, and the median wall time to forecast one "
        "window for all stations, in batches. The time includes any wait for other runs on the same device."
    )
    table = Table("size", caption, frame, {"parameters": ",", "ms a window": ".2g"})
    return Section("The models", [table], contests[0].group)

"""What the report's rankings and first screen need to know: the data, the baselines, and the caveats."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from pathlib import PurePath

import numpy as np

from campaign import Group, Results
from campaign.report import Benchmark, Cell, Rival, Study, cells, listed
from campaign_jobs.metrics import masked_mean, ratio
from campaign_jobs.naming import task_of
from campaign_jobs.stations.network import Floats
from campaign_jobs.stations.report.contests import Contest, mean, model_name, words
from campaign_jobs.stations.report.detection import shifts
from campaign_jobs.stations.summary import Dataset, Detection, Errors
from campaign_jobs.stations.task import CORRECTED, TASK_NAMES, TRAINING
from campaign_jobs.stations.variables import UNITS

# The metrics on which the baselines are scored too.
SCORES = {
    "test_mae": "MAE",
    "test_rmse": "RMSE",
    "test_extreme_mae": "MAE on extremes",
    "test_pr_auc": "PR-AUC",
    "test_roc_auc": "ROC-AUC",
}

Blocks = tuple[Floats, Floats] | None  # the score on each block of the test period, and each block's weight


def variant(cell: Cell) -> str:
    """Whether the cell's model is "corrected" or "published". Empty for a model that has no variants."""
    params = cell.runs[0].params
    return str(params.get("variant", "published")) if params.get("model") in CORRECTED else ""


def _mae_blocks(runs: Sequence[Errors]) -> Blocks:
    if not all(errors.block_count for errors in runs):  # earlier releases stored none
        return None
    counts = np.array(runs[0].block_count)
    return ratio(mean(errors.block_error for errors in runs), counts), counts


def _pr_auc_blocks(labels: Sequence[Sequence[Detection]]) -> Blocks:
    """PR-AUC is no mean over blocks, so each block's score is the jackknife's pseudo-value."""
    if not labels or not all(run.pr_auc_without_block for runs in labels for run in runs):
        return None
    without = np.array([mean(run.pr_auc_without_block for run in runs) for runs in labels])
    # Without a block that holds all of a label's positives, nothing is left to find.
    without = np.nan_to_num(without).mean(axis=0)
    whole = mean(run.pooled.pr_auc for runs in labels for run in runs)
    return whole - (len(without) - 1) * (without - without.mean()), np.ones(len(without))


def _scores(contest: Contest, metric: str) -> dict[str, tuple[float, Blocks]]:
    """Each forecaster's score and blocks. The score is the first run's, so it serves only for baselines."""
    if not (contest.scored and metric in SCORES):
        return {}
    name = metric.removeprefix("test_")
    if contest.target:
        return {
            who: (getattr(runs[0], name, math.nan), _mae_blocks(runs) if name == "mae" else None)
            for who, runs in contest.forecasters.items()
        }
    by_label = [contest.detectors(label) for label in contest.reference.labels]
    scores = {}
    for who in by_label[0]:
        values = np.array([getattr(each[who][0].pooled, name, math.nan) for each in by_label])
        scored = [each[who] for each, value in zip(by_label, values, strict=True) if not math.isnan(value)]
        blocks = _pr_auc_blocks(scored) if name == "pr_auc" else None
        scores[who] = masked_mean(values, ~np.isnan(values)), blocks
    return scores


def _benchmark(contest: Contest, metric: str) -> Benchmark:
    scores = _scores(contest, metric)
    # Taking the models out of `scores` leaves the baselines.
    by_cell = {entry.cell: scores.pop(entry.name)[1] for entry in contest.entries if entry.name in scores}
    rivals = [Rival(model_name(cell), cell, blocks=by_cell.get(cell)) for cell in contest.cells]
    rivals += [Rival(name, None, score, True, blocks) for name, (score, blocks) in scores.items()]
    # The key holds the data's fingerprint, since a copy of the data under another path is the same test.
    marks = (run.attempts[-1].data.get("data") for cell in contest.cells for run in cell.runs if run.metrics)
    key = (next(filter(None, marks), contest.test_set[0]), *contest.test_set[1:])
    unit = UNITS[contest.target] if contest.target and metric in SCORES else ""
    return Benchmark(key, rivals, contest.title, unit, shifts(contest))


def _period(first: str, last: str) -> str:
    """Whole years as years, and anything else as dates."""
    if first[5:10] == "01-01" and last[5:10] == "12-31":
        return "–".join(dict.fromkeys([first[:4], last[:4]]))
    return f"{first[:10]} to {last[:10]}"


def _data(source: str, dataset: Dataset) -> str:
    if dataset.synthetic:
        return f"a made-up network of {len(dataset.stations)} stations"
    train, _, test = (_period(part.first, part.last) for part in dataset.assessment.parts)
    folder = PurePath(*PurePath(source).parts[-2:])
    return f"the {len(dataset.stations)} stations in {folder} (training {train}, test {test})"


def _caveats(all_cells: Sequence[Cell], contests: Sequence[Contest]) -> Iterator[str]:
    """Strides and epochs are those of all station groups, so that the groups agree on one caveat."""
    params = [cell.runs[0].params for cell in all_cells]
    if any(contest.dataset.synthetic for contest in contests):
        yield "the data is synthetic"
    strides, tested = ({each.get(name) or 1 for each in params} for name in ("stride", "test_stride"))
    cuts = [f"one window in {max(strides)}"] if max(strides) > 1 else []
    if epochs := [
        each["max_epochs"]
        for each in params
        if each.get("max_epochs", math.inf) < TRAINING.get(each.get("model", ""), {}).get("max_epochs", 0)
    ]:
        cuts.append(f"at most {max(epochs)} {'epochs' if max(epochs) > 1 else 'epoch'}")
    if cuts:
        yield f"runs were shortened to {listed(cuts)}"
    if max(tested) > max(strides):
        yield f"the test takes one window in {max(tested)}"
    if (step := max(math.gcd(stride, 24) for stride in strides | tested)) > 1:
        yield f"the stride starts windows at only {24 // step} of the day's 24 hours"
    for entry in (entry for contest in contests for entry in contest.entries):
        edges = next(iter(entry.runs.values())).edges
        yield from (
            f"the {words(graph)} graph of {entry.name} has no edge" for graph in edges if not edges[graph]
        )


def describe(results: Results, group: Group, contests: Sequence[Contest], verdict: str) -> Study:
    metric = group.select or group.metric or ""
    groups = [name for name, each in results.groups.items() if task_of(each) in TASK_NAMES]
    all_cells = [cell for name in groups for cell in cells(results, name)]
    variants = dict.fromkeys(filter(None, map(variant, all_cells)))
    data = listed(dict.fromkeys(_data(contest.source[0], contest.dataset) for contest in contests), 3)
    if data and variants:
        data += f", in the {listed(variants)} {'variants' if len(variants) > 1 else 'variant'}"
    benchmarks = [_benchmark(contest, metric) for contest in contests]
    caveats = list(_caveats(all_cells, contests))
    return Study(group.name, benchmarks, data, SCORES.get(metric, ""), caveats, verdict, "other weather")

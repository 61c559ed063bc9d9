"""Results built by hand, for tests of the report."""

import itertools
import json

import numpy as np

from campaign.state.folder import Folder
from campaign.state.records import Attempt, Cause, Group, Outcome, RunRecord, State
from campaign.state.results import Results

MODELS = ["mtgode", "stgode", "agcrn", "clcrn"]
# The WeatherFLOW study's published mean errors (Jaravani, 2026), in the order of MODELS.
PUBLISHED = {
    "temperature": [2.108, 2.256, 2.197, 2.410],
    "pressure": [3.818, 3.948, 4.042, 3.817],
    "humidity": [9.454, 10.075, 9.842, 9.527],
    "wind_speed": [1.110, 1.157, 1.149, 1.120],
}
COLLAPSED_CELL = [*np.round(np.linspace(2.082, 2.162, 9), 3).tolist(), 5.003]
FACTORS = {"learned graph": ["agcrn", "mtgode"], "continuous time": ["mtgode", "stgode"]}


def empty(path, name="trial"):
    folder = Folder(path / name)
    folder.make()
    return Results(folder, {}, [])


def add(results, group, seeds, score):
    """Add a group whose runs succeeded. `score(seed, **point)` gives the metrics, or the headline alone."""
    results.groups[group.name] = group
    for seed, values in itertools.product(seeds, itertools.product(*group.grid.values())):
        point = dict(zip(group.grid, values, strict=True))
        metrics = score(seed, **point)
        metrics = metrics if isinstance(metrics, dict) else {group.metric: float(metrics)}
        run = RunRecord(f"r{len(results.runs):05}", group.name, seed, point, state=State.SUCCEEDED)
        run.attempts.append(
            Attempt(
                run.id, 1, "w", started=1.7e9, ended=1.7e9 + 3600, outcome=Outcome.SUCCEEDED, metrics=metrics
            )
        )
        results.runs.append(run)
    return results


def of_values(path, samples, **options):
    """One group that compares models, from each model's values. None is a run that is still pending."""
    group = Group("g", "lab:train", {"model": list(samples)}, "loss", compare="model", **options)
    seeds = range(max(map(len, samples.values())))
    values = {model: [*sample, *[None] * len(seeds)] for model, sample in samples.items()}
    results = add(empty(path), group, seeds, lambda seed, model: {"loss": values[model][seed]})
    for run in results.runs:
        if run.metrics["loss"] is None:
            run.state, run.attempts = State.PENDING, []
    return results


def find(results, seed, **point):
    return next(run for run in results.runs if run.seed == seed and point.items() <= run.params.items())


def fail(results, run, cause, detail="", log="", recovered=False, outcome=Outcome.FAILED):
    """Give the run a first attempt that failed."""
    attempt = Attempt(run.id, 1, "w", started=1.7e9, ended=1.7e9 + 1800, outcome=outcome, cause=Cause(cause))
    attempt.detail = detail
    results.folder.log(run.id, 1).write_text(log, encoding="utf-8")
    if recovered:
        run.attempts[0].number = 2
        run.attempts.insert(0, attempt)
    else:
        run.state, run.attempts = State.FAILED, [attempt]
    return attempt


def log(results, run, losses):
    lines = (
        json.dumps({"progress": {"epoch": at, "val_loss": loss}}) + "\n" for at, loss in enumerate(losses, 1)
    )
    results.folder.record(run.id, run.attempts[-1].number).write_text("".join(lines))


def study(path):
    """Made-up seeds around the published means, with the published collapse."""

    def score(seed, model, target):
        if (model, target) == ("clcrn", "temperature"):
            return COLLAPSED_CELL[{50: 9, 51: 8}.get(seed, seed - 42)]
        steps = np.random.default_rng([MODELS.index(model), len(target)]).permutation(np.linspace(-1, 1, 10))
        return PUBLISHED[target][MODELS.index(model)] * (1 + 0.012 * steps[seed - 42])

    grid = {"model": MODELS, "target": list(PUBLISHED)}
    group = Group("regression", "lab:train", grid, "test_mae", compare="model", factorial=FACTORS)
    results = add(empty(path), group, range(42, 52), score)
    collapsed = find(results, 50, model="clcrn", target="temperature")
    collapsed.attempts[0].flags = {"collapsed": "no better than a constant forecast"}
    return results

"""Adaptive searches. Each worker keeps its own Optuna study, filled from the campaign's files.

A trial's parameters are fixed by an order, so all workers agree on them, and a retry keeps them.
"""

from __future__ import annotations

import contextlib
import math
import time
from dataclasses import dataclass, field
from typing import Any

from campaign import files
from campaign.state import ranking, rules, verdict
from campaign.state.orders import Order
from campaign.state.records import UNFINISHED, Group, RunRecord
from campaign.state.store import Writer
from campaign.worker.execution import GRACE, Execution

LOOK_SECONDS = (0.01, 30.0)  # between looks at a trial's progress: a fiftieth of its age, within these
STARTUP_TRIALS = 5  # that must have finished before any is pruned, or is placed by TPE


@dataclass
class Study:
    """The search at one point of a group's grid."""

    group: Group
    study: Any
    distributions: dict[str, Any]
    told: dict[int | None, object] = field(default_factory=dict)  # by trial, the attempts that it was told of


def _new_study(group: Group) -> Study:
    import optuna
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    assert group.search
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    distributions: dict[str, Any] = {}
    for name, values in group.search["space"].items():
        if isinstance(values, list):  # by position, as a choice may be a list itself
            distributions[name] = CategoricalDistribution(range(len(values)))
        elif "integer" in values:
            distributions[name] = IntDistribution(*values["integer"])
        else:
            [(low, high)] = values.values()
            distributions[name] = FloatDistribution(low, high, log="log" in values)
    directions = optuna.study.StudyDirection
    direction = directions.MAXIMIZE if ranking.criterion(group)[1] == "max" else directions.MINIMIZE
    return Study(group, optuna.create_study(direction=direction), distributions)


class Searches:
    """Draws the parameters of trials, and stops those that are hopeless."""

    def __init__(self, store: Writer) -> None:
        self.store, self.campaign = store, store.campaign
        self._studies: dict[str, Study] = {}
        self._next_look: dict[tuple[str, int], float] = {}  # by run and attempt

    def _trials(self, run: RunRecord) -> list[list[RunRecord]]:
        """The runs of each trial in the same search."""
        group = self.campaign.groups[run.group]
        place = ranking.condition(group, run)
        runs = [each for each in self.campaign.current() if each.group == run.group]
        return ranking.settings(group, (each for each in runs if ranking.condition(group, each) == place))

    def _study(self, run: RunRecord) -> Study:
        """A run's study, told of every trial that has ended."""
        import optuna

        group = self.campaign.groups[run.group]
        key = repr((run.group, ranking.condition(group, run)))
        ended = {
            runs[0].trial: runs
            for runs in self._trials(run)
            if runs[0].chosen is not None and all(each.state not in UNFINISHED for each in runs)
        }
        marks = {
            trial: [(each.id, each.state, [last.revision for last in each.attempts]) for each in runs]
            for trial, runs in ended.items()
        }
        study = self._studies.get(key)
        # A redo, or another manifest, takes back what it was told.
        if (
            not study
            or study.group != group
            or any(marks.get(trial) != told for trial, told in study.told.items())
        ):
            study = self._studies[key] = _new_study(group)
        for trial in sorted(ended.keys() - study.told.keys(), key=lambda trial: trial or 0):
            runs, study.told[trial] = ended[trial], marks[trial]
            score = ranking.score(group, runs)
            curves = [each.attempts[-1].curve for each in runs if each.attempts]
            curve = {
                step: sum(values) / len(values) for step, values in enumerate(zip(*curves, strict=False))
            }
            # TPE ranks a pruned trial below all that finished, so one that failed is avoided in the same way.
            state = optuna.trial.TrialState.PRUNED if score is None else optuna.trial.TrialState.COMPLETE
            study.study.add_trial(
                optuna.trial.create_trial(
                    state=state,
                    value=score,
                    params=self._encode(group, runs[0].chosen or {}),
                    distributions=study.distributions,
                    intermediate_values=curve,
                )
            )
        return study

    @staticmethod
    def _encode(group: Group, chosen: dict[str, Any]) -> dict[str, Any]:
        space = (group.search or {})["space"]
        return {
            name: list(map(repr, space[name])).index(repr(value)) if isinstance(space[name], list) else value
            for name, value in chosen.items()
        }

    def _ask(self, run: RunRecord) -> dict[str, Any]:
        import optuna

        study = self._study(run)
        search = study.group.search or {}
        seed = int(files.digest([search["seed"], ranking.condition(study.group, run), run.trial], 8), 16)
        study.study.sampler = (
            optuna.samplers.TPESampler(seed=seed, n_startup_trials=STARTUP_TRIALS)
            if search["sampler"] == "tpe"
            else optuna.samplers.RandomSampler(seed)
        )
        trial = study.study.ask(study.distributions)
        study.study.tell(trial, state=optuna.trial.TrialState.FAIL)  # it is told anew when it has ended
        space = search["space"]
        return {
            name: space[name][value]
            if isinstance(space[name], list)
            else _rounded(value, *next(iter(space[name].values())))
            for name, value in trial.params.items()
        }

    def draw(self, run: RunRecord) -> None:
        """See that a run which is a trial has its parameters. The campaign's state may move on meanwhile."""
        if run.trial is not None and run.chosen is None:
            self.store.refresh()
        while run.trial is not None and run.chosen is None and run.position is not None:
            [runs] = [runs for runs in self._trials(run) if runs[0].trial == run.trial]
            chosen = next((each.chosen for each in runs if each.chosen is not None), None) or self._ask(run)
            self.store.order(Order(assign={each.id: chosen for each in runs if each.chosen is None}))

    def prune(self, executions: list[Execution]) -> float:
        """Stop the trials that are hopeless. Returns the seconds until another look is due."""
        looks, now = {}, time.monotonic()
        for execution in executions:
            for id, attempt in execution.open.items() if execution.recipe.pruned_by else []:
                key, age = (id, attempt.number), time.time() - attempt.started
                looks[key] = self._next_look.get(key, 0.0)
                if now >= looks[key] and id not in execution.stops:
                    with contextlib.suppress(OSError, ValueError):  # a file that is half written
                        if self._is_hopeless(self.campaign.runs[id], execution):
                            execution.stop(verdict.PRUNED, min(GRACE, 0.5 + age / 20), [id])
                    spent = time.monotonic() - now
                    looks[key] = now + max(min(max(age / 50, LOOK_SECONDS[0]), LOOK_SECONDS[1]), 10 * spent)
        self._next_look = looks
        return max(LOOK_SECONDS[0], min(looks.values(), default=math.inf) - now)

    def _is_hopeless(self, run: RunRecord, execution: Execution) -> bool:
        import optuna

        curve = verdict.curve(self.store.folder, rules.this_round(run), execution.recipe)
        if not curve or run.position is None:
            return False
        trial = optuna.trial.create_trial(
            state=optuna.trial.TrialState.RUNNING, intermediate_values=dict(enumerate(curve))
        )
        study = self._study(run)
        spared = (study.group.search or {})["warmup"]
        warmup = next(step for step, place in enumerate(verdict.compared_places()) if place >= spared)
        pruner = optuna.pruners.MedianPruner(n_startup_trials=STARTUP_TRIALS, n_warmup_steps=warmup)
        return bool(pruner.prune(study.study, trial))


def _rounded(value: float, low: float, high: float) -> float:
    """Few enough digits to type, and enough that trials which crowd round an optimum stay apart."""
    if isinstance(value, int):
        return value
    digits = 6 + max(0, math.ceil(math.log10(max(abs(low), abs(high)) / (high - low))))
    return min(max(float(f"{value:.{digits}g}"), low), high)

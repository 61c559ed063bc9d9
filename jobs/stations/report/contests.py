"""The runs' summaries, arranged so that only forecasts of the same test windows are set side by side."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from campaign import Group, Results
from campaign.report import Cell, Table, Text, cells, colours, compare, label, listed
from campaign_jobs.stations.summary import REFERENCE, SUMMARY, Dataset, Errors, Reference, Summary
from campaign_jobs.stations.variables import UNITS

REGRESSION = "stations.regression"
DETECTION = "stations.detection"
TEST_SET = ("data", "max_missing", "target", "test_stride")  # the parameters that decide what is scored


def words(name: str) -> str:
    return name.replace("_", " ")


@dataclass
class Entry:
    """One cell's finished runs."""

    name: str
    colour: str
    flagged: bool  # whether any of them is
    runs: dict[int, Summary]  # by seed

    @property
    def errors(self) -> list[Errors]:
        return [summary.errors for summary in self.runs.values() if summary.errors]

    def median(self, score: Callable[[Summary], float]) -> tuple[int, Summary]:
        """The seed in the middle, the lower of two, and its summary."""
        ordered = sorted(self.runs.items(), key=lambda item: score(item[1]))
        return ordered[(len(ordered) - 1) // 2]


@dataclass
class Contest:
    """The cells of a group that were tested on the same windows of the same variable."""

    group: str
    title: str
    target: str  # empty in detection
    source: tuple[str, ...]  # data and max_missing, which tell data sets apart
    reference: Reference
    entries: list[Entry]
    strides: set[int]  # of training and of testing

    @property
    def scored(self) -> bool:
        """False where there was nothing to learn, and in a search, which must not see test scores."""
        return bool(self.entries)

    @property
    def dataset(self) -> Dataset:
        return self.reference.dataset

    @property
    def heading(self) -> str:
        return f"{self.title} ({UNITS[self.target]})"

    @property
    def forecasters(self) -> dict[str, list[Errors]]:
        """The models' errors by seed, and then each baseline's."""
        baselines = {words(name): [errors] for name, errors in self.reference.baselines.items()}
        return {entry.name: entry.errors for entry in self.entries} | baselines

    def means(self, score: Callable[[Errors], float]) -> dict[str, float]:
        """By model, over its seeds."""
        return {entry.name: float(mean(map(score, entry.errors))) for entry in self.entries}


def mean(values: Iterable[Any]) -> Any:
    """Over seeds, of numbers or of lists. A blank in any seed stays a blank."""
    return np.mean(list(values), axis=0)


def best(scores: dict[str, float], pick: Callable[[Iterable[float]], float] = min) -> list[str]:
    """The names that share the best defined score."""
    defined = {name: score for name, score in scores.items() if not math.isnan(score)}
    top = pick(defined.values()) if defined else math.nan
    return [name for name, score in defined.items() if math.isclose(score, top, rel_tol=1e-12)]


def with_flags(contests: Iterable[Contest]) -> str:
    """A sentence to end a caption, if some of its means include flagged runs."""
    names = dict.fromkeys(entry.name for contest in contests for entry in contest.entries if entry.flagged)
    return f" Means of {listed(names)} include flagged runs." if names else ""


def _test_set(cell: Cell) -> tuple[str, ...]:
    return tuple(label(cell.runs[0].params.get(name)) for name in TEST_SET)


def read_contests(results: Results, group: Group) -> tuple[list[Contest], list[Text]]:
    """A group's contests that have a finished run, and a warning for whatever had to be left out."""
    members = defaultdict(list)
    for cell in cells(results, group.name):
        members[_test_set(cell)].append(cell)
    varied = [name for at, name in enumerate(TEST_SET) if len({key[at] for key in members}) > 1]
    searching = bool(group.select) or (group.metric or "").startswith("val_")
    palette = colours(results)
    contests, problems = [], []
    unread: dict[str, Exception] = {}
    for key, rivals in members.items():
        params = rivals[0].runs[0].params
        target = params.get("target", "")
        setting = Cell({name: params.get(name) for name in varied if name != "target"})
        title = ", ".join(filter(None, [words(target), setting.name if setting.point else ""]))
        axes = [axis for axis in group.grid if len({label(cell.point[axis]) for cell in rivals}) > 1]
        reference = None
        entries: list[Entry] = []
        for cell in rivals:
            summaries = {}
            for run in (run for run in cell.runs if run.state == "succeeded"):
                try:
                    reference = reference or Reference.read(results.dir(run) / REFERENCE)
                    if reference.windows and not searching:
                        summaries[run.seed] = Summary.read(results.dir(run) / SUMMARY)
                except (OSError, ValueError) as error:
                    unread[run.id] = error
            if summaries:
                model = cell.runs[0].params["model"]
                rest = Cell({axis: cell.point[axis] for axis in axes if axis != "model"})
                name = f"{model}, {rest.name}" if rest.point else model
                colour = palette.get(label(cell.point[axes[0]]) if len(axes) == 1 else name)
                flagged = any(run.flags for run in cell.runs)
                entries.append(Entry(name, colour or f"C{len(entries) % 10}", flagged, summaries))
        if reference:
            strides = {
                reference.stride,
                *(cell.runs[0].params["stride"] for cell in rivals if reference.windows),
            }
            contests.append(Contest(group.name, title, target, key[:2], reference, entries, strides))
            if not reference.windows:
                lacking = words(target) or "labelled variable"
                problems.append(f"The data set has no {lacking} to score, so those runs were not trained.")
    if unread:
        problems.append(
            f"The summaries of these runs cannot be read: {listed(unread)}. The sections below go without "
            f"them, so their figures can differ from those above. First cause: {next(iter(unread.values()))}"
        )
    return contests, [Text(problem, warning=True) for problem in problems]


def bold_best(
    frame: pd.DataFrame, columns: Sequence[str], within: str | None = None, highest: bool = False
) -> set[tuple[int, str]]:
    """The places of each column's best value, separately for each value of the column `within`."""
    parts = frame.groupby(frame[within] if within else np.zeros(len(frame)), sort=False)[list(columns)]
    top, bottom = (parts.transform(end) for end in (("max", "min") if highest else ("min", "max")))
    rows, places = np.nonzero(((frame[list(columns)] == top) & (top != bottom)).to_numpy())
    return {(int(row), columns[int(place)]) for row, place in zip(rows, places, strict=True)}


def pairs_table(
    results: Results, group: str, name: str, what: str, metrics: dict[str, str], goal: str
) -> list[Table]:
    """Win probabilities on other metrics than the headline. `metrics` names each one's rows, or is blank."""
    if not results.groups[group].compare:
        return []
    frames = {title: compare(results, group, metric, goal).pairs for title, metric in metrics.items()}
    data = pd.concat(frames, names=["label"]).reset_index("label", drop="" in frames).reset_index(drop=True)
    if data.empty:
        return []
    names = {"p_a_beats_b": "P(a beats b)", "p_value": "p", "p_holm": "p, Holm", "reason": "note"}
    shown = data.drop(columns=["n_a", "n_b", *(["reason"] * (not data["reason"].any()))]).rename(
        columns=names
    )
    caption = (
        f"Which models separate on {what}: the share of pairs of runs that a wins, its 95% bootstrap "
        "interval, and the two-sided Mann–Whitney p."
    )
    formats = dict.fromkeys(["P(a beats b)", "low", "high"], ".2f") | dict.fromkeys(["p", "p, Holm"], ".2g")
    return [Table(name, caption, shown, formats, data=data, folded=True)]

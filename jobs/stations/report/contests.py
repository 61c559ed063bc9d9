"""The runs' summaries, arranged so that only forecasts of the same test windows are set side by side."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from campaign import Group, Results
from campaign.report import Cell, Table, Text, cells, colours, compare, label, listed, read_runs
from campaign_jobs.stations.summary import REFERENCE, SUMMARY, Dataset, Detection, Errors, Reference, Summary
from campaign_jobs.stations.variables import HOURS_IN, HOURS_OUT, LEADS, UNITS

# The parameters that decide what is scored, with their values in runs that lack them.
TEST_SET = {
    "data": None,
    "max_missing": None,
    "split": None,
    "history": HOURS_IN,
    "horizon": HOURS_OUT,
    "target": "",
    "test_stride": None,
}


def words(name: str) -> str:
    return name.replace("_", " ")


def model_name(cell: Cell) -> str:
    """The cell's model. A user's class is named without its module."""
    return str(cell.runs[0].params["model"]).rpartition(":")[2]


@dataclass
class Entry:
    """One cell's finished runs."""

    cell: Cell
    name: str
    colour: str
    runs: dict[int, Summary]  # by seed

    @property
    def lost(self) -> bool:
        """Whether a seed failed, so that the cell cannot lead."""
        return any(run.state == "failed" for run in self.cell.runs)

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
    test_set: tuple[str, ...]  # the values of TEST_SET
    reference: Reference
    cells: list[Cell]  # finished or not
    entries: list[Entry]

    @property
    def source(self) -> tuple[str, ...]:
        """The part of `test_set` that names the data and its split, without the target and the stride."""
        return self.test_set[:5]

    @property
    def hours(self) -> range:
        return range(1, self.reference.horizon + 1)

    @property
    def leads(self) -> list[int]:
        """The leads that are tabulated."""
        return sorted({lead for lead in LEADS if lead in self.hours} | {self.reference.horizon})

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

    def detectors(self, label: str) -> dict[str, list[Detection]]:
        """The models' scores on one label by seed, and then each baseline's."""
        models = {entry.name: [run.labels[label] for run in entry.runs.values()] for entry in self.entries}
        return models | {words(name): [run] for name, run in self.reference.labels[label].baselines.items()}

    def means(self, score: Callable[[Errors], float]) -> dict[str, float]:
        """Over seeds, for each baseline and each model that may lead."""
        lost = {entry.name for entry in self.entries if entry.lost}
        return {
            name: float(mean(map(score, runs))) for name, runs in self.forecasters.items() if name not in lost
        }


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
    entries = (entry for contest in contests for entry in contest.entries)
    names = dict.fromkeys(entry.name for entry in entries if any(run.flags for run in entry.cell.runs))
    return f" Means of {listed(names)} include flagged runs." if names else ""


def read_contests(results: Results, group: Group) -> tuple[list[Contest], list[Text]]:
    """A group's contests that have a finished run, and a warning for whatever had to be left out."""
    members = defaultdict(list)
    for cell in cells(results, group.name):
        members[tuple(label(cell.runs[0].params.get(*each)) for each in TEST_SET.items())].append(cell)
    varied = [name for at, name in enumerate(TEST_SET) if len({key[at] for key in members}) > 1]
    searching = bool(group.select) or (group.metric or "").startswith("val_")
    references: dict[bytes, Reference] = {}  # most runs hold copies of one, which is slow to parse

    def read(folder: Path) -> tuple[Reference, Summary | None]:
        if (content := (folder / REFERENCE).read_bytes()) not in references:
            references[content] = Reference.read(folder / REFERENCE)
        scored = references[content].windows and not searching
        return references[content], Summary.read(folder / SUMMARY) if scored else None

    files, problems = read_runs(results, (run for run in results.runs if run.group == group.name), read)
    palette = colours(results)
    contests = []
    for key, rivals in members.items():
        if not (found := [files[run.id][0] for cell in rivals for run in cell.runs if run.id in files]):
            continue
        # Runs of an earlier release hold fewer baselines.
        reference = max(found, key=lambda each: len(each.validation))
        params = rivals[0].runs[0].params
        target = params.get("target", "")
        setting = Cell({name: params.get(name, TEST_SET[name]) for name in varied if name != "target"})
        title = ", ".join(filter(None, [words(target), setting.name if setting.point else ""]))
        axes = [axis for axis in group.grid if len({label(cell.point[axis]) for cell in rivals}) > 1]
        entries: list[Entry] = []
        for cell in rivals:
            if summaries := {
                run.seed: own for run in cell.runs if run.id in files and (own := files[run.id][1])
            }:
                name = Cell({"model": model_name(cell)} | {axis: cell.point[axis] for axis in axes}).name
                colour = palette.get(label(cell.point[axes[0]]) if len(axes) == 1 else name)
                entries.append(Entry(cell, name, colour or f"C{len(entries) % 10}", summaries))
        contests.append(Contest(group.name, title, target, key, reference, rivals, entries))
        if not reference.windows:
            lacking = words(target) or "labelled variable"
            text = f"The data set has no {lacking} to score, so those runs were not trained."
            problems.append(Text(text, warning=True))
    return contests, problems


def bold_best(
    frame: pd.DataFrame, columns: Sequence[str], within: str | None = None, highest: bool = False
) -> set[tuple[int, str]]:
    """The places of each column's best value, separately for each value of the column `within`."""
    parts = frame.groupby(frame[within] if within else np.zeros(len(frame)), sort=False)[list(columns)]
    top, bottom = (parts.transform(end) for end in (("max", "min") if highest else ("min", "max")))
    rows, places = np.nonzero(((frame[list(columns)] == top) & (top != bottom)).to_numpy())
    return {(int(row), columns[int(place)]) for row, place in zip(rows, places, strict=True)}


def by_lead(
    name: str,
    caption: str,
    data: pd.DataFrame,
    score: str,
    leads: Sequence[int],
    highest: bool = False,
    folded: bool = True,
) -> Table:
    """One score at some leads. The first two columns of `data` name the variable and the forecaster."""
    keys = list(data.columns[:2])
    frame = data[keys].drop_duplicates()
    for lead in leads:
        at = data.loc[data["lead"] == lead, [*keys, score]].rename(columns={score: f"{lead} h"})
        frame = frame.merge(at, how="left", on=keys)
    hours = list(frame.columns[2:])
    bold = bold_best(frame, hours, keys[0], highest)
    return Table(name, caption, frame, dict.fromkeys(hours, ".3f" if highest else ".2f"), bold, data, folded)


def pairs_table(
    results: Results, group: str, name: str, what: str, metrics: dict[str, str], goal: str
) -> list[Table]:
    """Compare the models in pairs on other metrics than the group's own.

    `metrics` maps a row label to a metric. A lone metric may have the label "", which drops that column.
    """
    if not results.groups[group].compare:
        return []
    frames = {title: compare(results, group, metric, goal).pairs for title, metric in metrics.items()}
    data = pd.concat(frames, names=["label"]).reset_index("label", drop="" in frames).reset_index(drop=True)
    if data["separates"].isna().all():
        return []
    names = {
        "a": "A",
        "b": "B",
        "p_a_beats_b": "P(A beats B)",
        "separates": "holds over seeds",
        "p_holm": "p",
    }
    shown = data.drop(columns=["n_a", "n_b", "low", "high", "p_value"]).rename(columns=names)
    caption = f"Which gaps between models on {what} hold over seeds. p allows for the number of pairs."
    return [Table(name, caption, shown, {"P(A beats B)": ".2f", "p": ".2g"}, data=data, folded=True)]

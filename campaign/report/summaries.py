"""What the sections of every study need: its runs' files, and tables of means over seeds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import pandas as pd

from campaign.report import stats
from campaign.report.document import Table, Text
from campaign.report.words import listed, number, supported
from campaign.state.records import RunRecord, State
from campaign.state.results import Results

Content = TypeVar("Content")


def read_runs(
    results: Results, runs: Iterable[RunRecord], read: Callable[[Path], Content]
) -> tuple[dict[str, Content], list[Text]]:
    """What `read` makes of each finished run's folder, by run id, and a warning that names the rest.

    A missing or damaged file costs the report that run's details, and nothing else.
    """
    found, unread = {}, {}
    for run in runs:
        if run.state is State.SUCCEEDED and not run.pruned:
            try:
                found[run.id] = read(results.dir(run))
            except Exception as error:  # each format has its own errors for a file that was cut short
                unread[run.id] = error
    if not unread:
        return found, []
    text = (
        f"The files of these runs cannot be read: {listed(unread)}. Their scores still count in the ranking, "
        f"but the study's own sections go without them. First cause: {next(iter(unread.values()))}"
    )
    return found, [Text(text, warning=True)]


def spread(summary: stats.Summary) -> str:
    """'2.11 ± 0.03': the mean and the SD, with the digits that the seeds support."""
    if not summary.sd > 0:
        whole = summary.mean % 1 == 0 and abs(summary.mean) < 1e9
        return f"{summary.mean:,.0f}" if whole else number(summary.mean, 4 if abs(summary.mean) >= 0.1 else 3)
    spec = supported([summary])
    return f"{summary.mean:{spec}} ± {summary.sd:{spec}}"


def over_seeds(
    name: str,
    caption: str,
    rows: pd.DataFrame,
    keys: Sequence[str],
    goals: Mapping[str, str] | None = None,
    folded: bool = False,
) -> Table:
    """A table of mean ± SD, from a row for each seed and each value of the columns `keys`.

    `goals` has "min" or "max" for the columns whose best is set in bold, among rows that differ only in the
    last key. The CSV has every digit, in the columns `NAME` and `NAME sd`.
    """
    rows = rows.reset_index(drop=True)
    members = [part.index for _, part in rows.groupby(list(keys), sort=False, dropna=False)]
    shown = rows.loc[[index[0] for index in members], list(keys)].reset_index(drop=True).assign(n=1)
    data, results = shown.copy(), [1] * len(shown)
    bold: set[tuple[int, str]] = set()
    for column in rows.columns.drop(list(keys)):
        values = rows[column].to_numpy(float)
        found = stats.summarise_all([values[index] for index in members])
        results = [max(n, each.n if each.sd > 0 else 1) for n, each in zip(results, found, strict=True)]
        shown[column] = [
            spread(each) + (f" ({each.n} of {len(index)})" if 0 < each.n < len(index) else "")
            for each, index in zip(found, members, strict=True)
        ]
        data[column], data[f"{column} sd"] = [each.mean for each in found], [each.sd for each in found]
        if goals and column in goals:
            signed = stats.sign(goals[column]) * data[column]
            rivals = signed.groupby([pd.Series(0, data.index), *(data[key] for key in keys[:-1])])
            best = (signed == rivals.transform("min")) & (signed != rivals.transform("max"))
            bold |= {(row, column) for row in data.index[best]}
    shown["n"] = data["n"] = results
    caption += " Mean ± SD over n results; identical seeds are one."
    return Table(name, caption, shown, bold=bold, data=data, folded=folded)

"""Writing a campaign's report folder."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from campaign.files import replacing
from campaign.report import first_screen, tables
from campaign.report.analysis import Analysis, analyse
from campaign.report.document import Block, Section, Text
from campaign.report.hooks import Hook, installed
from campaign.report.markup import csv_text, line
from campaign.report.page import Page, Problem, encoded, guarded
from campaign.report.sections import (
    across,
    cost,
    curves,
    factorial,
    failures,
    flagged,
    methods,
    provenance,
    rivals,
    seeds,
    tuning,
)
from campaign.report.study import Study
from campaign.report.words import listed, seeds_named
from campaign.state.results import Results
from campaign.units import cell_name, count, label

INDEX = ".written"  # the files of the last report, so that the next removes its own leftovers and no others


def _design(analysis: Analysis) -> Iterator[Block]:
    group = analysis.group
    if group.note:
        yield Text(group.note, warning=True)
    text = f"The task is {group.task}" if group.task else "The task is a command"
    text += f", with {count(len(analysis.cells), 'trial' if group.search else 'cell')}"
    text += " drawn from the grid" if group.sample and not group.search else ""
    text += f" and {seeds_named({run.seed for run in analysis.runs})}."
    for axis, values in (analysis.planned.grid | (group.search["space"] if group.search else {})).items():
        if isinstance(values, dict):
            [(kind, (low, high))] = values.items()
            text += f" Values of {axis}: {label(low)} to {label(high)} ({kind})."
        else:
            text += f" Values of {axis}: {listed(map(label, values), 8)}."
    if group.best_of and (settled := [run for run in analysis.runs if run.settled]):
        taken = (
            cell_name({key: run.params[key] for key in group.inherits if key in run.params})
            for run in settled
        )
        text += f" From the winner of {group.best_of} it took {listed(dict.fromkeys(taken)) or 'nothing'}."
    if analysis.metric:
        better = "lower" if analysis.goal == "min" else "higher"
        text += f" Cells are judged by {analysis.metric}; {better} is better."
    yield Text(text)


def _hooked(
    results: Results, hooks: Mapping[str, Hook] | None, problems: list[Problem]
) -> tuple[list[Analysis], list[Section]]:
    """Run the hooks. Gives the analyses, with what the hooks know of each group, and the hooks' sections."""
    studies, sections = {}, []
    for name, hook in (installed(results) if hooks is None else hooks).items():
        with guarded(problems, f"The sections of the report hook '{name}'"):
            for part in hook(results) or ():
                if isinstance(part, Study):
                    studies[part.group] = part
                elif isinstance(part, Section):
                    sections.append(replace(part, blocks=list(part.blocks)))
                else:
                    raise TypeError(f"a hook must give Sections, not a {type(part).__name__}")
    return analyse(results, studies), sections


def _chapters(
    results: Results, analyses: Sequence[Analysis], added: Sequence[Section], problems: list[Problem]
) -> list[Section]:
    chapters = []
    for analysis in sorted(analyses, key=lambda each: not each.metric):
        name = analysis.group.name
        blocks = list(_design(analysis))
        for part in (rivals, tuning, seeds, flagged, curves, factorial):
            with guarded(problems, f"A section of the group '{name}'"):
                blocks += part.sections(analysis)
        blocks += [section for section in added if section.group == name]
        chapters.append(Section(name, blocks, name))
    placed = {chapter.group for chapter in chapters}
    chapters += [section for section in added if section.group not in placed]
    for whole in (failures, provenance, cost, methods):
        with guarded(problems, "A section of the report"):
            chapters += whole.sections(results, analyses)
    return chapters


def _store(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        with replacing(folder / name) as temporary:
            temporary.write_bytes(content)


def _sweep(folder: Path, current: Sequence[str]) -> None:
    index = folder / INDEX
    stale = set(index.read_text(encoding="utf-8", errors="replace").split() if index.exists() else ()) - {
        *current
    }
    for path in folder.glob("*/*"):
        if path.relative_to(folder).as_posix() in stale:
            path.unlink(missing_ok=True)
    _store(folder, {INDEX: "\n".join(current).encode()})


def write(results: Results, hooks: Mapping[str, Hook] | None = None, others: Sequence[Results] = ()) -> Page:
    """Write the report folder, with `others` compared in it. A part that fails is listed in `problems`."""
    folder = results.folder.report
    across.check(results, others)
    page = Page(f"Campaign {line(results.name)}", line(results.note), problems=[])

    def store(name: str, table: pd.DataFrame) -> None:
        _store(folder, {name: encoded(csv_text(table))})

    analyses, added = _hooked(results, hooks, page.problems)
    # These come first, so that no fault of a later step can cost them.
    store("runs.csv", tables.runs_table(results, analyses))
    store("cells.csv", tables.cells_table(analyses))
    store("failures.csv", tables.failures_table(results, analyses))
    with guarded(page.problems, "comparisons.csv"):
        store("comparisons.csv", tables.comparisons_table(analyses))

    meetings: list[across.Meeting] = []
    with guarded(page.problems, "The comparison across groups"):
        meetings = across.meetings(analyses, [_hooked(other, hooks, page.problems)[0] for other in others])
    with guarded(page.problems, "The summary"):
        page.summary = [line(text) for text in first_screen.sentences(results, analyses, meetings)]
        if picture := first_screen.picture(analyses, meetings):
            page.lead_with(picture)
    for meeting in meetings:
        with guarded(page.problems, "The comparison across groups"):
            page.add(across.section(meeting))
    for section in _chapters(results, analyses, added, page.problems):
        page.add(section)
    _store(folder, {**page.files, "report.md": encoded(page.markdown()), "report.html": encoded(page.html())})
    _sweep(folder, list(page.files))
    return page

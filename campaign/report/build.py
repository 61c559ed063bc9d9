"""Writing a campaign's report folder."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from campaign.files import replacing
from campaign.report import tables
from campaign.report.analysis import Analysis, analyse
from campaign.report.document import Block, Section, Text
from campaign.report.hooks import Hook, installed
from campaign.report.markup import csv_text, line
from campaign.report.page import Page, Problem, encoded, guarded
from campaign.report.sections import (
    cost,
    curves,
    factorial,
    failures,
    flagged,
    methods,
    provenance,
    rivals,
    search,
    seeds,
    variation,
)
from campaign.report.words import label, listed, spans
from campaign.state.records import UNFINISHED, State
from campaign.state.results import Results
from campaign.units import count

INDEX = ".written"  # the files of the last report, so that the next removes its own leftovers and no others


def _subtitle(results: Results) -> str:
    states = Counter(run.state for run in results.runs)
    text = f"{count(len(results.runs), 'run')}: "
    text += ", ".join(
        f"{states[state]:,} {state}" for state in sorted(states, key=lambda s: s != State.SUCCEEDED)
    )
    if last := max((attempt.ended or 0 for run in results.runs for attempt in run.attempts), default=0):
        text += time.strftime(". The last attempt ended on %Y-%m-%d at %H:%M UTC", time.gmtime(last))
    return text + "."


def _design(analysis: Analysis) -> Iterator[Block]:
    group = analysis.group
    if group.note:
        yield Text(group.note, warning=True)
    text = f"The task is {group.task}" if group.task else "The task is a command"
    text += f", with {count(len(analysis.cells), 'cell')}{' drawn from the grid' if group.sample else ''}"
    used = {run.seed for cell in analysis.cells for run in cell.runs}
    text += f" and seed{'s' * (len(used) > 1)} {spans(used)}."
    for axis, values in group.grid.items():
        text += f" Values of {axis}: {listed(map(label, values), 8)}."
    if analysis.metric:
        better = "lower" if analysis.goal == "min" else "higher"
        text += f" Cells are judged by {analysis.metric}; {better} is better."
    yield Text(text)


def _hooked(results: Results, hooks: Mapping[str, Hook], problems: list[Problem]) -> list[Section]:
    found = []
    for name, hook in hooks.items():
        with guarded(problems, f"The sections of the report hook '{name}'"):
            for section in hook(results) or ():
                if not isinstance(section, Section):
                    raise TypeError(f"a hook must give Sections, not a {type(section).__name__}")
                found.append(replace(section, blocks=list(section.blocks)))
    return found


def _sections(
    results: Results, analyses: Sequence[Analysis], hooks: Mapping[str, Hook], problems: list[Problem]
) -> list[Section]:
    added = _hooked(results, hooks, problems)
    chapters = []
    for analysis in analyses:
        name = analysis.group.name
        blocks = list(_design(analysis))
        for part in (search, seeds, rivals, variation, factorial, flagged, curves):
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


def write(results: Results, hooks: Mapping[str, Hook] | None = None) -> Page:
    """Write the report folder. A part that cannot be made is left out, and listed in `problems`."""
    folder = results.folder.report
    analyses = analyse(results)
    # These come first, so that no fault of a later step can cost them.
    frames = {
        "runs.csv": tables.runs_table(results, analyses),
        "cells.csv": tables.cells_table(analyses),
        "comparisons.csv": tables.comparisons_table(analyses),
        "failures.csv": tables.failures_table(results, analyses),
    }
    _store(folder, {name: encoded(csv_text(frame)) for name, frame in frames.items()})

    warnings = [line(results.note)] if results.note.strip() else []
    if any(run.state in UNFINISHED for run in results.runs):
        warnings.append("The campaign is unfinished, so these findings may change.")
    notes = {name: line(group.note) for name, group in results.groups.items()}
    page = Page(f"Campaign {line(results.name)}", _subtitle(results), warnings, notes, problems=[])
    for section in _sections(
        results, analyses, installed(results) if hooks is None else hooks, page.problems
    ):
        page.add(section)
    _store(folder, {**page.files, "report.md": encoded(page.markdown()), "report.html": encoded(page.html())})
    _sweep(folder, list(page.files))
    return page

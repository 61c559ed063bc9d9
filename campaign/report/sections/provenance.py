"""What the results were made with, and the cells whose runs were not made alike."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

import pandas as pd

from campaign.report.analysis import ORIGINS, Analysis, origins
from campaign.report.document import Block, Finding, Section, Table
from campaign.report.words import listed, spans
from campaign.state.records import State
from campaign.state.results import Results
from campaign.units import count


def sections(results: Results, analyses: Sequence[Analysis]) -> Iterator[Section]:
    blocks: list[Block] = []
    mixed, versions = [], []
    for analysis in analyses:
        name = analysis.group.name
        found = {cell: kinds for cell in analysis.cells if (kinds := origins(cell))}
        for cell, kinds in found.items():
            for kind, seeds in kinds.items():
                mixed.append(
                    [name, cell.name, kind, "; ".join(f"{each}: {spans(seeds[each])}" for each in seeds)]
                )
        done = [
            run.attempts[-1] for cell in analysis.cells for run in cell.runs if run.state is State.SUCCEEDED
        ]
        seen = Counter((kind, version(attempt)) for kind, version in ORIGINS.items() for attempt in done)
        seen.update(each for attempt in done for each in attempt.packages.items())
        versions += [[name, kind, version, times] for (kind, version), times in seen.items() if version]
        if found:
            what = listed(dict.fromkeys(kind for kinds in found.values() for kind in kinds))
            where = f"{count(len(found), 'cell')} of {name}"
            if len(found) == 1 and analysis.group.grid:
                where = f"{name} ({next(iter(found)).name})"
            blocks.append(
                Finding(f"Runs differ in their {what} within {where}, so not all the spread is the seeds'.")
            )
        elif (codes := sum(kind == "code" for kind, _ in seen)) > 1:
            text = f"The cells of {name} ran under {codes} versions of the code, so not only settings differ."
            blocks.append(Finding(text))
    if mixed:
        table = pd.DataFrame(mixed, columns=["group", "cell", "differs in", "versions and their seeds"])
        blocks.append(Table("mixed", "Cells whose runs were not made alike.", table))
    if versions:
        table = pd.DataFrame(versions, columns=["group", "what", "version", "runs"])
        caption = "The code snapshots, data fingerprints, GPU models and packages behind the results."
        yield Section("Provenance", [*blocks, Table("versions", caption, table, folded=len(table) > 16)])

"""`campaign collect`."""

from __future__ import annotations

import gc
import os
import shutil
import sys
import textwrap

import click

MOST_FINDINGS = 16  # for each group; the report has all


@click.command("collect")
@click.argument("name", required=False)
def command(name: str | None) -> None:
    """Write a campaign's report.

    It comes as HTML, Markdown, CSVs, LaTeX tables and figures.

    It works on an unfinished campaign too, and names what is missing. NAME defaults to the campaign submitted
    last. The exit status is 1 if a part of the report could not be made.

    \b
    Example:
      campaign collect
      campaign collect full
    """
    # The matrices are small, and a login node's many cores are not ours to fill.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    # The libraries load many objects that never die, and by default each search for garbage visits them.
    gc.set_threshold(100_000)
    from campaign.api import read
    from campaign.report.build import write

    results = read(name)
    page = write(results)
    width = min(shutil.get_terminal_size().columns, 110)

    def say(text: str, mark: str = "") -> None:
        indent = " " * len(mark)
        click.echo(
            textwrap.fill(text, width, initial_indent=mark, subsequent_indent=indent, break_on_hyphens=False)
        )

    say(f"{page.title}. {page.subtitle}")
    for warning in page.warnings:
        say(warning, "Note: ")
    for group, findings in page.findings.items():
        click.secho(f"\n{group}" if group else "", bold=True)
        if page.notes.get(group):
            say(page.notes[group], "Note: ")
        for sentence, _ in findings[:MOST_FINDINGS]:
            say(sentence, "- ")
        if len(findings) > MOST_FINDINGS:
            click.echo(f"  ({len(findings) - MOST_FINDINGS} more in the report)")
    click.echo(f"\nReport: {results.folder.report / 'report.html'}")
    click.echo(
        "Beside it: report.md, runs.csv, cells.csv, comparisons.csv, failures.csv, tables/ and figures/"
    )
    for problem in page.problems:
        click.echo(f"\n{problem.trace}Error: {problem.message}", err=True)
    if page.problems:
        click.echo("The rest of the report was written.", err=True)
        sys.exit(1)

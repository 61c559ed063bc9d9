"""`campaign collect`."""

from __future__ import annotations

import os
import shutil
import sys
import textwrap

import click


@click.command("collect")
@click.argument("name", required=False)
@click.argument("others", nargs=-1, metavar="[OTHER]...")
def command(name: str | None, others: tuple[str, ...]) -> None:
    """Write a campaign's report, and print its summary.

    It comes as HTML, Markdown, CSVs, LaTeX tables and figures.

    It works on an unfinished campaign too, and names what is missing. NAME defaults to the campaign submitted
    last. The groups of each OTHER campaign are ranked with those of NAME that share their metric. The exit
    status is 1 if a part of the report could not be made.

    \b
    Example:
      campaign collect
      campaign collect full
      campaign collect method baseline
    """
    # The matrices are small, and a login node's many cores are not ours to fill.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    from campaign.api import read
    from campaign.report.build import write

    results = read(name)
    page = write(results, others=[read(other) for other in others])
    # In a pipe a sentence stays on one line, so that grep finds it.
    width = min(shutil.get_terminal_size().columns, 110) if sys.stdout.isatty() else sys.maxsize

    def say(text: str, mark: str = "") -> None:
        indent = " " * len(mark)
        click.echo(
            textwrap.fill(text, width, initial_indent=mark, subsequent_indent=indent, break_on_hyphens=False)
        )

    click.secho(page.title, bold=True)
    if page.note:
        say(page.note, "Note: ")
    for sentence in page.summary:
        say(sentence, "- ")
    click.echo(f"\nReport: {results.folder.report / 'report.html'}")
    for problem in page.problems:
        click.echo(f"\n{problem.trace}Error: {problem.message}", err=True)
    if page.problems:
        click.echo("The rest of the report was written.", err=True)
        sys.exit(1)

"""`campaign forecast`."""

from __future__ import annotations

import functools
import os
from pathlib import Path

import click

from campaign import InputError, read
from campaign_jobs.stations.variables import FILES, SYNTHETIC

EVERY = 25  # about one forecast a day, moving through the hours of the day


def _check_out(out: Path) -> None:
    if out.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"--out {out}: the name must end in .csv or .parquet.")
    if out.name in FILES and all(out.with_name(name).exists() for name in FILES):
        raise InputError(f"--out {out} is part of a data set. Choose another name.")


@click.command()
@click.argument("name", required=False)
@click.option(
    "--data", metavar="DIR", help="A data set with recent observations. Default: the campaign's own."
)
@click.option(
    "--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help="A .csv or .parquet file."
)
@click.option(
    "--at", metavar="TIME", help="The hour of issue, in UTC. Default: the last with an observation."
)
@click.option("--station", metavar="ID", help="The station in the picture. Default: a central one.")
@click.option(
    "--only", multiple=True, metavar="KEY=VALUE", help="Use the runs with this group, seed or parameter."
)
@click.option("--test", is_flag=True, help="Export the test period's forecasts, with what was observed.")
@click.option(
    "--every",
    type=click.IntRange(1),
    metavar="N",
    help=f"With --test: hours between issues. Default: {EVERY}.",
)
def forecast(
    name: str | None,
    data: str | None,
    out: Path,
    at: str | None,
    station: str | None,
    only: tuple[str, ...],
    test: bool,
    every: int | None,
) -> None:
    """Forecast the next hours at every station.

    Averages the seeds of each station model in the campaign NAME, by default the one submitted last, and
    leaves out flagged ones. Gives values with 90% intervals, and probabilities of extremes. The data needs
    only the last `history` hours. A picture goes beside the file, as a .png.

    \b
    Example:
      campaign forecast --data data/today --out forecast.csv
      campaign forecast --data data/stations --out storm.csv --at 2023-07-05T00:00
      campaign forecast --out test.parquet --test
    """
    if test and (at or station):
        raise InputError(
            "--test exports a whole period and draws no picture, so it takes no --at or --station."
        )
    if every and not test:
        raise InputError("--every spaces the forecasts of --test. Add that, or leave it out.")
    _check_out(out)
    results = read(name, only=only)
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # a login node's many cores are not ours to fill
    from campaign_jobs.stations.check import stamp
    from campaign_jobs.stations.forecast import issuing, picture, table
    from campaign_jobs.stations.forecast.ensembles import ensembles
    from campaign_jobs.stations.prepare import open_network

    @functools.cache  # each is said once, however many models it concerns
    def note(text: str) -> None:
        click.echo(f"Note: {text}", err=True)

    hour = None if at is None else issuing.parse_hour(at)
    data = data and os.path.expanduser(data)
    found = ensembles(results, note, data)
    sources = [data or each.members[0].run.params["data"] for each in found]
    pairs = list(zip(found, map(functools.cache(open_network), sources), strict=True))
    synthetic = SYNTHETIC in sources
    if synthetic:
        note("The data is synthetic. These forecasts are not about real weather.")
    if test:
        batches = (
            (batch, network)
            for ensemble, network in pairs
            for batch in issuing.over_test_period(ensemble, network, every or EVERY)
        )
        click.echo(f"Wrote {table.write(out, batches, observed=True):,} rows of the test period to {out}")
        return

    issued = [
        (each, network)
        for ensemble, network in pairs
        for each in issuing.at_hour(
            ensemble, network, issuing.last_hour(network) if hour is None else hour, note
        )
    ]
    if not issued:
        raise InputError("The data has no recent value of any variable that the models forecast.")
    shown = picture.choose_station(issued, station)
    rows = table.write(out, issued, observed=False)
    picture.draw(out.with_suffix(".png"), issued, shown, synthetic)
    for each, network in issued:
        click.echo(
            f"{each.model}: {each.name} at {each.stations.sum()} of {len(network.stations)} stations, "
            f"{each.hours.size} hours from {stamp(network.times[each.issued[0]])} UTC"
        )
    click.echo(f"Wrote {rows:,} rows to {out}, and a picture of {shown.name} to {out.with_suffix('.png')}")

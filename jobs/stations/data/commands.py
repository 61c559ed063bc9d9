"""The `campaign data` commands. Each loads pandas and pyarrow only when it runs."""

from __future__ import annotations

import codecs
import re
import shlex
import sys
import zoneinfo
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import tzinfo
from pathlib import Path
from typing import Any

import click

from campaign import InputError
from campaign_jobs.stations.data.context import Context
from campaign_jobs.stations.variables import VARIABLES
from campaign_jobs.tables.zones import named_zones, zone_of

_FOLDER, _EXISTING = click.Path(file_okay=False, path_type=Path), click.Path(exists=True, path_type=Path)
_out = click.option("--out", required=True, type=_FOLDER, help="The data set's folder.")
_force = click.option("--force", is_flag=True, help="Replace another data set in that folder.")


def _say(text: str, err: bool = False) -> None:
    """Print text from users' files, without the control characters that a terminal would obey."""
    click.echo(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", text), err=err)


def _years(ctx: click.Context, option: click.Parameter, text: str | None) -> range | None:
    if text is None:
        return None
    found = re.fullmatch(r"((?:18|19|2[01])\d\d)(?:(?:\.\.|-)((?:18|19|2[01])\d\d))?", text)
    if not found or not (years := range(int(found[1]), int(found[2] or found[1]) + 1)):
        raise click.BadParameter("write a year, or the first and the last, as in 2015..2024")
    return years


def _zone(ctx: click.Context, option: click.Parameter, text: str | None) -> tzinfo | None:
    if text is None:
        return None
    if zone := zone_of(text):
        return zone
    if text.lower() not in named_zones():
        raise click.BadParameter("write a zone, as in Africa/Johannesburg, or an offset, as in +02:00")
    return zoneinfo.ZoneInfo(named_zones()[text.lower()])


def _encoding(ctx: click.Context, option: click.Parameter, text: str | None) -> str | None:
    try:
        "".encode(text or "utf-8")
    except LookupError:
        raise click.BadParameter("write an encoding's name, as in cp1252 or utf-16") from None
    return "utf-8-sig" if text and codecs.lookup(text).name == "utf-8" else text


def _pairs(option: str, texts: Iterable[str], keys: Collection[str]) -> dict[str, str]:
    pairs = {}
    for text in texts:
        key, _, value = (part.strip() for part in text.partition("="))
        if key.lower() not in keys or not value:
            raise InputError(f"{option} {text}: write KEY=VALUE, where KEY is one of {', '.join(keys)}.")
        pairs[key.lower()] = value
    return pairs


def _build(paths: Sequence[Path], out: Path, context: Context, force: bool) -> None:
    from rich.console import Console
    from rich.text import Text

    from campaign_jobs.stations.data.build import import_data

    with Console(stderr=True).status("Reading") as status:
        context.progress = lambda sheet: status.update(Text(f"Read {sheet}"))
        lines = import_data(paths, out, context, force)
    _say("\n".join(lines))
    _say(f"Next: campaign data check {shlex.quote(str(out))}")


class _Recorded(click.Command):
    """A command that keeps its arguments, so that an error can print it in full with what it lacks."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["command"] = shlex.join(["campaign", "data", str(self.name), *args])
        return super().parse_args(ctx, args)


@click.group()
def data() -> None:
    """Import, fetch and check weather-station data.

    \b
    Example:
      campaign data fetch knmi --out data/stations
      campaign data check data/stations
    """


@data.command("import", cls=_Recorded)
@click.argument("paths", nargs=-1, required=True, type=_EXISTING, metavar="PATH...")
@_out
@click.option("--stations", type=_EXISTING, help="A table of id (or name), latitude and longitude.")
@click.option("--column", "columns", multiple=True, metavar="ROLE=NAME", help="Name a column: time=valid.")
@click.option("--unit", "units", multiple=True, metavar="VARIABLE=UNIT", help="As in wind_speed=knots.")
@click.option("--timezone", callback=_zone, metavar="ZONE", help="Of times that state none.  [default: UTC]")
@click.option("--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="For dates such as 01/02/2024.")
@click.option("--missing", multiple=True, metavar="CODE", help="A code for no value: -77, or pressure=0.")
@click.option("--encoding", callback=_encoding, help="Of text.  [default: UTF-8; Latin-1 for INMET and DWD]")
@click.option("--years", callback=_years, metavar="FIRST..LAST", help="Keep only these years.")
@click.option("--station-per-file", is_flag=True, help="Name a station after its file, where no column does.")
@click.option("--rain", type=click.Choice(["sum", "last"]), help="How to join several reports in an hour.")
@click.option("--drop-conflicts", is_flag=True, help="Leave out values whose duplicates differ.")
@click.option("--h01", type=click.Choice(["00:00", "01:00"]), default="00:00", help="SAWS's first column.")
@_force
def import_(paths: tuple[Path, ...], out: Path, force: bool, **given: Any) -> None:
    """Turn files, folders and zip archives into a data set.

    Reads the files of SAWS, KNMI, NOAA (GHCNh, LCD), INMET, DWD, Environment Canada, Iowa's ASOS archive,
    Meteostat, Open-Meteo and Campbell loggers, and any long table (CSV, Excel, Parquet) with a time, a
    station and some of temperature, pressure, humidity, wind_speed, wind_direction and precipitation.

    \b
    Example:
      campaign data import exports/ --timezone +02:00 --out data/stations
      campaign data import log.csv --stations sites.csv --unit temperature=F --out data/stations
    """
    from campaign_jobs.stations.data.headings import ROLES
    from campaign_jobs.stations.data.units import SCALES, named_unit

    given["columns"] = _pairs("--column", given["columns"], ROLES)
    given["units"] = units = _pairs("--unit", given["units"], VARIABLES)
    for name, text in units.items():
        if not (unit := named_unit(name, text)):
            raise InputError(f"--unit {name}={text}: the units of {name} are {', '.join(SCALES[name])}.")
        units[name] = unit
    _build(paths, out, Context(command=click.get_current_context().meta["command"], **given), force)


@data.command()
@click.argument("source", type=click.Choice(["knmi", "ghcnh"], case_sensitive=False))
@click.argument("ids", nargs=-1, metavar="[STATION]...")
@_out
@click.option("--years", callback=_years, default="2015..2024", show_default=True, metavar="FIRST..LAST")
@click.option("--downloads", type=_FOLDER, help="Where files are kept.  [default: OUT-downloads]")
@click.option("--url", help="A mirror of the publisher's folder.")
@_force
def fetch(source: str, ids: tuple[str, ...], out: Path, years: range, url: str | None, **given: Any) -> None:
    """Download an open network and build its data set.

    With no STATION ids, knmi is 32 Dutch stations and ghcnh is 29 in eastern South Africa. Finished files are
    kept, so the same command carries on after an interruption. Those that can still grow are refreshed.

    \b
    Example:
      campaign data fetch knmi --out data/stations
      campaign data fetch ghcnh SFI0000FALE SFI0000FAPM --years 2018..2024 --out data/natal
    """
    from campaign_jobs.stations.data.fetch import ARCHIVES, download

    archive = ARCHIVES[source]
    stations = [id for text in ids for id in text.upper().split(",") if id] or archive.stations
    if odd := [id for id in stations if not re.fullmatch(archive.id_pattern, id)]:
        raise InputError(f"'{odd[0]}' is not a {source} station id. They look like {archive.stations[0]}.")
    if url and not re.match(r"https?://[^/]", url):
        raise InputError(f"--url {url} must start with http:// or https://.")
    folder = given["downloads"] or Path(f"{out.resolve()}-downloads")
    archive = replace(archive, url=url or archive.url)
    _say(f"Fetching {years[0]} to {years[-1]} from {archive.url} into {folder}", err=True)
    files, absent = download(archive, stations, years, folder, lambda line: _say(line, err=True))
    _build(files, out, Context(years=years), given["force"])
    if absent:
        _say(f"The data set lacks {len(absent)} files that are not on the server, such as {absent[0]}.")


@data.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
def check(folder: Path) -> None:
    """Show what a data set holds, and whether the study can run on it. Exits 1 if it cannot.

    \b
    Example:
      campaign data check data/stations
    """
    from campaign_jobs.stations.check import assess
    from campaign_jobs.stations.data.overview import overview
    from campaign_jobs.stations.network import read_network

    network = read_network(folder)
    assessment = assess(network)
    for line in overview(folder, network, assessment):
        _say(line)
    if assessment.problem:
        sys.exit(1)
    _say(f"Next: campaign submit full --set {shlex.quote(f'params.data={folder}')}")

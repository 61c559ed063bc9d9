"""Downloads from the open archives: one file at a time, kept once it is whole."""

from __future__ import annotations

import itertools
import time
import zipfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import formatdate
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import Any

import requests
import tenacity
from requests import RequestException

from campaign import InputError, replacing
from campaign_jobs.stations.data.catalogue import GHCNH_NETWORK, KNMI_NETWORK

ATTEMPTS = 5
LONGEST_WAIT = 300  # seconds
TIMEOUT = 60
BUSY = (408, 429, 500, 502, 503, 504)
ABSENT = (403, 404, 410)  # object stores answer 403 for a file that they do not have
UNCHANGED = 304
_CARRY_ON = "Finished files are kept, so run the command again later."


def _is_zip(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, zlib.error, EOFError):
        return False


def _is_psv(path: Path) -> bool:
    with path.open("rb") as file:
        header = last = file.readline()
        for line in file:
            last = line if line.strip() else last
    return b"|temperature|" in header.lower() and last.count(b"|") >= header.count(b"|")


@dataclass(frozen=True)
class Archive:
    """A publisher's folder of files, each for one station and one period."""

    url: str
    stations: tuple[str, ...]  # the default network
    id_pattern: str
    file: str  # below `url`, for a station and the first and last year of a period
    period: int  # in years
    is_whole: Callable[[Path], bool]


ARCHIVES = {
    "knmi": Archive(
        "https://cdn.knmi.nl/knmi/map/page/klimatologie/gegevens/uurgegevens",
        KNMI_NETWORK,
        r"\d{3}",
        "uurgeg_{station}_{first}-{last}.zip",
        10,
        _is_zip,
    ),
    "ghcnh": Archive(
        "https://www.ncei.noaa.gov/oa/global-historical-climatology-network/hourly/access/by-year",
        GHCNH_NETWORK,
        r"[A-Z0-9-]{11}",
        "{first}/psv/GHCNh_{station}_{first}.psv",
        1,
        _is_psv,
    ),
}


def download(
    archive: Archive, stations: Sequence[str], years: range, folder: Path, say: Callable[[str], object]
) -> tuple[list[Path], list[str]]:
    """The files, fetched or kept from before, and the names of those that the publisher does not have."""
    lasts = sorted({year + -year % archive.period for year in years})
    files, absent = [], []

    def announce(state: Any) -> None:
        say(f"{path.name}: {str(state.outcome.exception())[:300]}. Trying again in {_wait(state):g} s.")

    stop, retry = tenacity.stop_after_attempt(ATTEMPTS), tenacity.retry_if_exception_type(RequestException)
    retrying = tenacity.Retrying(time.sleep, stop, _wait, retry, before_sleep=announce, reraise=True)
    with requests.Session() as session:
        session.headers["User-Agent"] = f"campaign/{version('campaign')}"
        for number, (id, last) in enumerate(itertools.product(stations, lasts), 1):
            name = archive.file.format(station=id, first=last - archive.period + 1, last=last)
            path, url = folder / PurePosixPath(name).name, f"{archive.url.rstrip('/')}/{name}"
            kept = path.stat().st_mtime if path.exists() and archive.is_whole(path) else 0
            # A file grows until its period ends, and late reports and corrections follow for some weeks.
            final = kept > datetime(last + 1, 3, 1, tzinfo=UTC).timestamp()
            try:
                status = UNCHANGED if final else retrying(_fetch, session, url, path, archive, kept)
            except RequestException as error:
                raise OSError(f"{url} could not be fetched: {str(error)[:300]}. {_CARRY_ON}") from None
            if status < 400:
                files.append(path)
                outcome = "kept from before" if status == UNCHANGED else f"{path.stat().st_size / 1e6:.1f} MB"
            elif status in ABSENT and not kept:
                absent.append(f"{path.name} (HTTP {status})")
                outcome = f"not on the server (HTTP {status})"
            else:
                raise OSError(f"{url} could not be fetched: HTTP {status}. {_CARRY_ON}")
            say(f"[{number}/{len(stations) * len(lasts)}] {path.name}: {outcome}")
    if not files:
        raise InputError(f"{archive.url} has none of these files, such as {absent[0]}. Check ids and years.")
    return files, absent


def _wait(state: Any) -> float:
    """1 s, doubled after each failure, or longer if the server asks."""
    asked = getattr(state.outcome.exception().response, "headers", {}).get("Retry-After", "")
    return max(tenacity.wait_exponential()(state), min(int(asked), LONGEST_WAIT) if asked.isdecimal() else 0)


def _fetch(session: requests.Session, url: str, path: Path, archive: Archive, kept: float) -> int:
    """The server's status. `kept` is when the file was last fetched, or 0."""
    # Less a day, in case the two clocks differ.
    headers = {"If-Modified-Since": formatdate(kept - 86_400, usegmt=True)} if kept else {}
    with session.get(url, headers=headers, stream=True, timeout=TIMEOUT) as response:
        if response.status_code in BUSY:
            raise requests.HTTPError(f"HTTP {response.status_code}", response=response)
        if response.ok and response.status_code != UNCHANGED:
            with replacing(path) as temporary:
                with temporary.open("wb") as file:
                    file.writelines(response.iter_content(1 << 20))
                if not archive.is_whole(temporary):
                    raise RequestException("what came is cut short, or is not the file")
        return response.status_code

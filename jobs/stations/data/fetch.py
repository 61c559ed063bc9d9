"""Downloads from the open archives: one file at a time, kept once it is whole."""

from __future__ import annotations

import time
import zipfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path, PurePosixPath

import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from campaign import InputError, replacing
from campaign_jobs.stations.data.catalogue import GHCNH_NETWORK, KNMI_NETWORK

ATTEMPTS = 5
FIRST_WAIT = 1.0  # seconds, doubled after each failure
LONGEST_WAIT = 300.0
TIMEOUT = 60
BUSY = (408, 429, 500, 502, 503, 504)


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


def _decade(year: int) -> str:
    first = (year - 1) // 10 * 10 + 1
    return f"{first}-{first + 9}"


@dataclass(frozen=True)
class Archive:
    url: str
    stations: tuple[str, ...]  # the default network
    id_pattern: str
    file: Callable[[str, int], str]  # below `url`, for a station and a year
    is_whole: Callable[[Path], bool]


ARCHIVES = {
    "knmi": Archive(
        "https://cdn.knmi.nl/knmi/map/page/klimatologie/gegevens/uurgegevens",
        KNMI_NETWORK,
        r"\d{3}",
        lambda station, year: f"uurgeg_{station}_{_decade(year)}.zip",
        _is_zip,
    ),
    "ghcnh": Archive(
        "https://www.ncei.noaa.gov/oa/global-historical-climatology-network/hourly/access/by-year",
        GHCNH_NETWORK,
        r"[A-Z0-9-]{11}",
        lambda station, year: f"{year}/psv/GHCNh_{station}_{year}.psv",
        _is_psv,
    ),
}


def download(
    archive: Archive, stations: Sequence[str], years: range, folder: Path, say: Callable[[str], object]
) -> tuple[list[Path], list[str]]:
    """The files, fetched or kept from before, and the names of those that the publisher does not have."""
    names = list(dict.fromkeys(archive.file(station, year) for station in stations for year in years))
    files, absent = [], []
    with requests.Session() as session:
        session.headers["User-Agent"] = f"campaign/{version('campaign')}"
        for number, name in enumerate(names, 1):
            path = folder / PurePosixPath(name).name
            kept = path.exists() and archive.is_whole(path)
            if kept or _fetch(session, f"{archive.url.rstrip('/')}/{name}", path, archive, say):
                files.append(path)
                outcome = f"{path.stat().st_size / 1e6:.1f} MB" + ", kept from before" * kept
            else:
                absent.append(path.name)
                outcome = "not on the server"
            say(f"[{number}/{len(names)}] {path.name}: {outcome}")
    if not files:
        raise InputError(
            f"{archive.url} has none of these files, such as {absent[0]}. Check the ids and years."
        )
    return files, absent


def _fetch(
    session: requests.Session, url: str, path: Path, archive: Archive, say: Callable[[str], object]
) -> bool:
    """False if the server has no such file."""
    for attempt in range(ATTEMPTS):
        wait = FIRST_WAIT * 2**attempt
        try:
            with session.get(url, stream=True, timeout=TIMEOUT) as response:
                if response.status_code in (404, 410):
                    return False
                wait = max(wait, _asked_wait(response))
                response.raise_for_status()
                with replacing(path) as temporary:
                    with temporary.open("wb") as file:
                        file.writelines(response.iter_content(1 << 20))
                    if not archive.is_whole(temporary):
                        raise requests.RequestException("what came is cut short, or is not the file")
                return True
        except requests.RequestException as error:
            answer = error.response
            cause = f"HTTP {answer.status_code}" if answer is not None else str(error)[:300]
            refused = answer is not None and answer.status_code not in BUSY
            if refused or attempt == ATTEMPTS - 1 or wait > LONGEST_WAIT:
                break
            say(f"{path.name}: {cause}. Trying again in {wait:g} s.")
            time.sleep(wait)
    raise OSError(
        f"{url} could not be fetched: {cause}. Finished files are kept, so run the command again later."
    )


def _asked_wait(response: requests.Response) -> float:
    try:
        return Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    except InvalidHeader:
        return 0

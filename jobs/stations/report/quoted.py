"""The WeatherFLOW study's figures (Jaravani, 2026): ten-seed means on 32 South African stations.

Its headline figures are quoted here. Its whole tables, from github.com/praise-jaravani/weatherflow-website,
and its station list are read from the folder that CAMPAIGN_PUBLISHED names.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from campaign import InputError
from campaign_jobs.stations.network import Station
from campaign_jobs.stations.variables import LABELS, TARGETS

Key = tuple[str, str, str, str]  # metric, variable, model, and the lead, limit or opponent

VARIABLE = "CAMPAIGN_PUBLISHED"
SAME_PLACE = 0.002  # degrees; the study's list gives three decimals

# In the order of TARGETS, or of LABELS for detection. Of extreme MAE, each target's lowest is quoted.
_HEADLINES: dict[tuple[str, str, str], tuple[float | None, ...]] = {
    ("mae", "agcrn", ""): (2.197, 4.042, 9.842, 1.149),
    ("mae", "clcrn", ""): (2.410, 3.817, 9.527, 1.120),
    ("mae", "mtgode", ""): (2.108, 3.818, 9.454, 1.110),
    ("mae", "stgode", ""): (2.256, 3.948, 10.075, 1.157),
    ("mae", "persistence", ""): (5.318, 4.005, 20.361, 1.721),
    ("mae", "training_mean", ""): (5.005, 7.750, 18.997, 1.497),
    ("mae_extreme", "agcrn", ""): (3.77, None, None, None),
    ("mae_extreme", "clcrn", ""): (None, 6.87, 9.37, None),
    ("mae_extreme", "mtgode", ""): (None, None, None, 3.46),
    ("valid_horizon", "mtgode", "0.3"): (3.0, 0, 1.0, 0),
    ("valid_horizon", "mtgode", "0.5"): (29.2, 2.6, 7.0, 1.0),
    ("pr_auc", "agcrn", ""): (0.167, 0.020, 0.215, 0.096),
    ("pr_auc", "clcrn", ""): (0.205, 0.026, 0.235, 0.110),
    ("pr_auc", "mtgode", ""): (0.218, 0.026, 0.254, 0.132),
    ("lift", "calendar", "static"): (5.98, 2.44, 2.57, 3.08),
    ("lift", "calendar", "relative"): (0.93, 1.30, 0.87, 0.90),
}
HEADLINES: dict[Key, float] = {
    (metric, (LABELS if metric in ("pr_auc", "lift") else TARGETS)[at], model, key): value
    for at in range(4)
    for (metric, model, key), values in _HEADLINES.items()
    if (value := values[at]) is not None
}


def _table(folder: Path, name: str, texts: list[str], numbers: list[str]) -> pd.DataFrame:
    try:
        table = pd.read_csv(folder / name, dtype=str, keep_default_na=False, usecols=texts + numbers)
        return table[texts + numbers].astype(dict.fromkeys(numbers, float))
    except (OSError, ValueError) as error:
        raise InputError(f"{VARIABLE} names {folder}, but its {name} cannot be read: {error}") from None


def _is_saws(station: Station) -> bool:
    """Whether it is in mainland South Africa's bounding box, under a climate number or a bare name."""
    inside = -35 <= station.latitude <= -22 and 16 <= station.longitude <= 33
    return inside and (bool(re.fullmatch(r"\d{6,7}[ _]?\w{0,2}", station.id)) or station.id == station.name)


def quoted(stations: Sequence[Station]) -> tuple[dict[Key, float], str]:
    """The figures that belong beside a network's, if any, and a sentence on how alike the networks are."""
    if not (folder := os.environ.get(VARIABLE)):
        if 2 * sum(map(_is_saws, stations)) <= len(stations):
            return {}, ""
        return HEADLINES, (
            "This looks like a network of the South African Weather Service, but its stations may differ "
            f"from the study's 32. Set {VARIABLE} to match them and to see all the study's tables."
        )
    theirs = _table(Path(folder), "saws_stations.csv", ["climate_number"], ["latitude", "longitude"])
    shared = sum(
        any(
            ours.id.replace(" ", "") == number.replace(" ", "")
            or math.dist((ours.latitude, ours.longitude), place) <= SAME_PLACE
            for ours in stations
        )
        for number, *place in theirs.itertuples(index=False)
    )
    if 2 * shared <= min(len(stations), len(theirs)):
        return {}, ""
    rows = _table(Path(folder), "summary.csv", ["metric", "variable", "model", "key"], ["value"])
    figures = {tuple(key): value for *key, value in rows.itertuples(index=False)}
    return figures | {key: value for key, value in HEADLINES.items() if key not in figures}, (
        f"This network's {len(stations)} stations include {shared} of the study's {len(theirs)}."
    )

"""Units, the values that weather can take, and the signs of a unit that is not what it claims to be."""

from __future__ import annotations

import math
import re

import numpy as np
from numpy.typing import NDArray

from campaign_jobs.stations.data.batch import squeezed
from campaign_jobs.stations.data.options import Options
from campaign_jobs.stations.variables import UNITS
from campaign_jobs.tables.columns import Column, Floats, Limits, within

# Just beyond the world's records, in the data set's units. Humidity sensors read a little over 100.
LIMITS: dict[str, Limits] = {
    "temperature": (-90, 60),
    "pressure": (300, 1090),
    "humidity": (0, 110),
    "wind_speed": (0, 80),
    "wind_direction": (0, 360),
    "precipitation": (0, 400),
}
# The spellings of each unit, with the factor and the offset that give the data set's, which comes first.
_SCALES: dict[str, dict[str, tuple[float, float]]] = {
    "temperature": {"C celsius oc": (1, 0), "F fahrenheit of": (5 / 9, -160 / 9), "K kelvin": (1, -273.15)},
    "pressure": {
        "hPa mb mbar millibar millibars hectopascal": (1, 0),
        "Pa pascal": (0.01, 0),
        "kPa": (10, 0),
        "inHg": (33.8638866667, 0),
        "mmHg": (1.33322387415, 0),
    },
    "humidity": {"% percent pct perc rh": (1, 0), "fraction": (100, 0)},
    "wind_speed": {
        "m/s mps ms-1": (1, 0),
        "km/h kph kmph km/hr kmh-1": (1 / 3.6, 0),
        "knots knot kt kts kn": (1852 / 3600, 0),
        "mph": (0.44704, 0),
    },
    "wind_direction": {"degrees o true": (1, 0)},
    "precipitation": {
        "mm mm/h mm/hr millimetres millimeters kg/m2": (1, 0),
        "in inch inches": (25.4, 0),
        "cm": (10, 0),
    },
}
SCALES = {name: {key.split()[0]: scale for key, scale in units.items()} for name, units in _SCALES.items()}
_POINTS = "n nne ne ene e ese se sse s ssw sw wsw w wnw nw nnw"
_WORDS = {
    "wind_direction": {point: 22.5 * at for at, point in enumerate(_POINTS.split())}
    | dict.fromkeys(("vrb", "var", "variable", "calm"), math.nan),
    "wind_speed": {"calm": 0.0},
    "precipitation": dict.fromkeys(("t", "tr", "trace"), 0.0),
}


def own_unit(variable: str) -> str:
    return next(iter(SCALES[variable]))


def named_unit(variable: str, text: str) -> str | None:
    """The unit that `text` spells, as in "deg F". A bare sign, such as ° or %, is the data set's."""
    if not (word := re.sub(r"^deg(rees?)?", "", squeezed(text))):
        return own_unit(variable)
    return next((key.split()[0] for key in _SCALES[variable] if word in map(squeezed, key.split())), None)


def converted(values: Floats, variable: str, unit: str) -> Floats:
    factor, offset = SCALES[variable][unit]
    return values if (factor, offset) == (1, 0) else np.round(values * factor + offset, 4)


def read_values(column: Column, variable: str, options: Options, unit: str | None = None) -> Floats:
    """A variable's cells as numbers, still in `unit`, with missing-value codes as NaN."""
    factor, offset = SCALES[variable][unit or own_unit(variable)]
    low, high = ((limit - offset) / factor for limit in LIMITS[variable])
    remedy = "If it stands for a missing value, name it with --missing."
    return column.numbers((low, high), _WORDS.get(variable), options.missing_in(variable), remedy)


def read_stated(
    column: Column, variable: str, stated: str | None, options: Options, notes: list[str]
) -> Floats:
    """The values in the data set's unit. A unit that the file states holds, unless its values belie it."""
    given = options.units.get(variable)
    unit = stated or given or own_unit(variable)
    values = converted(read_values(column, variable, options, unit), variable, unit)
    if given and given != unit:
        if doubt(values, variable):
            return converted(read_values(column, variable, options, given), variable, given)
        notes.append(f"--unit {variable}={given} was not applied to tables whose heading states {unit}.")
    return values


def doubt(values: Floats, variable: str) -> tuple[int, str] | None:
    """If one station's values look like another unit's: the first that shows it, and the likely unit."""
    present = ~np.isnan(values)
    if not (count := int(present.sum())):
        return None
    impossible = present & ~within(values, LIMITS[variable])

    def first(signs: NDArray[np.bool_], likely: str) -> tuple[int, str]:
        return int(signs.argmax()), likely

    if variable == "temperature":
        hot = within(values, (55, 135))
        # Cool weather in °F is possible in °C hour by hour, but no place stays so warm for days.
        if hot.sum() >= min(count, 24, max(2, count / 100)):
            return first(hot, "F")
        if count >= 24 and 36 < np.median(values[present]) < 135:
            return first(values > 36, "F")
    if variable == "humidity" and count >= 3 and 0 < values[present].max() <= 1.1:
        return first(present, "fraction")
    if variable == "wind_speed" and count >= 24 and 20 < np.median(values[present]) <= LIMITS[variable][1]:
        return first(values > 20, "km/h")
    if impossible.any():
        many = min(count, max(2, count / 5))
        for unit in list(SCALES[variable])[1:] if variable in ("temperature", "pressure") else ():
            explained = impossible & within(converted(values, variable, unit), LIMITS[variable])
            if explained.sum() >= min(many, 24):
                return first(explained, unit)
        if impossible.sum() >= many:
            return first(impossible, "")
    return None


def doubt_message(variable: str, value: float, station: str, likely: str) -> str:
    seen = f"{variable} {value:g} at station {station}"
    keep = f"If the unit is right, say --unit {variable}={own_unit(variable)}"
    if likely:
        shown = f"°{likely}" if likely == "F" else likely
        return f"{seen} looks like {shown}, not {UNITS[variable]}. Give --unit {variable}={likely}. {keep}."
    return (
        f"{seen} is one of many that are impossible in {UNITS[variable]}. Give --unit {variable}=UNIT "
        f"({', '.join(SCALES[variable])}), or --missing {variable}={value:g} if it is a code. {keep}."
    )

"""Units: how they are written, and which one a column is in. No unit is ever guessed."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
import pyarrow.compute as pc

from campaign_jobs.stations.data.context import Context
from campaign_jobs.tables.columns import Column, Floats, Limits, Table, within

# Just beyond the world's records, in the data set's units. Humidity sensors read a little over 100.
LIMITS: dict[str, Limits] = {
    "temperature": (-90, 60),
    "pressure": (300, 1090),
    "humidity": (0, 110),
    "wind_speed": (0, 80),
    "wind_direction": (0, 360),
    "precipitation": (0, 400),
}
_DEGREES = "(a?deg(rees?|s)?|o)"  # "a" is what is left of a degree sign that was decoded wrongly
# Each unit's spellings, and the factor and offset that give the data set's unit, which comes first.
SCALES: dict[str, dict[str, tuple[str, float, float]]] = {
    "temperature": {
        "C": (f"{_DEGREES}?(c|celsius)", 1, 0),
        "F": (f"{_DEGREES}?(f|fahrenheit)", 5 / 9, -160 / 9),
        "K": (f"{_DEGREES}?(k|kelvin)", 1, -273.15),
    },
    "pressure": {
        "hPa": ("hpa|mb|mbar|millibars?|hectopascals?", 1, 0),
        "Pa": ("pa|pascals?", 0.01, 0),
        "kPa": ("kpa", 10, 0),
        "inHg": ("(in|inch|inches)(hg)?", 33.8638866667, 0),
        "mmHg": ("mmhg", 1.33322387415, 0),
    },
    "humidity": {"%": ("(percent|pct|perc)(rh)?|rh", 1, 0), "fraction": ("fraction", 100, 0)},
    "wind_speed": {
        "m/s": ("(m|meters?|metres?)(p|per)?(s|s1|sec|second)", 1, 0),
        "km/h": ("(k|km|kilomet(er|re)s?)(p|per)?(h|h1|hr|hour)", 1 / 3.6, 0),
        "knots": ("knots?|kts?|kn", 1852 / 3600, 0),
        "mph": ("mph|(mi|miles?)(per)?(h|hr|hour)", 0.44704, 0),
    },
    "wind_direction": {
        "degrees": (f"{_DEGREES}(true|fromtruenorth|fromnorth)?|true", 1, 0),
        "tens": (f"(10s?|tens)(of)?{_DEGREES}|tens", 10, 0),
    },
    "precipitation": {
        "mm": ("mm(h|hr)?|millimet(er|re)s?|kgm2", 1, 0),
        "in": ("in|inch|inches", 25.4, 0),
        "cm": ("cm", 10, 0),
    },
}
TOLD_BY_VALUES = ("pressure", "humidity", "wind_direction")  # the units of the others overlap in range
_POINTS = "n nne ne ene e ese se sse s ssw sw wsw w wnw nw nnw"
_WORDS = {
    "wind_direction": {point: 22.5 * at for at, point in enumerate(_POINTS.split())}
    | dict.fromkeys(("vrb", "var", "variable", "calm"), math.nan),
    "wind_speed": {"calm": 0.0},
    "precipitation": dict.fromkeys(("t", "tr", "trace"), 0.0),
}
SUSPECT = r"(-?[\d.]+|T|VRB)s"  # NOAA's mark on a value that it doubts
FILLERS = ("avg", "mean", "average", "tot", "total", "sum", "amount", "smp")  # may follow a variable's name
BRACKETS = re.compile(r"[(\[（]([^)\]）]*)[)\]）]?")
_HEIGHT = re.compile(r"(?i)\s*(at )?[\d.]+ ?(m|ft)\s*")


@lru_cache(maxsize=1 << 14)
def words(text: str) -> tuple[str, ...]:
    """A heading without case, accents and punctuation."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return tuple(re.findall(r"[^\W_]+", plain.casefold()))


def squeezed(text: str) -> str:
    return "".join(words(text))


def own_unit(variable: str) -> str:
    return next(iter(SCALES[variable]))


def named_unit(variable: str, text: str) -> str | None:
    """The unit that `text` spells, as in "deg F" or "in 0.1 m/s"."""
    word = squeezed(text.replace("%", "percent").replace("°", "deg"))
    for unit, (spelling, _, _) in SCALES[variable].items():
        if found := re.fullmatch(f"(in)??(01|110|tenths?(?:of)?)?({spelling})", word):
            return f"0.1 {unit}" if found[2] else unit
    return None


def remarks(heading: str) -> list[str]:
    """What stands in brackets, other than a sensor's height or a statistic."""
    parts = [part for group in BRACKETS.findall(heading) for part in re.split(r"[;,](?!\d)", group)]
    return [p for p in parts if p.strip(" \ufffd") and not _HEIGHT.fullmatch(p) and p.lower() not in FILLERS]


def heading_unit(variable: str, heading: str) -> str | None:
    """The unit in brackets, or at the end of the name."""
    if re.search(r"(?i)[x×*/] ?10+\b(?! ?[°a-z])|hundredth|100th", heading):  # scaled, but which way?
        return None
    parts = [w for w in words(BRACKETS.sub(" ", heading).replace("%", " percent")) if w not in FILLERS]
    ends = [" ".join(parts[cut:]) for cut in range(1, len(parts))]
    return next(filter(None, (named_unit(variable, text) for text in (*remarks(heading), *ends))), None)


def misfit(values: Floats, variable: str) -> int | None:
    """If one station's values cannot be in the data set's unit, the place of the first that shows it."""
    known, limits = values[~np.isnan(values)], LIMITS[variable]
    if not (count := len(known)):
        return None
    signs = (values < limits[0]) | (values > limits[1])
    if signs.sum() >= min(count, max(2, count / 5)):
        return int(signs.argmax())
    others = (factor * values[signs] + offset for _, factor, offset in SCALES[variable].values())
    if variable in ("temperature", "pressure") and any(within(o, limits).sum() >= 24 for o in others):
        return int(signs.argmax())  # a stretch of the record is in another unit
    match variable:
        case "temperature":  # 55 °C is possible for an hour, and 36 °C for some, but no place stays so warm
            hot = within(values, (55, 135)).sum() >= min(count, 24, max(2, count / 100))
            wrong = hot or (count >= 24 and (known > 36).sum() > count / 2)
        case "wind_speed":
            wrong = count >= 24 and (known > 20).sum() > count / 2
        case "pressure":
            wrong = known.max() < 480  # lower than in the highest towns
        case "humidity":
            wrong = count >= 3 and 0 < known.max() <= 1.1
        case _:
            tens = variable == "wind_direction" and count >= 24 and ((known <= 36) | (known == 99)).all()
            wrong = tens and (known % 10).any()
    return int(np.nanargmax(values)) if wrong else None


@dataclass(frozen=True)
class Claim:
    """What is said of a column's unit before its values are seen."""

    stated: str | None = None  # by the file
    implied: str | None = None  # by the publisher's layout, or by our own headings
    ours: bool = False  # whether that is only our default, which --unit replaces
    certain: bool = False  # whether the publisher has only this unit, so that odd values cast no doubt on it
    remark: str = ""  # words in the place of a unit that name none that we know


def _converted(column: Column, variable: str, unit: str, context: Context) -> Floats:
    _, factor, offset = SCALES[variable][unit.removeprefix("0.1 ")]
    if unit.startswith("0.1 "):
        factor /= 10
    low, high = ((limit - offset) / factor for limit in LIMITS[variable])
    if unit == "F":
        low = -98  # -99 is a code, although Antarctica has been as cold
    missing = [code.removeprefix(f"{variable}=") for code in context.missing]
    missing += column.texts.filter(pc.match_substring_regex(column.texts, f"^{SUSPECT}$")).to_pylist()
    remedy = "If it stands for a missing value, name it with --missing."
    spelled = {word: value / factor for word, value in _WORDS.get(variable, {}).items()}
    values = column.numbers((low, high), spelled, missing, remedy)
    return values if (factor, offset) == (1, 0) else np.round(values * factor + offset, 4)


def read_variables(
    table: Table, claims: Mapping[str, Claim], stations: list[slice], context: Context
) -> dict[str, tuple[Floats, str]]:
    """Each variable's values in the data set's unit, and their origin. Columns in doubt go to `context`."""

    @cache
    def read(name: str, unit: str) -> Floats:
        return _converted(table[name], name, unit, context)

    @cache
    def against(name: str, unit: str) -> int | None:
        """The first row that speaks against a unit."""
        found = ((rows, misfit(read(name, unit)[rows], name)) for rows in stations)
        return next((rows.start + at for rows, at in found if at is not None), None)

    def fitting(name: str) -> list[str]:
        return [unit for unit in SCALES[name] if against(name, unit) is None]

    def holds(name: str, unit: str) -> bool:
        return claims[name].certain or unit == context.units.get(name) or against(name, unit) is None

    implied = {
        name: claim.implied
        for name, claim in claims.items()
        if claim.implied and not claim.stated and not (claim.ours and name in context.units)
    }
    # If one column is in another unit than its layout implies, the others may be too.
    trusted = all(holds(name, unit) or not fitting(name) for name, unit in implied.items())
    found = {}
    for name, claim in claims.items():
        column, given, own = table[name], context.units.get(name), own_unit(name)
        unit = claim.stated or (implied.get(name) if trusted else None)
        why = "as stated" if claim.stated else "our default" if claim.ours else "as published"
        if unit and holds(name, unit):
            if given and given != unit:
                context.note(f"--unit {name}={given} was not applied to '{column.name}', which is in {unit}.")
        elif given:
            unit, why = given, "from --unit"
        elif name in TOLD_BY_VALUES and len(fitting(name)) == 1 and not unit and not claim.remark:
            unit, why = fitting(name)[0], "the only unit that fits"
        elif fitting(name) and np.array_equal(read(name, own), read(name, [*SCALES[name]][1]), True):
            unit, why = own, "the same in any unit"  # such as no values, or rain that is all 0
        else:
            values, units = read(name, own), fitting(name)
            median, most = np.nanquantile(values, (0.5, 1))
            doubt = f"{column.sheet}: {name}, in '{column.name}', has median {median:g} and maximum {most:g}"
            if (at := against(name, unit := unit or implied.get(name) or own)) is not None:
                doubt += f". {values[at]:g} in row {column.rows[at]} does not look like {unit}"
            choices = " or ".join(units) or f"no unit. If it is a code, give --missing {name}={values[at]:g}"
            option = f"--unit {name}={units[0] if len(units) == 1 else 'UNIT'}"
            context.doubts.setdefault((name, column.name), (f"{doubt}. It fits {choices}.", option))
            continue
        found[name] = read(name, unit), f"'{column.name}' ({unit}, {why})"
    return found

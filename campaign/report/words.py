"""Values and numbers as people read them."""

from __future__ import annotations

import math
import re
import statistics
from collections.abc import Collection, Iterable, Sequence

from campaign.report.stats import Summary
from campaign.units import noun_for

BLANK = "–"
UNPRINTABLE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def style(size: float, digits: int = 4) -> str:
    """The format that shows numbers of this size with so many significant digits."""
    if not size or not math.isfinite(size):
        return ".0f"
    power = math.floor(math.log10(abs(size)))
    return f",.{max(0, digits - 1 - power)}f" if -5 < power < 9 else f".{digits - 1}e"


def common_style(values: Iterable[float]) -> str:
    """One format for numbers side by side: four digits, or more where four would hide a difference."""
    numbers = [value for value in values if math.isfinite(value)]
    sizes = [abs(value) for value in numbers if value]
    if not sizes:
        return ".0f"
    largest, smallest = max(sizes), min(sizes)
    if largest >= 1e9 or largest < 1e-4 or smallest < 1e-5 * largest:
        return ".4g"
    spread = max(numbers) - min(numbers)
    needs = [
        (statistics.median(sizes), 4),
        (smallest, 2),
        *([(spread, 2)] if spread > 1e-9 * largest else []),
    ]
    most = max(0, *(digits - 1 - math.floor(math.log10(size)) for size, digits in needs))
    for places in range(most):  # counts and round settings need no trailing zeros
        if all(math.isclose(round(size, places), size, rel_tol=1e-13) for size in sizes):
            return f",.{places}f"
    return f",.{most}f"


def supported(summaries: Sequence[Summary]) -> str:
    """One format for means side by side, down to the first digit of their typical standard error."""
    errors = [each.error for each in summaries if each.error > 0]
    largest = max((abs(each.mean) for each in summaries if each.n), default=0)
    if not errors or not 1e-4 < largest < 1e9:
        return common_style(each.mean for each in summaries) if not errors else ".3g"
    # At least two significant digits, and at most seven.
    error = min(max(statistics.median(errors), 1e-6 * largest), largest / 10)
    return f"z,.{max(0, -math.floor(math.log10(error)))}f"


def number(value: float, digits: int = 4) -> str:
    """A number with so many significant digits, or a dash for NaN."""
    return BLANK if math.isnan(value) else format(value, style(value, digits))


def numbers(*values: float) -> list[str]:
    """Numbers for one sentence, with enough digits to tell them apart."""
    spec = common_style(values)
    return [BLANK if math.isnan(value) else format(value, spec) for value in values]


def percent(share: float) -> str:
    return f"{number(100 * share, 2)}%"


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def sentence(text: str) -> str:
    return text if text.endswith(".") else f"{text}."


def plain(text: object) -> str:
    """Text without terminal colours and control characters, which no format can show."""
    return UNPRINTABLE.sub("", str(text))


def listed(items: Iterable[object], most: int = 6) -> str:
    """'a, b and c', or 'a, b and 7 more'."""
    names = [str(item) for item in items]
    if len(names) > most:
        names[most - 1 :] = [f"{len(names) - most + 1:,} more"]
    joint = "; " if any(", " in name for name in names) else ", "
    last = "; and " if joint == "; " else " and "
    return last.join([joint.join(names[:-1]), names[-1]]) if len(names) > 1 else "".join(names)


def spans(seeds: Iterable[int]) -> str:
    """'42..45, 50', as a manifest writes ranges."""
    runs: list[list[int]] = []
    for seed in sorted(set(seeds)):
        if runs and runs[-1][-1] == seed - 1:
            runs[-1].append(seed)
        else:
            runs.append([seed])
    return ", ".join(f"{run[0]}..{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs)


def seeds_named(seeds: Collection[int]) -> str:
    """'seed 3', or 'seeds 42..45, 50'."""
    return f"{noun_for(len(seeds), 'seed')} {spans(seeds)}"


def shorten(text: str, most: int) -> str:
    """Cut from the middle, since paths and settings that differ often do so at their ends."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"

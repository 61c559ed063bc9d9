"""Statistics over seeds, and over blocks of a test period. docs/report.md has the definitions.

Each is a pure function that leaves out values that are not finite. What cannot be computed is NaN.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

LEVEL = 0.05  # the chance of a wrong verdict, and of an interval that misses
SEED = 0
PRECISION = 0.01  # of the mean, for `seeds_needed`
OUTLIER_LEVEL = 0.001
FEWEST_FOR_IQM = 4  # with fewer values nothing is trimmed
FEWEST_BLOCKS = 5
DRAWS = 2_000  # of the block bootstrap
COPIES = "the same for every seed, so one result"


class Summary(NamedTuple):
    """One sample's statistics."""

    n: int
    mean: float = math.nan
    sd: float = math.nan
    cv: float = math.nan
    iqm: float = math.nan
    low: float = math.nan  # the 95% interval of the mean
    high: float = math.nan
    iqm_low: float = math.nan
    iqm_high: float = math.nan
    seeds_needed: float = math.nan
    reason: str = ""  # why something is blank

    @property
    def error(self) -> float:
        """The standard error of the mean."""
        return self.sd / math.sqrt(self.n or 1)


class Win(NamedTuple):
    """How often a run of one side beats a run of the other."""

    p: float
    low: float
    high: float
    separates: bool | None  # None where there is no test


class Gaps(NamedTuple):
    """The tests of many pairs, an element for each. An interval excludes a tie just if p_holm < LEVEL."""

    gap: Floats  # the second side's mean less the first's
    gap_low: Floats
    gap_high: Floats
    low: Floats  # of the chance that a run of the first side is the lower
    high: Floats
    p_value: Floats
    p_holm: Floats


def finite(values: ArrayLike) -> Floats:
    """The finite values, in ascending order, so that no result depends on the order of the runs."""
    array = np.asarray(values, dtype=float).ravel()
    return np.sort(array[np.isfinite(array)])


def sign(goal: str) -> int:
    """The factor that makes lower better."""
    if goal not in ("min", "max"):
        raise ValueError(f"goal must be 'min' or 'max', not {goal!r}")
    return 1 if goal == "min" else -1


def iqm(values: ArrayLike) -> float:
    """The mean without the lowest and the highest ⌊n/4⌋ values."""
    return summarise(values).iqm


def outliers(values: ArrayLike) -> NDArray[np.bool_]:
    """Which of these finite values lie too far from the rest to be luck: a generalised ESD test at 0.1%."""
    from scipy.special import stdtrit

    array = np.asarray(values, dtype=float)
    array = array / (np.abs(array).max(initial=0) or 1)
    found = np.zeros(array.size, dtype=bool)
    removed = found.copy()
    for _ in range(min(array.size // 4, 50)):
        furthest = np.argmax(np.where(removed, -1, np.abs(array - array[~removed].mean())))
        removed[furthest] = True
        rest = array[~removed]
        # The floor keeps one small step of a coarse metric from being infinitely many SDs.
        scale = max(rest.std(ddof=1), 1e-3 * abs(rest.mean())) * math.sqrt(1 + 1 / rest.size)
        limit = stdtrit(rest.size - 1, 1 - OUTLIER_LEVEL / (2 * (rest.size + 1)))
        if abs(array[furthest] - rest.mean()) > limit * scale:
            found = removed.copy()
    return found


def seeds_needed(cv: Floats) -> Floats:
    """The least n ≥ 2 whose 95% t interval of the mean is within ±PRECISION of it, at each CV."""
    from scipy.special import ndtri, stdtrit

    ratio = (cv / PRECISION) ** 2
    # The normal quantile gives a lower bound. Student's adds a few, which beyond a million do not matter.
    n = np.maximum(2, np.ceil(ndtri(0.975) ** 2 * ratio))
    while (short := (n < 1e6) & (stdtrit(n - 1, 0.975) ** 2 * ratio > n)).any():
        n += short
    return np.asarray(n)


def _centres(rows: Floats, cut: int) -> tuple[Floats, Floats, int]:
    """For sorted rows (samples, n), less `cut` values at each end: means, their errors, degrees of freedom.

    The standard error is Yuen's, which for a cut of 0 is the usual one.
    """
    n = rows.shape[1]
    kept = n - 2 * cut
    # Working from the lowest value gives equal values exactly their own mean, and an error of exactly 0.
    base = rows[:, cut]
    rest = np.clip(rows, base[:, None], rows[:, n - 1 - cut, None]) - base[:, None]
    span = np.where(rest[:, -1] > 0, rest[:, -1], 1.0)  # keeps the squares of huge values finite
    error = (rest / span[:, None]).std(axis=1) * span * math.sqrt(n / (kept * (kept - 1)))
    return base + rest[:, cut : n - cut].mean(axis=1), error, kept - 1


def _interval(centre: Floats, error: Floats, freedom: ArrayLike, level: float = LEVEL) -> list[Floats]:
    """Student's interval. Values that do not vary give none."""
    from scipy.special import stdtrit

    reach = np.where(error > 0, -stdtrit(freedom, level / 2) * error, np.nan)
    return [centre - reach, centre + reach]


def _summaries(rows: Floats) -> Iterator[Summary]:
    n = rows.shape[1]
    whole, middle = _centres(rows, 0), _centres(rows, n // 4)
    mean, sd = whole[0], whole[1] * math.sqrt(n)
    # Values that cancel leave a mean of rounding error, which is no base for a ratio.
    cv = sd / np.where(mean > 1e-12 * np.abs(rows).max(axis=1), mean, np.nan)
    columns = [mean, sd, cv, middle[0], *_interval(*whole), *_interval(*middle), seeds_needed(cv)]
    for row in np.column_stack(columns).tolist():
        reasons = {
            COPIES: row[1] == 0,
            "the mean is not positive, so there is no CV": math.isnan(row[2]),
            "the middle values are equal, so the IQM has no interval": row[1] > 0 and math.isnan(row[6]),
        }
        yield Summary._make([n, *row, "; ".join(reason for reason, holds in reasons.items() if holds)])


def summarise_all(samples: Sequence[ArrayLike]) -> list[Summary]:
    """`summarise` for many samples, far faster than one by one."""
    kept = [finite(sample) for sample in samples]
    found = [Summary(0, reason="no value")] * len(kept)
    by_size = defaultdict(list)
    for place, values in enumerate(kept):
        if values.size == 1:
            only = float(values[0])
            found[place] = Summary(1, mean=only, iqm=only, reason="one seed shows no spread")
        elif values.size:
            by_size[values.size].append(place)
    for places in by_size.values():
        for place, summary in zip(places, _summaries(np.array([kept[at] for at in places])), strict=True):
            found[place] = summary
    return found


def summarise(values: ArrayLike) -> Summary:
    """n, mean, SD (ddof 1), CV, IQM, the 95% t intervals of the mean and the IQM, and the seeds needed."""
    return summarise_all([values])[0]


def contrast_intervals(samples: Sequence[ArrayLike], contrasts: Floats, trimmed: bool = False) -> Floats:
    """Intervals (contrasts, 2) of weighted sums of the samples' means, or of their IQMs.

    `contrasts` is (contrasts, samples). NaN unless every sample has two values.
    """
    kept = [finite(sample) for sample in samples]
    if min(values.size for values in kept) < 2:
        return np.full((len(contrasts), 2), np.nan)
    centres, errors, freedoms = zip(
        *(_centres(values[None], values.size // 4 if trimmed else 0) for values in kept), strict=True
    )
    error = np.hypot.reduce(contrasts * np.concatenate(errors), axis=1)
    return np.column_stack(_interval(contrasts @ np.concatenate(centres), error, min(freedoms)))


def p_values(gap: Floats, error: Floats, freedom: ArrayLike) -> Floats:
    """Two-sided, by Student's t. NaN where the error is not positive."""
    from scipy.special import stdtr

    with np.errstate(over="ignore"):
        return np.asarray(2 * stdtr(freedom, -np.abs(gap) / np.where(error > 0, error, np.nan)))


def gaps(pairs: Sequence[tuple[Summary, Summary]], family: int = 0) -> Gaps:
    """Test each pair's means, with Holm's correction. `family` may count tests that are not given here.

    The statistic is Welch's. Its degrees of freedom are those of the smaller side that varies (Hsu's rule),
    since Welch's own estimate gives too many false verdicts where a side has few seeds.
    """
    from scipy.special import chdtri, ndtr

    n, mean, sd = np.array([[side[:3] for side in pair] for pair in pairs]).reshape(-1, 2, 3).T
    gap, error = mean[1] - mean[0], np.hypot(*(sd / np.sqrt(np.maximum(n, 1))))
    freedom = np.where(sd > 0, n, np.maximum(n.max(axis=0), 2)).min(axis=0) - 1
    p = p_values(gap, error, freedom)
    adjusted = holm(p, family)
    # Holm's procedure stops at this level: just the pairs that it rejects lie below it.
    level = LEVEL / max(1, max(family, int(np.isfinite(p).sum())) - int((adjusted < LEVEL).sum()))
    ends = _interval(gap, error, freedom, level)
    # A run beats another with the chance Φ(gap ÷ spread). Each end takes the spread that widens it.
    spreads = [np.hypot(*sd) * np.sqrt(freedom / chdtri(freedom, tail)) for tail in (LEVEL, 1 - LEVEL)]
    with np.errstate(over="ignore"):
        low, high = (ndtr([end / spread for spread in spreads]) for end in ends)
    return Gaps(gap, ends[0], ends[1], low.min(axis=0), high.max(axis=0), p, adjusted)


def win(a: Floats, b: Floats, low: float, high: float, p: float) -> Win:
    """The share of all pairs of runs in which sorted `a` is below sorted `b`, with its test from `gaps`."""
    if not (a.size and b.size):
        return Win(math.nan, math.nan, math.nan, None)
    share = 1 - float((b.searchsorted(a, "left") + b.searchsorted(a, "right")).sum()) / (2 * a.size * b.size)
    if math.isnan(p):
        return Win(share, math.nan, math.nan, None)
    # The interval assumes normal scores, so it is stretched to the share seen, unless that undoes a verdict.
    if p >= LEVEL or (share - 0.5) * (low - 0.5) > 0:
        low, high = min(low, share), max(high, share)
    return Win(share, low, high, p < LEVEL)


def win_probability(a: ArrayLike, b: ArrayLike, goal: str = "min") -> Win:
    """The share of all pairs of runs in which a is better, ties counting ½, with its 95% interval."""
    first, second = (finite(sign(goal) * np.asarray(side, dtype=float)) for side in (a, b))
    tested = gaps([(summarise(first), summarise(second))])
    return win(first, second, *(float(each[0]) for each in (tested.low, tested.high, tested.p_value)))


def block_errors(scores: Floats, weights: Floats) -> Floats:
    """From (sides, blocks) to (sides, sides): the standard error of the gap between two weighted means.

    It is a paired bootstrap: every side gets the same draws of blocks. It has blocks − 1 degrees of freedom.
    """
    from scipy.stats import bootstrap

    def mean(total: Floats, weight: Floats, axis: int) -> Floats:
        return np.asarray(total.sum(axis) / np.maximum(weight.sum(axis), 1e-300))

    blocks = scores.shape[1]
    draws = bootstrap(
        (np.where(weights > 0, scores, 0) * weights, weights),
        mean,
        n_resamples=DRAWS,
        batch=100,
        paired=True,
        axis=-1,
        method="percentile",
        rng=np.random.default_rng(SEED),
    ).bootstrap_distribution
    # A bootstrap's variance is too small by this factor.
    return np.array([(draws - side).std(axis=1) * math.sqrt(blocks / (blocks - 1)) for side in draws])


def mann_whitney(a: ArrayLike, b: ArrayLike) -> float:
    """The two-sided p. It is exact, except for over 50 values a side, or for ties in over about 6 a side."""
    from scipy.stats import PermutationMethod, mannwhitneyu

    first, second = finite(a), finite(b)
    size, distinct = first.size + second.size, len({*first, *second})
    if min(first.size, second.size) < 2:
        return math.nan
    if distinct == 1:
        return 1.0
    method = "asymptotic"
    if distinct == size and max(first.size, second.size) <= 50:
        method = "exact"
    elif math.comb(size, first.size) <= 1_000:
        method = PermutationMethod(n_resamples=1_000)
    return float(mannwhitneyu(first, second, method=method).pvalue)


def holm(p: ArrayLike, family: int = 0) -> Floats:
    """Holm's adjusted p values. A NaN stays NaN and is no test. `family` may count tests not given here."""
    values = np.asarray(p, dtype=float)
    tests = int(np.isfinite(values).sum())
    order = np.argsort(values)[:tests]
    adjusted = np.full(values.shape, np.nan)
    adjusted[order] = np.maximum.accumulate(values[order] * (max(family, tests) - np.arange(tests))).clip(
        max=1
    )
    return adjusted

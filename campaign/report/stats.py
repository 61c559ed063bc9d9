"""Statistics over seeds. Each is a pure function, and leaves out values that are not finite.

What cannot be computed is NaN, never a stand-in. docs/report.md has the definitions.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

DRAWS = 10_000
SEED = 0
PRECISION = 0.01  # of the mean, for `seeds_needed`
BLOCK = 1 << 21  # numbers held at once while resampling
MOST_KEPT = 50  # values in a sample whose resamples are worth keeping in memory
OUTLIER_LEVEL = 0.001
MOST_EXACT = 50  # runs a side for the exact Mann–Whitney test
MOST_PERMUTATIONS = 1_000  # for the exact test where values tie


class Summary(NamedTuple):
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


class Win(NamedTuple):
    p: float
    low: float
    high: float
    separates: bool | None  # None without an interval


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
    from scipy.stats import trim_mean

    kept = finite(values)
    return float(kept[0] + trim_mean(kept - kept[0], 0.25)) if kept.size else math.nan


def _draws(n: int, seed: int, widest: int = 0) -> Iterator[NDArray[np.int64]]:
    """Blocks (draws, n) of indices: the resamples that scipy.stats.bootstrap takes with this seed."""
    generator = np.random.default_rng(seed)
    step = max(1, BLOCK // max(n, widest))
    for done in range(0, DRAWS, step):
        yield generator.integers(0, n, (min(step, DRAWS - done), n))


def _tally(indices: NDArray[np.int64], n: int) -> Floats:
    """How often each row holds each of n indices: (rows, n)."""
    flat = (indices + n * np.arange(len(indices))[:, None]).ravel()
    return np.bincount(flat, minlength=len(indices) * n).reshape(-1, n).astype(float)


def _interval(draws: Floats, repeats: NDArray[np.int64] | None = None) -> Floats:
    """The 2.5th and 97.5th percentiles of each row of (rows, draws): (rows, 2).

    With `repeats`, each column stands for so many draws.
    """
    places = np.array([0.025, 0.975]) * (DRAWS - 1)
    below = places.astype(int)
    wanted = np.concatenate([below, below + 1])
    if repeats is None:
        found = np.sort(draws, axis=1)[:, wanted]  # several times faster than the partitions of np.quantile
    else:
        order = np.argsort(draws, axis=1)
        columns = (repeats[order].cumsum(axis=1)[:, None] <= wanted[:, None]).sum(axis=2)
        found = np.take_along_axis(draws, np.take_along_axis(order, columns, axis=1), axis=1)
    return np.asarray(found[:, :2] + (places - below) * (found[:, 2:] - found[:, :2]))


def _fresh_weights(n: int, seed: int) -> Iterator[Floats]:
    """Blocks (2, n, draws): the weight of each sorted value in a resample's mean, and in its IQM."""
    cut = n // 4
    for indices in _draws(n, seed):
        indices.sort(axis=1)
        yield np.stack([_tally(indices, n).T / n, _tally(indices[:, cut : n - cut], n).T / (n - 2 * cut)])


@functools.lru_cache(maxsize=16)
def _kept_weights(n: int, seed: int) -> list[Floats]:
    return list(_fresh_weights(n, seed))


def _resample(rows: Floats, seed: int) -> Floats:
    """The mean and the IQM of every resample of sorted rows (samples, n): (2, samples, DRAWS)."""
    n = rows.shape[1]
    parts = [rows @ block for block in (_kept_weights if n <= MOST_KEPT else _fresh_weights)(n, seed)]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)


@functools.cache
def _distinct_weights(n: int) -> tuple[Floats, NDArray[np.int64]]:
    weights = _kept_weights(n, SEED)[0]
    codes = (n + 1) ** np.arange(n) @ np.rint(weights[0] * n)
    _, first, repeats = np.unique(codes, return_index=True, return_counts=True)
    return weights[:, :, first], repeats


def _bootstrap(rows: Floats) -> Floats:
    """Intervals of the mean and the IQM for sorted rows (samples, n): (samples, 4)."""
    if rows.shape[1] > 6:
        return np.hstack([_interval(draws) for draws in _resample(rows, SEED)])
    # Six values have only 462 distinct resamples, so each is worked out once.
    weights, repeats = _distinct_weights(rows.shape[1])
    return np.hstack([_interval(draws, repeats) for draws in rows @ weights])


def contrast_intervals(samples: Sequence[ArrayLike], contrasts: Floats) -> Floats:
    """Intervals of weighted sums of the samples' means, and of their IQMs: (2, contrasts, 2).

    `contrasts` is (contrasts, samples). Each sample is resampled on its own. NaN unless all have two values.
    """
    kept = [finite(sample) for sample in samples]
    if min(values.size for values in kept) < 2:
        return np.full((2, len(contrasts), 2), np.nan)
    draws = np.hstack([_resample(values[None], SEED + place) for place, values in enumerate(kept)])
    return np.stack([_interval(sums) for sums in contrasts @ draws])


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


def _summaries(rows: Floats) -> Iterator[Summary]:
    from scipy.stats import trim_mean

    n = rows.shape[1]
    # Working from the lowest value gives equal values exactly their own mean, and an SD of exactly 0.
    base = rows[:, 0]
    rest = rows - base[:, None]
    mean = base + rest.mean(axis=1)
    middle = base + trim_mean(rest, 0.25, axis=1)
    span = np.where(rest[:, -1] > 0, rest[:, -1], 1.0)  # keeps the squares of huge values finite
    sd = (rest / span[:, None]).std(axis=1, ddof=1) * span
    # Values that cancel leave a mean of rounding error, which is no base for a ratio.
    size = np.where(np.abs(mean) > 1e-12 * np.abs(rows).max(axis=1), np.abs(mean), np.nan)
    cv = np.where(mean > 0, sd / size, np.nan)
    bounds = base[:, None] + _bootstrap(rest)
    for row in np.column_stack([mean, sd, cv, middle, bounds, seeds_needed(cv)]).tolist():
        reason = "the mean is not positive, so there is no CV" if math.isnan(row[2]) else ""
        yield Summary._make([n, *row, reason])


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
    step = BLOCK // DRAWS // 2
    for places in by_size.values():
        for batch in (places[start : start + step] for start in range(0, len(places), step)):
            for place, summary in zip(batch, _summaries(np.array([kept[at] for at in batch])), strict=True):
                found[place] = summary
    return found


def summarise(values: ArrayLike) -> Summary:
    """n, mean, SD (ddof 1), CV, IQM, their 95% bootstrap intervals, and the seeds needed."""
    return summarise_all([values])[0]


def _ranks(a: Floats, b: Floats) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """All that a rank test depends on. Many pairs share it, so it keys the caches."""
    ranks = np.unique(np.concatenate([a, b]), return_inverse=True)[1].tolist()
    return tuple(ranks[: a.size]), tuple(ranks[a.size :])


@functools.lru_cache(maxsize=4096)
def _win(ranks_a: tuple[int, ...], ranks_b: tuple[int, ...]) -> Win:
    a, b = np.array(ranks_a), np.array(ranks_b)
    # Of b's values, the first `below` beat a run of a, and those from `above` on lose to it.
    below, above = np.searchsorted(b, a, "left"), np.searchsorted(b, a, "right")
    pairs = a.size * b.size
    p = 1 - float((below + above).sum()) / (2 * pairs)
    if min(a.size, b.size) < 2:
        return Win(p, math.nan, math.nan, None)
    if p in (0, 1):
        return Win(p, p, p, True)
    blocks = (_kept_counts if max(a.size, b.size) <= MOST_KEPT else _fresh_counts)(a.size, b.size)
    lost = [np.einsum("ij,ij->j", counts, reach[below] + reach[above]) for counts, reach in blocks]
    low, high = _interval(1 - np.concatenate(lost)[None] / (2 * pairs))[0].tolist()
    return Win(p, low, high, low > 0.5 or high < 0.5)


def _fresh_counts(size_a: int, size_b: int) -> Iterator[tuple[Floats, Floats]]:
    """Blocks of how often a's runs are drawn (size_a, draws), and b's running total (size_b + 1, draws)."""
    widest = max(size_a, size_b)
    for first, second in zip(_draws(size_a, SEED, widest), _draws(size_b, SEED + 1, widest), strict=True):
        reach = np.pad(_tally(second, size_b).cumsum(axis=1), ((0, 0), (1, 0)))
        yield _tally(first, size_a).T.copy(), reach.T.copy()


@functools.lru_cache(maxsize=8)
def _kept_counts(size_a: int, size_b: int) -> list[tuple[Floats, Floats]]:
    return list(_fresh_counts(size_a, size_b))


def win_probability(a: ArrayLike, b: ArrayLike, goal: str = "min") -> Win:
    """The share of all pairs of runs in which a is better, ties counting ½, with its 95% interval."""
    first, second = (finite(sign(goal) * np.asarray(side, dtype=float)) for side in (a, b))
    if not (first.size and second.size):
        return Win(math.nan, math.nan, math.nan, None)
    ranks = _ranks(first, second)
    if ranks[0] <= ranks[1]:
        return _win(*ranks)
    # Resample in one order only, so that b against a is the mirror image of a against b.
    p, low, high, separates = _win(ranks[1], ranks[0])
    return Win(1 - p, 1 - high, 1 - low, separates)


@functools.lru_cache(maxsize=4096)
def _mann_whitney(a: tuple[int, ...], b: tuple[int, ...]) -> float:
    from scipy.stats import PermutationMethod, mannwhitneyu

    distinct = len({*a, *b})
    if distinct == 1:
        return 1.0
    method = "asymptotic"
    if max(len(a), len(b)) <= MOST_EXACT:
        if distinct == len(a) + len(b):
            method = "exact"
        elif math.comb(len(a) + len(b), len(a)) <= MOST_PERMUTATIONS:
            method = PermutationMethod(n_resamples=MOST_PERMUTATIONS)
    return float(mannwhitneyu(a, b, method=method).pvalue)


def mann_whitney(a: ArrayLike, b: ArrayLike) -> float:
    """The two-sided p. It is exact, except for over 50 values a side, or for ties in over about 6 a side."""
    first, second = finite(a), finite(b)
    return _mann_whitney(*_ranks(first, second)) if min(first.size, second.size) > 1 else math.nan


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

"""How often the report's intervals cover, and its verdicts are false, on simulated scores.

`python tests/simulated_scores.py` prints the table in docs/report.md.
"""

import itertools

import numpy as np

from campaign.report import stats

TRIALS = 5_000
CELLS = 4
SEEDS = (3, 5, 10, 30)
# How to draw scores, their mean and SD, and the mean of the middle half of their distribution.
KINDS = {
    "normal": (lambda rng, size: rng.normal(size=size), 0, 1, 0),
    "skewed": (lambda rng, size: rng.exponential(size=size), 1, 1, 0.7384),
    # One run in ten collapses, and ends 10 SDs from the others.
    "outliers": (lambda rng, size: rng.normal(size=size) + 10 * (rng.random(size) < 0.1), 1, 10**0.5, 0.1539),
}


def rates(kind, seeds):
    draw, mean, sd, iqm = KINDS[kind]
    scores = draw(np.random.default_rng([seeds, len(kind)]), (TRIALS * CELLS, seeds))
    cells = stats.summarise_all(scores)
    groups = [cells[at : at + CELLS] for at in range(0, len(cells), CELLS)]
    p = stats.gaps([pair for group in groups for pair in itertools.combinations(group, 2)]).p_value
    apart = stats.gaps([(a, b._replace(mean=b.mean + 3 * sd)) for a, b, *_ in groups]).p_value
    return {
        "mean": np.mean([cell.low <= mean <= cell.high for cell in cells]),
        "iqm": np.mean([cell.iqm_low <= iqm <= cell.iqm_high for cell in cells]) if seeds > 3 else None,
        "pair": np.mean(p < stats.LEVEL),
        "group": np.mean([(stats.holm(row) < stats.LEVEL).any() for row in p.reshape(TRIALS, -1)]),
        "found": np.mean(apart < stats.LEVEL),
    }


def row(kind, seeds, found):
    return (
        f"| {kind} | {seeds} | " + " | ".join("" if x is None else f"{x:.1%}" for x in found.values()) + " |"
    )


if __name__ == "__main__":
    for kind, seeds in itertools.product(KINDS, SEEDS):
        print(row(kind, seeds, rates(kind, seeds)))

"""Forecast errors and detection scores, in NumPy. A score that is undefined is NaN, never a substitute.

An error skips a pair whose observation is NaN or whose `mask` is False. A NaN forecast of a counted pair
makes the score NaN, so that a broken model cannot shed its hard cases. `axis` names the axes to pool.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Axis = int | tuple[int, ...] | None
Score = Any  # a float, or an array of the axes that were not pooled


def ratio(top: ArrayLike, bottom: ArrayLike) -> Score:
    """top ÷ bottom, and NaN where bottom is 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        result = np.where(np.equal(bottom, 0), np.nan, np.true_divide(top, bottom, dtype=np.float64))
    return result if result.ndim else float(result)


def masked_mean(values: ArrayLike, counted: NDArray[np.bool_], axis: Axis = None) -> Score:
    """The mean of the counted values, and NaN where there are none."""
    return ratio(np.where(counted, values, 0).sum(axis, dtype=np.float64), np.count_nonzero(counted, axis))


def _pairs(
    forecast: ArrayLike, observed: ArrayLike, mask: ArrayLike | None
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.bool_]]:
    """The errors, the observations, and which of them count."""
    if np.shape(forecast) != np.shape(observed):
        raise ValueError(f"forecasts have shape {np.shape(forecast)}, observations {np.shape(observed)}")
    truth = np.asarray(observed, dtype=np.float64)
    counted = ~np.isnan(truth)
    if mask is not None:
        counted &= np.asarray(mask, dtype=bool)
    return np.asarray(forecast) - truth, truth, counted


def mae(forecast: ArrayLike, observed: ArrayLike, mask: ArrayLike | None = None, axis: Axis = None) -> Score:
    error, _, counted = _pairs(forecast, observed, mask)
    return masked_mean(np.abs(error), counted, axis)


def mse(forecast: ArrayLike, observed: ArrayLike, mask: ArrayLike | None = None, axis: Axis = None) -> Score:
    error, _, counted = _pairs(forecast, observed, mask)
    return masked_mean(error**2, counted, axis)


def rmse(forecast: ArrayLike, observed: ArrayLike, mask: ArrayLike | None = None, axis: Axis = None) -> Score:
    return mse(forecast, observed, mask, axis) ** 0.5


def r2(forecast: ArrayLike, observed: ArrayLike, mask: ArrayLike | None = None, axis: Axis = None) -> Score:
    """1 − SSE/SST about the mean of the counted observations; NaN where those are all equal."""
    error, truth, counted = _pairs(forecast, observed, mask)
    # Equal values then become exact zeros, whose variance is not a rounding error.
    shifted = truth - truth.min(axis, keepdims=True, where=counted, initial=np.inf)
    total = shifted.sum(axis, keepdims=True, where=counted)
    centred = shifted - ratio(total, counted.sum(axis, keepdims=True))
    return 1 - ratio(masked_mean(error**2, counted, axis), masked_mean(centred**2, counted, axis))


def mape(forecast: ArrayLike, observed: ArrayLike, mask: ArrayLike | None = None, axis: Axis = None) -> Score:
    """Mean absolute percentage error, in percent, over the observations that are not zero."""
    error, truth, counted = _pairs(forecast, observed, mask)
    return 100 * masked_mean(np.abs(ratio(error, truth)), counted & (truth != 0), axis)


@dataclass(frozen=True)
class Confusion:
    """Counts at one threshold, or arrays of counts at several."""

    tp: Any
    fp: Any
    fn: Any
    tn: Any

    @property
    def precision(self) -> Score:
        return ratio(self.tp, self.tp + self.fp)

    @property
    def recall(self) -> Score:
        return ratio(self.tp, self.tp + self.fn)

    @property
    def f1(self) -> Score:
        return self._with_positives(2 * self.tp, 2 * self.tp + self.fp + self.fn)

    @property
    def csi(self) -> Score:
        """The critical success index."""
        return self._with_positives(self.tp, self.tp + self.fp + self.fn)

    @property
    def accuracy(self) -> Score:
        return ratio(self.tp + self.tn, self.tp + self.fp + self.fn + self.tn)

    def _with_positives(self, top: Any, bottom: Any) -> Score:
        # With nothing to find, 0 would read as a model that missed everything.
        return ratio(top, bottom * (self.tp + self.fn > 0))


class Ranking:
    """Scores against binary labels, of any equal shape. A pair is skipped where the label is NaN or negative.

    The areas come from scikit-learn. It is given each run of negatives that no positive interrupts as one
    weighted sample, which changes no area and spares it sorting tens of millions of pairs.
    """

    def __init__(self, scores: ArrayLike, labels: ArrayLike) -> None:
        scores, labels = np.asarray(scores), np.asarray(labels)
        if scores.shape != labels.shape:
            raise ValueError(f"scores have shape {scores.shape}, labels {labels.shape}")
        if scores.dtype.kind != "f":
            scores = scores.astype(np.float64)
        self._positive = np.sort(scores[labels == 1])
        self._negative = np.sort(scores[labels == 0])
        self.positives, self.negatives = len(self._positive), len(self._negative)
        self._broken = bool(np.isnan(self._positive[-1:]).any() or np.isnan(self._negative[-1:]).any())

    @property
    def prevalence(self) -> float:
        return float(ratio(self.positives, self.positives + self.negatives))

    @cached_property
    def _samples(self) -> dict[str, NDArray[Any]]:
        """Weighted samples whose scores are ranks: odd at a positive's score, even between two of them."""
        levels, hits = np.unique(self._positive, return_counts=True)
        edges = np.stack([self._negative.searchsorted(levels, side) for side in ("left", "right")], axis=1)
        weights = np.concatenate([np.diff(edges.ravel(), prepend=0, append=self.negatives), hits])
        ranks = np.arange(2 * len(levels) + 1)
        kept = weights > 0
        return {
            "y_true": (np.arange(len(weights)) >= len(ranks))[kept],
            "y_score": np.concatenate([ranks, ranks[1::2]])[kept],
            "sample_weight": weights[kept],
        }

    @cached_property
    def pr_auc(self) -> float:
        """Step-wise average precision, with tied scores as one step."""
        from sklearn.metrics import average_precision_score

        return (
            np.nan if self._broken or not self.positives else float(average_precision_score(**self._samples))
        )

    @cached_property
    def roc_auc(self) -> float:
        from sklearn.metrics import roc_auc_score

        if self._broken or not (self.positives and self.negatives):
            return np.nan
        return float(roc_auc_score(**self._samples))

    def at(self, threshold: ArrayLike) -> Confusion:
        """The counts when a score of at least `threshold` predicts a positive."""
        cut = np.asarray(threshold, dtype=self._positive.dtype)
        undefined = np.where(np.isnan(cut) | self._broken, np.nan, 0)
        fn = self._positive.searchsorted(cut) + undefined
        tn = self._negative.searchsorted(cut) + undefined
        return Confusion(self.positives - fn, self.negatives - tn, fn, tn)

    def best_threshold(self, candidates: ArrayLike | None = None) -> float:
        """The candidate of highest F1, the lowest on ties. By default every distinct score is tried."""
        if self._broken or not self.positives:
            return np.nan
        # A threshold below a positive's score only adds false alarms, so no other score can win.
        cuts = np.unique(self._positive if candidates is None else candidates)
        return float(cuts[np.argmax(self.at(cuts).f1)])

    def precision_at(self, recalls: ArrayLike) -> NDArray[np.float64]:
        """The PR curve: precision at the highest threshold that reaches each recall in (0, 1]."""
        if not self.positives:
            return np.full(np.shape(recalls), np.nan)
        needed = np.ceil(np.round(np.multiply(recalls, self.positives), 6)).astype(int).clip(1)
        return np.asarray(self.at(self._positive[-needed]).precision)

"""Standardisation, fitted a block at a time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from campaign_jobs.planets.archive import Array


@dataclass
class Scale:
    """The mean and standard deviation of each channel."""

    mean: list[float]
    std: list[float]

    def apply(self, values: Array, axis: int = -1) -> Array:
        shape = [1] * values.ndim
        shape[axis] = -1
        mean, std = (np.array(part, np.float32).reshape(shape) for part in (self.mean, self.std))
        scaled: Array = (values - mean) / std
        return scaled

    def undo(self, scaled: Array) -> Array:
        """Back to physical units, with the channels last."""
        values: Array = scaled * np.array(self.std) + np.array(self.mean)
        return values


class Moments:
    """The running mean and variance of each channel."""

    def __init__(self) -> None:
        self.count = 0
        self.origin = self.sum = self.squares = np.zeros(0)

    def add(self, rows: Array) -> None:
        """rows: [samples, channels]"""
        if not len(rows):
            return
        if not self.count:
            # Sums are taken from a first sample, so that a constant channel has exactly no variance.
            self.origin = rows[0].astype(np.float64)
            self.sum = self.squares = np.zeros_like(self.origin)
        centred = rows - self.origin
        self.count += len(rows)
        self.sum = self.sum + centred.sum(axis=0)
        self.squares = self.squares + np.einsum("sc,sc->c", centred, centred)

    def scale(self) -> Scale:
        shift = self.sum / self.count
        std = np.sqrt(np.maximum(self.squares / self.count - shift**2, 0))
        # Dividing by 1e-8 would turn the first storm after a calm training year into an input of 1e8.
        return Scale((self.origin + shift).tolist(), np.where(std > 0, std + 1e-8, 1.0).tolist())

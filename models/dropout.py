"""Dropout for large tensors."""

from __future__ import annotations

import torch
from torch import Tensor, nn


class Dropout(nn.Dropout):
    """Dropout that passes over a tensor less often, where its scaling can move into nearby weights."""

    @property
    def gain(self) -> float:
        """What makes up for the dropped values."""
        return 1 / (1 - self.p) if self.training and self.p < 1 else 1.0

    def _kept(self, like: Tensor) -> Tensor:
        # On a CPU, torch's Bernoulli draws cost more than twice as much as comparing uniform numbers.
        if like.is_cpu:
            return torch.rand(like.shape).ge_(self.p).to(like.dtype)
        return torch.empty_like(like, dtype=torch.bool).bernoulli_(1 - self.p)

    def thinned(self, signal: Tensor) -> Tensor:
        """Dropout without its `gain`."""
        return signal * self._kept(signal) if self.training and self.p else signal

    def of_relu(self, rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """dropout(relu(rows · weight + bias)), for batches of matrices."""
        y = torch.baddbmm(self.gain * bias, rows, self.gain * weight)
        if self.training and self.p:
            y.detach().mul_(self._kept(y))  # autograd need not know: relu passes no gradient at 0
        return y.relu_()

    def forward(self, input: Tensor) -> Tensor:
        return self.gain * self.thinned(input)

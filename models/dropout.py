"""Dropout for large tensors."""

from __future__ import annotations

import torch
from torch import Tensor, nn


class Dropout(nn.Dropout):
    """On a CPU, torch's Bernoulli draws cost more than twice as much as comparing uniform numbers."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and input.is_cpu and 0 < self.p < 1):
            return super().forward(input)
        return input * torch.rand(input.shape).ge_(self.p).div_(1 - self.p).to(input.dtype)

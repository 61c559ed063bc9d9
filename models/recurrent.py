"""LSTM and GRU forecasters, their bidirectional forms, and an ensemble of them.

Each maps a window (batch, steps, inputs) to (batch, outputs). The default sizes are those of Akazan et al.
(2025), arXiv:2505.22686.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

import torch
from torch import Tensor, nn

Cell = Literal["lstm", "gru"]
CELLS = {"lstm": nn.LSTM, "gru": nn.GRU}


class Recurrent(nn.Module):
    """Stacked layers, dropout on the last step's output, and a linear read-out."""

    def __init__(
        self,
        cell: Cell,
        inputs: int,
        outputs: int = 1,
        hidden: int = 94,
        layers: int = 1,
        dropout: float = 0.2,
    ) -> None:
        super().__init__()
        self.layers = CELLS[cell](inputs, hidden, layers, batch_first=True)
        self.dropout = nn.Dropout(dropout)
        self.readout = nn.Linear(hidden, outputs)

    def forward(self, window: Tensor) -> Tensor:
        states, _ = self.layers(window)  # (batch, steps, hidden)
        forecast: Tensor = self.readout(self.dropout(states[:, -1]))
        return forecast


class Bidirectional(nn.Module):
    """Two bidirectional layers with dropout between them, read out at the last step."""

    def __init__(
        self, cell: Cell, inputs: int, outputs: int = 1, hidden: int = 94, dropout: float = 0.2
    ) -> None:
        super().__init__()
        self.first = CELLS[cell](inputs, hidden, batch_first=True, bidirectional=True)
        self.dropout = nn.Dropout(dropout)
        self.forwards = CELLS[cell](2 * hidden, hidden, batch_first=True)
        self.backwards = CELLS[cell](2 * hidden, hidden, batch_first=True)
        self.readout = nn.Linear(2 * hidden, outputs)

    def forward(self, window: Tensor) -> Tensor:
        states = self.dropout(self.first(window)[0])  # (batch, steps, 2 hidden)
        # The second backward pass starts at the last step, and nothing reads its other steps.
        last = [self.forwards(states)[0][:, -1], self.backwards(states[:, -1:])[0][:, 0]]
        forecast: Tensor = self.readout(torch.cat(last, dim=1))
        return forecast


class Ensemble(nn.Module):
    """Σ softmax(w)_k · y_k over members that are trained together. The weights start equal."""

    def __init__(self, members: Iterable[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.weights = nn.Parameter(torch.zeros(len(self.members)))

    def forward(self, window: Tensor) -> Tensor:
        return torch.stack([member(window) for member in self.members], dim=-1) @ self.weights.softmax(0)

"""MaGMA, after Myler, Holmes, Patel and Bennaceur (2026), arXiv:2609.35042.

Shapes: T slices, N nodes, V variables, W steps, F features, Z levels, C column channels, D channels.
A node's features are its V × W history, then the static ones. No layer mixes nodes except along edges.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from campaign_models.magma_graph import REACH, Edge, Lattice

DEPTHS = (1, 2, 4)  # blocks in each expert
CONTEXT = REACH * max(DEPTHS)  # the earlier slices that a forecast depends on
BASES = 2
HEADS = 4
LIMIT = 80.0
CPU_ROWS = 4096  # levels of columns encoded at once on a CPU, so that they stay in its cache


@dataclass(frozen=True)
class Sizes:
    """The dimensions that a data set fixes for a network."""

    variables: int
    window: int
    features: int
    channels: int  # of the column; 0 for no column branch
    horizons: int
    outputs: int  # at each horizon: the variables, then any that have no last value
    regime: bool


class Output(NamedTuple):
    """A network's forecast and, from MaGMA, the regime's logit and the entropy that its loss needs."""

    forecast: Tensor  # [T, N, horizons, outputs]
    logit: Tensor | None = None  # [T, N]
    entropy: Tensor | None = None  # [T, N], of the gates


class Persistence(nn.Module):
    """The last observed values on the targets' scale, which every network's output is added to."""

    gain: Tensor
    shift: Tensor

    def __init__(self, sizes: Sizes, gain: Tensor, shift: Tensor) -> None:
        super().__init__()
        self.sizes = sizes
        self.register_buffer("gain", gain)
        self.register_buffer("shift", shift)

    def forward(self, history: Tensor, change: Tensor) -> Tensor:
        """history [..., V, W], change [..., horizons · outputs] → [..., horizons, outputs]"""
        last = history[..., -1] * self.gain + self.shift
        last = F.pad(last, (0, self.sizes.outputs - self.sizes.variables))
        return last[..., None, :] + torch.unflatten(change, -1, (self.sizes.horizons, self.sizes.outputs))


def split_features(features: Tensor, sizes: Sizes) -> tuple[Tensor, Tensor]:
    """[..., F] → history [..., V, W] and the static features."""
    count = sizes.variables * sizes.window
    return torch.unflatten(features[..., :count], -1, (sizes.variables, sizes.window)), features[..., count:]


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, outputs))


def _projection(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, outputs), nn.GELU(), nn.LayerNorm(outputs))


class History(nn.Module):
    """Two convolutions over a node's window, averaged over its steps."""

    def __init__(self, variables: int, width: int) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            nn.Conv1d(variables, 32, 3, padding=1), nn.GELU(), nn.Conv1d(32, 64, 3, padding=1), nn.GELU()
        )
        self.out = nn.Linear(64, width)

    def forward(self, history: Tensor) -> Tensor:
        """[B, V, W] → [B, D]"""
        encoded: Tensor = self.out(self.convolutions(history).mean(dim=-1))
        return encoded


class Column(nn.Module):
    """A GRU from the ground up, then a residual MLP and self-attention over the levels."""

    def __init__(self, channels: int, hidden: int, width: int) -> None:
        super().__init__()
        self.embed = nn.Linear(channels, hidden)
        self.gru = nn.GRU(hidden, hidden)
        self.mlp, self.mlp_norm = _mlp(hidden, hidden, hidden), nn.LayerNorm(hidden)
        self.attention, self.attention_norm = nn.MultiheadAttention(hidden, HEADS), nn.LayerNorm(hidden)
        self.out = _projection(hidden, width)

    def forward(self, column: Tensor) -> Tensor:
        """[Z, B, C] → [B, D]"""
        if not column.is_cpu:
            pooled = self._pool(self.gru(self.embed(column))[0])
        else:
            parts = torch.split(column, max(1, CPU_ROWS // len(column)), dim=1)
            pooled = torch.cat([self._pool(self._rise(part)) for part in parts])
        encoded: Tensor = self.out(pooled)
        return encoded

    def _rise(self, column: Tensor) -> Tensor:
        """The embedding and the GRU's input layer are both linear. As one, they have only C inputs."""
        inward, recurrent, inward_bias, recurrent_bias = self.gru.parameters()
        weight, bias = inward @ self.embed.weight, inward @ self.embed.bias + inward_bias
        states = [column.new_zeros(column.shape[1], self.gru.hidden_size)]
        for level in column:
            states.append(torch.gru_cell(level, states[-1], weight, recurrent, bias, recurrent_bias))
        return torch.stack(states[1:])

    def _pool(self, states: Tensor) -> Tensor:
        states = self.mlp_norm(states + self.mlp(states))
        attended, _ = self.attention(states, states, states, need_weights=False)
        pooled: Tensor = self.attention_norm(states + attended).mean(dim=0)
        return pooled


class Block(nn.Module):
    """m = W0·h + b + Σ_r W_r·mean_r(h) + mean(e), then h + Dropout(LayerNorm(GELU(m))).

    W_r = Σ_k mix[k, r] · bases[k].
    """

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.own = nn.Linear(width, width)
        self.bases = nn.Parameter(
            torch.stack([nn.init.xavier_uniform_(torch.empty(width, width)) for _ in range(BASES)])
        )
        self.mix = nn.Parameter(nn.init.xavier_uniform_(torch.empty(BASES, len(Edge))))
        self.update = nn.Sequential(nn.GELU(), nn.LayerNorm(width), nn.Dropout(dropout))

    def forward(self, h: Tensor, means: Tensor, embedded: Tensor) -> Tensor:
        # Mixing the four means first leaves one product a basis, not one a type or one an edge.
        message = (self.own(h) + embedded).flatten(0, 1)
        mixtures = torch.tensordot(self.mix, means.flatten(1, 2), dims=1)
        for mixed, basis in zip(mixtures, self.bases, strict=True):
            message = torch.addmm(message, mixed, basis)
        updated: Tensor = (h + self.update(message).view_as(h)).clamp(-LIMIT, LIMIT)
        return updated


class Magma(nn.Module):
    """Encodes each node, then mixes graph experts of different depths by gates of the node's own."""

    temperature: Tensor

    def __init__(
        self, sizes: Sizes, persistence: Persistence, width: int = 256, dropout: float = 0.05
    ) -> None:
        """The inner sizes scale with `width`, which must be a multiple of 8."""
        super().__init__()
        self.sizes, self.persistence = sizes, persistence
        self.history = History(sizes.variables, width)
        self.static = _projection(sizes.features + sizes.variables * (2 - sizes.window), width)
        self.column = Column(sizes.channels, width // 2, width) if sizes.channels else None
        self.gamma = _mlp(width, width // 4, 1) if sizes.channels else None
        self.regime = _mlp(width, width // 2, 1) if sizes.regime else None
        self.regime_gain = nn.Parameter(torch.ones(())) if sizes.regime else None
        self.router = _mlp(width + sizes.regime, width // 2, len(DEPTHS))
        self.edge_types = nn.Parameter(0.02 * torch.randn(len(Edge), width))
        self.experts = nn.ModuleList(
            nn.Sequential(*(Block(width, dropout) for _ in range(n))) for n in DEPTHS
        )
        self.heads = nn.Linear(width, sizes.horizons * sizes.outputs)  # a block of rows for each horizon
        self.register_buffer("temperature", torch.ones(()), persistent=False)  # of the gates, in training

    def forward(self, features: Tensor, column: Tensor, lattice: Lattice) -> Output:
        """features [T, N, F], column [T, C, Z, N]"""
        return self.relate(features, self.encode_column(column), lattice)

    def encode_column(self, column: Tensor) -> Tensor:
        """[T, C, Z, N] → γ · column, [T, N, D]. It is most of the work, and the same whatever the edges."""
        if self.column is None or self.gamma is None:
            return column.new_zeros(len(column), 1, 1)
        encoded = self.column(column.permute(2, 0, 3, 1).flatten(1, 2))
        scaled = (0.5 + 1.5 * self.gamma(encoded).sigmoid()) * encoded
        return torch.unflatten(scaled, 0, (len(column), -1))

    def relate(self, features: Tensor, column: Tensor, lattice: Lattice) -> Output:
        """The rest of the network, from the features and the encoded column."""
        history, static = split_features(features, self.sizes)
        last = history[..., -1]
        h = self.static(torch.cat([static, last, last - history[..., -2]], dim=-1))
        h = (h + self.history(history.flatten(0, 1)).view_as(h) + column).clamp(-LIMIT, LIMIT)

        logit, routed = None, h
        if self.regime is not None:
            logit = self.regime(h).float()
            routed = torch.cat([h, self.regime_gain * logit.sigmoid()], dim=-1)
            logit = logit[..., 0]
        log_gates = (self.router(routed).float() / (self.temperature if self.training else 1)).log_softmax(-1)
        gates = log_gates.exp()

        mixed = sum(gates[..., k, None] * state for k, state in enumerate(self._experts(h, lattice)))
        return Output(self.persistence(history, self.heads(mixed)), logit, -(gates * log_gates).sum(dim=-1))

    def _experts(self, h: Tensor, lattice: Lattice) -> list[Tensor]:
        embedded = lattice.shares().to(self.edge_types.dtype) @ self.edge_types
        first_means = lattice.means(h)  # every expert starts from h
        states = []
        for expert in self.experts:
            state = h
            for block in expert.children():
                state = block(state, first_means if state is h else lattice.means(state), embedded)
            states.append(state)
        return states

"""CLCRN (Lin et al., AAAI 2022): a recurrent encoder and decoder on a kernel learned from local geometry.

Shapes: B samples, T hours in, H hours out, N stations, F features, Q outputs, U width, V kernel powers.
Signals are [B, N, channels]. gru.py has the equations of a step.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from campaign_models.graphs import Array, Geometry, LocalMap, local_geometry, to_scale
from campaign_models.gru import Cell, Recurrence, Weights, spread

LEAST_WEIGHT = 0.01  # of an edge in a kernel that is kept positive


class EdgeNorm(nn.Module):
    """Batch normalisation over the edges. Values are [N, N, channels], and `edges` marks the real ones."""

    mean: Tensor
    var: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(channels))
        self.shift = nn.Parameter(torch.zeros(channels))
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("var", torch.ones(channels))

    def forward(self, z: Tensor, edges: Tensor, stored: bool, updates: int) -> Tensor:
        mean, var = self.mean, self.var
        if not stored:
            count = edges.sum()
            share = edges[..., None] / count
            mean = (share * z).sum((0, 1))
            var = (share * (z - mean).square()).sum((0, 1))
            if updates:  # that many moves of a tenth of the way, at once
                self.mean.lerp_(mean.detach(), 1 - 0.9**updates)
                self.var.lerp_(var.detach() * count / (count - 1), 1 - 0.9**updates)
        return self.scale * (z - mean) * (var + 1e-5).rsqrt() + self.shift


class Kernel(nn.Module):
    """The matrix M [N, N] that every graph filter of the model uses."""

    edges: Tensor
    features: Tensor
    decay: Tensor
    gain: Tensor

    def __init__(self, geometry: Geometry, widths: Sequence[int], intended: bool, positive: bool) -> None:
        super().__init__()
        self.positive = positive
        self.mlp = nn.ModuleList(nn.Linear(*pair) for pair in itertools.pairwise([4, *widths]))
        self.norms = nn.ModuleDict({str(s): EdgeNorm(widths[s]) for s in range(1, len(widths))})
        self.mlp_out = nn.Linear(widths[-1], 1)
        self.query = nn.Linear(2, 8)
        self.key = nn.Linear(2, 8)

        stations = len(geometry.neighbours)

        def dense(values: Array) -> Tensor:
            table = np.zeros((stations, stations, *values.shape[2:]))
            table[np.arange(stations)[:, None], geometry.neighbours] = values
            return torch.tensor(table, dtype=torch.get_default_dtype())

        # The authors' program exchanges distance and angle ratio on their way into the layer.
        decay, gain = (geometry.distance, geometry.ratio) if intended else (geometry.ratio, geometry.distance)
        self.register_buffer("edges", dense(np.ones_like(decay)), persistent=False)
        self.register_buffer("features", dense(geometry.features), persistent=False)
        self.register_buffer("decay", dense(decay), persistent=False)
        self.register_buffer("gain", dense(gain) + torch.eye(stations), persistent=False)

    def forward(self, stored: bool, updates: int = 0) -> Tensor:
        """With the `stored` statistics, or the current ones, to which the stored move `updates` times."""
        # Features barely vary over a region, so reduced precision would erase them.
        with torch.autocast(self.gain.device.type, enabled=False):
            z: Tensor = self.mlp[0](self.features.tanh())
            for s, norm in self.norms.items():
                z = norm(self.mlp[int(s)](z).tanh(), self.edges, stored, updates).tanh()
            z = self.mlp_out(z).squeeze(-1)
            weight = nn.functional.softplus(z) + LEAST_WEIGHT if self.positive else z.relu()
            centre, offset = self.features.chunk(2, dim=-1)
            rate: Tensor = (self.query(centre) * self.key(centre + offset)).sum(-1).abs()
            return weight * (-rate * self.decay).exp() * self.gain


class Layer(nn.Module):
    """A gated recurrent unit whose maps read Φ([input ; state]), where Φ(v) = [M v ; M^∘2 v ; ...]."""

    def __init__(self, inputs: int, width: int, powers: int) -> None:
        super().__init__()
        self.inputs, self.width = inputs, width
        self.gate = nn.Linear(powers * (inputs + width), 2 * width)
        self.cand = nn.Linear(powers * (inputs + width), width)
        self.cell = Cell()

    def forward(self, powers: Tensor, state: Tensor, steps: int) -> Recurrence:
        """The layer, ready to take that many steps from `state`."""
        joined = torch.cat([self.gate.weight, self.cand.weight]).T
        joined = joined.view(-1, self.inputs + self.width, 3 * self.width)
        on_input, on_state = (
            part.flatten(0, 1)[None] for part in torch.split(joined, [self.inputs, self.width], dim=1)
        )
        bias = torch.cat([self.gate.bias, self.cand.bias])[None, None]
        weights = Weights(powers, bias, on_input, *torch.split(on_state, 2 * self.width, dim=-1))
        return Recurrence(self.cell, weights, state, steps)


class CLCRN(nn.Module):
    """Maps x [B, T, N, F] to y [B, H, N, Q].

    `kernel="intended"` decays with distance and scales by angle ratio, as the paper does. `batch_statistics`
    evaluates with the kernel that was trained; its statistics are of the geometry, so no data leaks.
    `scaled` measures that geometry in the network's own units. `positive` replaces the ReLU that ends the
    kernel, which can shut a station, or all of them, off from the inputs for good.
    """

    node: Tensor

    def __init__(
        self,
        lonlat: ArrayLike,
        features: int,
        horizon: int = 48,
        outputs: int = 1,
        *,
        width: int = 32,
        layers: int = 2,
        embedding: int = 16,
        powers: int = 2,
        neighbours: int = 25,
        mlp: Sequence[int] = (4, 8),
        kernel: Literal["published", "intended"] = "published",
        local_map: LocalMap = "plain",
        batch_statistics: bool = False,
        scaled: bool = False,
        positive: bool = False,
    ) -> None:
        super().__init__()
        if neighbours < 2 or len(mlp) < 2:
            raise ValueError("CLCRN needs at least 2 neighbours, and at least 2 widths in mlp.")
        if kernel not in ("published", "intended") or local_map not in ("plain", "horizon"):
            raise ValueError(
                "CLCRN's kernel is 'published' or 'intended'; its local_map 'plain' or 'horizon'."
            )
        self.horizon, self.powers, self.batch_statistics = horizon, powers, batch_statistics
        geometry = local_geometry(lonlat, neighbours, local_map)
        self.kernel = Kernel(to_scale(geometry) if scaled else geometry, mlp, kernel == "intended", positive)
        self.register_buffer("node", torch.randn(len(geometry.neighbours), embedding))  # never trained
        self.lift = nn.Linear(features, embedding)
        self.mix = nn.Linear(2 * embedding + features, width)
        self.encoder = nn.ModuleList(Layer(width, width, powers) for _ in range(layers))
        self.decoder = nn.ModuleList(Layer(width if n else outputs, width, powers) for n in range(layers))
        self.head = nn.Linear(width, outputs)

    @torch.no_grad()
    def live_entries(self) -> int:
        """How many entries of the training kernel are positive. With none, the model ignores its input."""
        return int((self.kernel(stored=False) > 0).sum())

    def embed(self, x: Tensor) -> Tensor:
        """mix([lift(x) ; node ; x]), as one map and a bias for each station."""
        embedding = self.lift.out_features
        on_lift, on_node, on_x = torch.split(self.mix.weight, [embedding, embedding, x.shape[-1]], dim=1)
        bias = self.mix.bias + on_lift @ self.lift.bias + self.node @ on_node.T
        return x @ (on_lift @ self.lift.weight + on_x).T + bias

    def forward(self, x: Tensor) -> Tensor:
        batch, history, stations, _ = x.shape
        # The authors rebuild the kernel in every filter, and move the stored statistics each time.
        rebuilds = 2 * len(self.encoder) * (history + self.horizon) if self.training else 0
        kernel = self.kernel(stored=not (self.training or self.batch_statistics), updates=rebuilds)
        powers = torch.stack([kernel**p for p in range(1, self.powers + 1)], dim=1).flatten(0, 1)

        hours = self.embed(x.transpose(0, 1)).flatten(0, 1)
        signals = spread(powers, hours).view(history, batch, stations, -1)
        zero = signals.new_zeros(batch, stations, self.head.in_features)
        encoder = [layer(powers, zero, history) for layer in self.encoder]
        for signal in signals:
            for layer in encoder:
                signal = layer(signal)

        starts = [layer.state for layer in encoder]
        decoder = [layer(powers, h, self.horizon) for layer, h in zip(self.decoder, starts, strict=True)]
        # Each hour's input is the last hour's output. Φ is linear, so Φ(head(h)) follows from Φ(h).
        spread_bias = spread(powers, self.head.bias.expand(batch, stations, -1)).view(-1, len(self.head.bias))
        signal, states = torch.zeros_like(spread_bias), []
        for _ in range(self.horizon):
            signal = signal.view(batch, stations, -1)
            for layer in decoder:
                signal = layer(signal)
            signal = torch.addmm(spread_bias, signal.view(len(spread_bias), -1), self.head.weight.T)
            states.append(decoder[-1].state)
        y: Tensor = self.head(torch.stack(states, dim=1))
        return y

"""AGCRN (Bai et al., NeurIPS 2020): a recurrent network on a learned graph, with weights for each station.

Shapes: B samples, T hours in, H hours out, N stations, F features, Q outputs, U width, K supports.
Signals are [B, N, channels]. gru.py has the equations of a step.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn

from campaign_models.gru import Cell, Recurrence, Weights, spread


class Filter(nn.Module):
    """A pool of weights, from which each station mixes its own by its embedding."""

    def __init__(self, embedding: int, supports: int, inputs: int, width: int, outputs: int) -> None:
        super().__init__()
        self.parts = [inputs, width]
        self.weight = nn.Parameter(torch.empty(embedding, supports, inputs + width, outputs))
        self.bias = nn.Parameter(torch.empty(embedding, outputs))

    def pools(self) -> list[Tensor]:
        """The bias, and the weights on the input and on the state: each [embedding, rows, outputs]."""
        return [self.bias[:, None], *(part.flatten(1, 2) for part in torch.split(self.weight, self.parts, 2))]


class Layer(nn.Module):
    """A gated recurrent unit in which every station has weights of its own."""

    def __init__(self, embedding: int, supports: int, inputs: int, width: int) -> None:
        super().__init__()
        self.gate = Filter(embedding, supports, inputs, width, 2 * width)
        self.cand = Filter(embedding, supports, inputs, width, width)
        self.cell = Cell()

    def forward(self, node: Tensor, supports: Tensor, state: Tensor, steps: int) -> Recurrence:
        """The layer, ready to take that many steps from `state`."""
        bias, on_input, on_state = zip(self.gate.pools(), self.cand.pools(), strict=True)
        pools = torch.cat(bias, dim=-1), torch.cat(on_input, dim=-1), *on_state
        weights = Weights(supports, *(torch.tensordot(node, pool, dims=1) for pool in pools))
        return Recurrence(self.cell, weights, state, steps)


class AGCRN(nn.Module):
    """Maps x [B, T, N, F] to y [B, H, N, Q]."""

    def __init__(
        self,
        stations: int,
        features: int,
        horizon: int = 48,
        outputs: int = 1,
        *,
        width: int = 64,
        layers: int = 2,
        embedding: int = 10,
        supports: int = 2,
    ) -> None:
        super().__init__()
        if supports < 2:
            raise ValueError(f"AGCRN needs at least 2 supports, not {supports}.")
        self.horizon, self.support_count = horizon, supports
        self.node = nn.Parameter(torch.empty(stations, embedding))
        self.layers = nn.ModuleList(
            Layer(embedding, supports, width if number else features, width) for number in range(layers)
        )
        self.head = nn.Linear(width, horizon * outputs)

        for name, weight in self.named_parameters():
            if not name.startswith("head."):
                nn.init.xavier_uniform_(weight)
        # The authors' head is a convolution with a kernel of U taps, which gives this bound.
        nn.init.xavier_uniform_(self.head.weight[:, None])
        nn.init.uniform_(self.head.bias)

    def supports(self) -> Tensor:
        """Chebyshev polynomials of the learned graph, [K, N, N]."""
        with torch.autocast(self.node.device.type, enabled=False):
            graph = (self.node @ self.node.T).relu().softmax(1)
            terms = [torch.eye(len(graph), dtype=graph.dtype, device=graph.device), graph]
            while len(terms) < self.support_count:
                terms.append(2 * graph @ terms[-1] - terms[-2])
        return torch.stack(terms)

    def forward(self, x: Tensor) -> Tensor:
        batch, history, stations, _ = x.shape
        supports = self.supports().transpose(0, 1).flatten(0, 1)
        signals = spread(supports, x.transpose(0, 1).flatten(0, 1)).view(history, batch, stations, -1)
        zero = signals.new_zeros(batch, stations, self.head.in_features)
        layers = [layer(self.node, supports, zero, history) for layer in self.layers]
        for signal in signals:
            for layer in layers:
                signal = layer(signal)
        y: Tensor = self.head(layers[-1].state)
        return y.view(*y.shape[:2], self.horizon, -1).transpose(1, 2)

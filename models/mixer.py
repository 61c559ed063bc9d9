"""A small forecaster that is quick to train on a CPU, and the example of bringing your own model.

Name it in a manifest as `model: campaign_models.mixer:Mixer`. A model is any nn.Module that takes the five
sizes as keywords and maps x [B, T, N, F] to y [B, H, N, Q]. This one imports nothing but torch, so a copy
in your own folder is a place to start.

Shapes: B samples, T hours in, H hours out, N stations, F features, Q outputs, K mixtures, S summaries.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn

PATTERNS = 3  # over the stations, in which the network's state moves the forecast directly


def _trends(history: int, summaries: int) -> Tensor:
    """[S, T]: weights that give the last hour, and then the changes over ever longer spans before it."""
    age = torch.arange(history - 1, -1, -1)
    centres = torch.linspace(0, 1, summaries)[:, None] ** 2 * (history - 1)
    widths = 0.3 + 0.5 * torch.arange(summaries)[:, None]
    means = (-(((age - centres) / widths) ** 2)).softmax(1)
    return torch.cat([means[:1], means[:-1] - means[1:]])


class Standardise(nn.BatchNorm1d):
    """Batch normalisation that also takes the single sample that can end an epoch."""

    def forward(self, input: Tensor) -> Tensor:
        batch = self.training and len(input) > 1
        return nn.functional.batch_norm(
            input, self.running_mean, self.running_var, self.weight, self.bias, training=batch
        )


class Mixer(nn.Module):
    """One MLP reads the weather over the whole network, and a smaller one adapts it to each station."""

    def __init__(
        self,
        stations: int,
        features: int,
        history: int,
        horizon: int,
        outputs: int,
        *,
        width: int = 256,
        station_width: int = 64,
        mixtures: int = 8,
        summaries: int = 4,
        dropout: float = 0.35,
    ) -> None:
        super().__init__()
        self.horizon = horizon
        per_station, answers = summaries * features, horizon * outputs
        self.over_time = nn.Parameter(_trends(history, summaries))
        self.contrasts = nn.Parameter(torch.randn(mixtures - 1, stations) / stations**0.5)
        self.network = nn.Sequential(
            # Pressure differs little between stations, yet that difference drives the wind.
            Standardise(mixtures * per_station),
            nn.Dropout(dropout),
            nn.Linear(mixtures * per_station, width),
            nn.GELU(),
            nn.Dropout(dropout),
            nn.Linear(width, width),
            nn.GELU(),
            nn.Dropout(dropout),
        )
        self.from_own = nn.Linear(per_station, station_width)
        self.from_network = nn.Linear(width, station_width)
        self.embedding = nn.Parameter(0.1 * torch.randn(stations, station_width))
        self.patterns = nn.Parameter(0.1 * torch.randn(stations, PATTERNS))
        self.patterns.data[:, 0] = 1
        self.local = nn.Linear(per_station + station_width, answers)
        self.shared = nn.Linear(width, PATTERNS * answers)
        for weight in (*self.local.parameters(), *self.shared.parameters()):
            nn.init.zeros_(weight)

    def forward(self, x: Tensor) -> Tensor:
        batch, _, stations, features = x.shape
        own = (self.over_time @ x.flatten(2)).view(batch, -1, stations, features)
        own = own.transpose(1, 2).flatten(2)  # [B, N, S·F]
        # The mean over the stations, and learned differences between them, such as west less east.
        differences = (self.contrasts - self.contrasts.mean(1, keepdim=True)) @ own
        state = self.network(torch.cat([own.mean(1, keepdim=True), differences], dim=1).flatten(1))
        hidden = (self.from_own(own) + self.from_network(state)[:, None] + self.embedding).relu()
        shared = self.patterns @ self.shared(state).view(batch, PATTERNS, -1)
        y: Tensor = self.local(torch.cat([own, hidden], dim=-1)) + shared
        return y.view(batch, stations, self.horizon, -1).transpose(1, 2)

"""MaGMA's loss. A row is a node; forecasts and targets are [rows, horizons, outputs], NaN where masked."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from campaign_jobs.training.device import sent
from campaign_models.magma import Output

CORRELATION, REGIME, ENTROPY, SMOOTHNESS = 0.03, 0.15, 0.001, 0.01
FEWEST_ROWS = 64  # for a correlation matrix


def horizon_loss(forecast: Tensor, targets: Tensor, storm: Tensor, weights: Tensor) -> Tensor:
    """Σ L_H: the weighted squared error, doubled on storm rows, as a mean over each horizon's valid rows."""
    valid = ~targets[..., 0].isnan()
    error = ((forecast - targets.nan_to_num()).square() * weights).mean(dim=-1) * (1 + storm[:, None].float())
    return ((error * valid).sum(dim=0) / valid.sum(dim=0).clamp(min=1)).sum()


def _correlations(rows: Tensor, share: Tensor) -> Tensor:
    """Of the columns of `rows`, in which each row has its `share` [rows, 1]."""
    centred = rows - (share * rows).sum(dim=0)
    unit = centred * ((share * centred.square()).sum(dim=0) + 1e-8).rsqrt()
    return unit.T @ (share * unit)


def correlation_loss(forecast: Tensor, targets: Tensor) -> Tensor:
    """The distance between the outputs' correlations in forecasts and in targets, both [rows, outputs]."""
    # Masked rows are weighted by 0. Leaving them out would make the host wait for their number.
    valid = ~targets[:, :1].isnan()
    count = valid.sum()
    share = valid.to(targets.dtype) / count.clamp(min=1)
    distance = F.mse_loss(_correlations(forecast, share), _correlations(targets.nan_to_num(), share))
    return distance * (count >= FEWEST_ROWS)


def smoothness(forecast: Tensor, shuffle: bool) -> Tensor:
    """The mean squared step between shuffled rows, or without `shuffle` its expected value."""
    if len(forecast) < 2:
        return forecast.new_zeros(())
    if shuffle:
        steps = forecast[torch.randperm(len(forecast), device=forecast.device)].diff(dim=0)
        return steps.square().mean(dim=(0, 2)).sum()
    return 2 * forecast.var(dim=0).mean(dim=-1).sum()


def oversample(storm: Tensor, share: float) -> Tensor:
    """The rows that the loss sees: each once, or a draw with `share` storm rows where those are rarer."""
    stormy, calm = storm.nonzero()[:, 0], (~storm).nonzero()[:, 0]
    wanted = round(share * len(storm))
    if not 0 < len(stormy) < wanted:
        return torch.arange(len(storm), device=storm.device)
    drawn = torch.randint(len(stormy), (wanted,), device=storm.device)
    kept = torch.randperm(len(calm), device=storm.device)[: len(storm) - wanted]
    return torch.cat([stormy[drawn], calm[kept]])


def total_loss(
    output: Output, targets: Tensor, storm: Tensor, weights: Tensor, share: float | None
) -> Tensor:
    """The loss of an output [T, N, ...]. `share` is the storm share in training, and None in evaluation.

    A network without gates is a baseline, and has the horizon terms alone. Give `storm` on the host,
    which then chooses the rows without waiting for the card.
    """
    forecast, targets, storm = output.forecast.flatten(0, 1), targets.flatten(0, 1), storm.flatten()
    if output.entropy is None:
        return horizon_loss(forecast, targets, sent(storm, forecast.device), weights)
    rows = oversample(storm, share or 0.0)
    rows, storm = sent(rows, forecast.device), sent(storm[rows], forecast.device)
    forecast, targets = forecast[rows], targets[rows]
    middle = forecast.shape[1] // 2
    loss = (
        horizon_loss(forecast, targets, storm, weights)
        + CORRELATION * correlation_loss(forecast[:, middle], targets[:, middle])
        - ENTROPY * output.entropy.flatten()[rows].mean()
        + SMOOTHNESS * smoothness(forecast, shuffle=share is not None)
    )
    if output.logit is not None:
        loss = loss + REGIME * F.binary_cross_entropy_with_logits(output.logit.flatten()[rows], storm.float())
    return loss

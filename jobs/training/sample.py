"""A small network on made-up numbers, with which `campaign doctor --job` takes a card through the trial."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

from campaign import Run, Trial
from campaign_jobs.training import trial as trials
from campaign_jobs.training.params import TrainingParams

ROWS, WIDTH = 4096, 128


def train(run: Run) -> Generator[None, None, dict[str, float]]:
    import torch
    from torch import nn

    from campaign_jobs.training.trainer import Trainer

    trainer = Trainer(run, TrainingParams(**run.params))
    x, rows = torch.linspace(-3, 3, ROWS, device=trainer.device)[:, None], torch.arange(ROWS)
    model = trainer.build(
        lambda: nn.Sequential(
            nn.Linear(1, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, 1)
        )
    )

    def loss(batch: torch.Tensor) -> torch.Tensor:
        error: torch.Tensor = model(x[batch]) - x[batch].sin()
        return error.square().mean()

    fit = yield from trainer.fit(model, loss, train=rows[0::2], val=rows[1::2])
    return {"val_loss": fit.val_loss} if fit else {}


def trial(run: Trial) -> dict[str, Any]:
    run.function = f"{__name__}:train"
    return trials.trial(run)

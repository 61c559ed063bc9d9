"""The study's networks by name, and how one is fitted."""

from __future__ import annotations

from collections.abc import Callable, Generator

import numpy as np
import torch
from torch import Tensor, nn

from campaign import Run
from campaign_jobs.cities.samples import Samples
from campaign_jobs.cities.task import CityParams, ForecastParams
from campaign_jobs.tables.columns import Floats
from campaign_jobs.training.trainer import Fit, Trainer
from campaign_models.kan import KAN
from campaign_models.recurrent import Bidirectional, Ensemble, Recurrent
from campaign_models.tkan import TKAN


def build(name: str, inputs: int = 10, window: int = 14, hidden: int = 94, units: int = 1) -> nn.Module:
    makers: dict[str, Callable[[], nn.Module]] = {
        "lstm": lambda: Recurrent("lstm", inputs, hidden=hidden),
        "gru": lambda: Recurrent("gru", inputs, hidden=hidden),
        "bilstm": lambda: Bidirectional("lstm", inputs, hidden=hidden),
        "bigru": lambda: Bidirectional("gru", inputs, hidden=hidden),
        "ensemble": lambda: Ensemble(makers[member]() for member in ("lstm", "gru", "bilstm", "bigru")),
        "kan": lambda: KAN(inputs, window),
        "kan-lag1": lambda: KAN(inputs, 1),
        "tkan": lambda: TKAN(inputs, units=units),
        "tkan-silu": lambda: TKAN(inputs, [3], 1, "silu", units),
        "tkan-gelu": lambda: TKAN(inputs, [3], 1, "gelu", units),
        "tkan-mish": lambda: TKAN(inputs, [3], 1, "mish", units),
    }
    return makers[name]()


def fit_network(
    run: Run, params: CityParams, samples: Samples, column: int
) -> Generator[None, None, tuple[Floats, Fit] | None]:
    """The scaled forecasts of the test days, or None if the run was asked to stop."""
    trainer = Trainer(run, params)
    parts = (samples.train, samples.val, samples.test)
    days = np.concatenate(parts)
    if isinstance(params, ForecastParams):
        inputs = samples.windows(days)
        sizes = (inputs.shape[2], params.window, params.hidden, params.units)
        model = trainer.build(lambda: build(params.model, *sizes))
    else:  # not a forecast: the inputs are the other columns of the target's own day
        inputs = np.delete(samples.scaled[days], column, axis=1)[:, None]
        model = trainer.build(lambda: build("kan-lag1", inputs.shape[2]))
    x, y = (
        torch.tensor(values, dtype=torch.float32, device=trainer.device)
        for values in (inputs, samples.scaled[days, column, None])
    )
    train, val, test = torch.split(torch.arange(len(days)), [len(part) for part in parts])

    def loss(rows: Tensor) -> Tensor:
        return nn.functional.mse_loss(model(x.index_select(0, rows)), y.index_select(0, rows))

    fit = yield from trainer.fit(model, loss, train, val)
    if fit is None:
        return None
    return trainer.predict(model, lambda rows: model(x[rows]), test)[:, 0].double().cpu().numpy(), fit

"""A small regression task with dropout and batch statistics, for the trainer's tests."""

import torch
from torch import nn

from campaign_jobs.training.params import TrainingParams
from campaign_jobs.training.trainer import Trainer

X = torch.randn(60, 3, generator=torch.Generator().manual_seed(0))
Y = X.sum(1, keepdim=True).sin()
TRAIN, VAL = torch.arange(44), torch.arange(44, 60)
PARAMS = {"lr": 0.02, "batch_size": 8, "max_epochs": 3, "clip": 1.0, "lr_milestones": [2], "device": "cpu"}


def network():
    return nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.2), nn.Linear(8, 1))


def task(run, make=network, spoil=lambda loss, model: loss):
    """Returns the fit, the weights and a forecast as plain values, so that == compares every bit."""
    trainer = Trainer(run, TrainingParams(**PARAMS | run.params))
    model = trainer.build(make)
    x, y = X.to(trainer.device), Y.to(trainer.device)

    def loss(rows):
        return spoil((model(x[rows]) - y[rows]).square().mean(), model)

    fit = yield from trainer.fit(model, loss, TRAIN, VAL)
    if fit is None:
        return None
    weights = {name: value.tolist() for name, value in model.state_dict().items()}
    return fit, weights, trainer.predict(model, lambda rows: model(x[rows]), VAL).tolist()


def together(*tasks):
    """Run tasks in turns, as a worker does. Gives each one's result or exception."""
    results = {}
    while len(results) < len(tasks):
        for number, running in enumerate(tasks):
            if number not in results:
                try:
                    next(running)
                except StopIteration as end:
                    results[number] = end.value
                except Exception as error:
                    results[number] = error
    return [results[number] for number in range(len(tasks))]


def stop_after(checks):
    answers = iter([False] * checks)
    return lambda: next(answers, True)

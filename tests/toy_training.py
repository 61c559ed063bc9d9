"""A small regression task with dropout and batch statistics, for the trainer's tests."""

import os
import time

import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

from campaign import Trial, replacing
from campaign_jobs.training.params import TrainingParams
from campaign_jobs.training.trainer import Trainer

X = torch.randn(60, 3, generator=torch.Generator().manual_seed(0))
Y = X.sum(1, keepdim=True).sin()
TRAIN, VAL = torch.arange(44), torch.arange(44, 60)
PARAMS = {"lr": 0.02, "batch_size": 8, "max_epochs": 3, "clip": 1.0, "lr_milestones": [2], "device": "cpu"}


def network():
    return nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.2), nn.Linear(8, 1))


def task(run, make=network, spoil=lambda loss, model: loss, **options):
    """Returns the fit, the weights and a forecast as plain values, so that == compares every bit."""
    trainer = Trainer(run, TrainingParams(**PARAMS | run.params))
    model = trainer.build(make)
    x, y = X.to(trainer.device), Y.to(trainer.device)

    def loss(rows):
        return spoil((model(x[rows]) - y[rows]).square().mean(), model)

    fit = yield from trainer.fit(model, loss, TRAIN, VAL, **options)
    if fit is None:
        return None
    weights = {name: value.tolist() for name, value in model.state_dict().items()}
    return fit, weights, trainer.predict(model, lambda rows: model(x[rows]), VAL).tolist()


SHARED = []


def with_a_global(run):
    """A task whose seeds disturb each other in one process."""
    SHARED[:] = [run.seed]
    return task(run, spoil=lambda loss, model: loss + SHARED[0])


def with_a_schedule(run):
    """A task whose loss changes, in Python, after epoch 20."""
    epochs = []
    return task(run, spoil=lambda loss, model: loss * (1 + (epochs[-1] > 20)), before_epoch=epochs.append)


def asleep(run):
    with replacing(run.cache / "pid") as temporary:
        temporary.write_text(str(os.getpid()))
    time.sleep(600)


def trial_run(folder, params, should_stop=lambda: False, **facts):
    """What a worker gives a trial."""
    run = Trial(params, 1, folder / "trial", cache=folder / "cache", should_stop=should_stop)
    vars(run).update({"function": "toy_training:task", "most_seeds": 2} | facts)
    return run


def trace(work):
    """What a CUDA graph does, on a CPU: replay fixed operations on fixed tensors, with no Python between.

    Like a capture, it fails if the host reads a value.
    """
    operations = make_fx(work)()
    with torch.no_grad():
        output = torch.empty_like(operations())
    return torch.no_grad()(lambda: output.copy_(operations())), output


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

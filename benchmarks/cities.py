"""Time an epoch of each city model, and KAN and TKAN against their recursion written plainly.

python benchmarks/cities.py [--rounds 3]

The data is made up, with the study's 3,668 training and 395 validation windows. Times are the process's CPU
time on one thread, the least of several interleaved rounds.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from campaign import Run
from campaign_jobs.cities.networks import build
from campaign_jobs.training.params import TrainingParams
from campaign_jobs.training.trainer import Trainer, finish

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import plain_kan

RECURRENT = ("lstm", "gru", "bilstm", "bigru", "ensemble")
SPLINED = ("kan", "kan-lag1", "tkan", "tkan-silu", "tkan-gelu", "tkan-mish")
TRAIN, VAL = torch.arange(3668), torch.arange(3668, 4063)
X, Y = torch.rand(4063, 14, 10), torch.rand(4063, 1)
Forward = Callable[[Tensor], Tensor]


def epoch(model: nn.Module, forward: Forward) -> float:
    """One epoch through the trainer, with its batches, Adam and validation."""
    params = TrainingParams(max_epochs=1, eval_batch_size=512, device="cpu")
    marks = []

    def mark(*epoch: int) -> dict[str, float]:
        marks.append(time.process_time())
        return {}

    def loss(rows: Tensor) -> Tensor:
        return nn.functional.mse_loss(forward(X.index_select(0, rows)), Y.index_select(0, rows))

    with tempfile.TemporaryDirectory() as folder:
        finish(
            Trainer(Run({}, 0, folder), params).fit(model, loss, TRAIN, VAL, before_epoch=mark, extras=mark)
        )
    return marks[1] - marks[0]


def passes(model: nn.Module, forward: Forward) -> float:
    """An epoch's forward and backward passes alone."""
    weights, start = list(model.parameters()), time.process_time()
    for x, y in zip(X[:3668].split(64), Y[:3668].split(64), strict=True):
        torch.autograd.grad(nn.functional.mse_loss(forward(x), y), weights)
    return time.process_time() - start


def least(works: Sequence[Callable[[], float]], rounds: int) -> list[float]:
    return [min(times) for times in zip(*([work() for work in works] for _ in range(rounds)), strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)
    print("model       parameters  epoch (s)  ÷ lstm  plain (s)  plain ÷ ours: epoch  passes   difference")
    unit = 0.0
    for name in RECURRENT + SPLINED:
        model = build(name)
        ways: list[Forward] = [model, partial(plain_kan.forecast, model)]
        works = [partial(work, model, way) for work in (epoch, passes) for way in ways]
        ours, *others = least(works if name in SPLINED else works[:1], rounds * (3 if name[0] == "k" else 1))
        unit = unit or ours
        line = f"{name:10} {sum(p.numel() for p in model.parameters()):11,} {ours:10.3f} {ours / unit:7.2f}"
        if others:
            with torch.no_grad():
                difference = (ways[0](X[VAL]) - ways[1](X[VAL])).abs().max()
            line += f" {others[0]:10.3f} {others[0] / ours:20.1f} {others[2] / others[1]:7.1f}"
            line += f" {difference:12.1e}"
        print(line, flush=True)


if __name__ == "__main__":
    main()

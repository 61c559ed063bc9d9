"""One try of a trial: run the real task up to its `fit`, and train two very short epochs in one way.

The first epoch has every size of batch, and so every capture. The second is timed. It counts as the
run's last epoch, to show up any value that a schedule changes and a replay would not see.
"""

from __future__ import annotations

import hashlib
import inspect
import itertools
import math
import pkgutil
import time
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from campaign import Run, Trial
from campaign_jobs.training import accelerate
from campaign_jobs.training.trainer import Ready
from campaign_jobs.training.ways import Measured, NothingToTrain, Refused, TooLittleMemory, Way

MOST_TIMED_STEPS = 12
TIMED_SHARE = 0.005  # of a run's steps, at most
MOST_MEMORY = 0.8  # of the card's; scoring needs the rest


def refusal(error: Exception) -> Refused:
    """Why an error rules a way out."""
    traceback.print_exception(error)
    text = f"{type(error).__name__}: {error}".splitlines()[0]
    # cuBLAS, the driver and the host's allocator each raise a plain RuntimeError.
    words = ("out of memory", "ALLOC_FAILED", "can't allocate memory")
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or any(word in text for word in words):
        return TooLittleMemory("it ran out of memory")
    return Refused(f"it crashed ({text[:160]})")


def clock(device: torch.device) -> float:
    """Seconds, once the device has finished. A CPU counts only this process's time."""
    if device.type != "cuda":
        return time.process_time()
    torch.cuda.synchronize(device)
    return time.monotonic()


def _ready(run: Trial, way: Way, number: int) -> Ready:
    """Run the task up to its `fit`, as the `number`-th run of a process.

    Seeds alternate between two values, so that neighbouring runs differ and two references check them all.
    """
    own = Run(
        run.params,
        run.seed + number % 2,
        run.dir / f"{way.graphs}-{way.seeds}-{number}",
        cache=run.cache,
        gpus=run.gpus,
        way={"graphs": way.graphs, "rehearsal": True},
    )
    try:
        if inspect.isgenerator(task := pkgutil.resolve_name(run.function)(own)):
            _in_turns([task])
    except Ready as ready:
        return ready
    raise NothingToTrain


def _some(samples: Tensor, count: int, spread_out: bool) -> Tensor:
    """`count` of the samples. If `spread_out`, they are unlikely to lie all in one gap of the record."""
    return samples[:: max(1, len(samples) // count) if spread_out else 1][:count].contiguous()


def _in_turns(epochs: Sequence[Iterator[object]], turns: int | None = None) -> None:
    """Advance the generators in rotation, for so many `turns` or until all have ended."""
    for _ in itertools.islice(itertools.zip_longest(*epochs), turns):
        pass


def _digest(ready: Ready) -> str:
    history = ready.training.fit.history
    digest = hashlib.sha256(repr([history[0], history[-1]]).encode())
    for tensor in ready.training.changes:
        digest.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def _together(run: Trial, way: Way, numbers: range) -> Measured:
    began = time.monotonic()
    seeds = [_ready(run, way, number) for number in numbers]
    first, loading = seeds[0].training, time.monotonic() - began
    params, device, train, val = first.params, first.trainer.device, first.train, first.val
    size, eval_size = params.batch_size * params.accumulate, first.trainer.eval_batch_size
    steps = math.ceil(len(train) / size) * min(params.max_epochs, params.patience + 1)
    timed = max(1, min(MOST_TIMED_STEPS, int(TIMED_SHARE * steps), len(train) // size))

    def epochs(train_count: int, val_count: int) -> list[Iterator[None]]:
        for seed in seeds:
            seed.training.train = _some(train, train_count, seed.shuffled)
            seed.training.val = _some(val, val_count, seed.shuffled)
        first.lane.join()
        return [seed.epoch() for seed in seeds]

    times = [clock(device)]
    _in_turns(epochs(size + len(train) % size, eval_size + len(val) % eval_size))
    for seed in seeds:  # epochs are counted by their rows, so the next one is then the run's last
        seed.training.fit.history *= max(1, params.max_epochs - 1)
    second = epochs(timed * size, eval_size)
    times.append(clock(device))
    _in_turns(second, timed)
    times.append(clock(device))
    _in_turns(second)
    first.lane.join()
    return Measured(
        digests=[_digest(seed) for seed in seeds],
        on_card=accelerate.can_replay(device),
        steps=steps,
        start_seconds=loading + times[1] - times[0],
        step_seconds=max(times[2] - times[1], 1e-9) / timed / len(seeds),
    )


def rehearse(run: Trial, way: Way, reference: bool) -> Measured:
    """Measure a way. The `reference` has each of the two seeds alone, one after the other."""
    if reference:
        alone = [_together(run, way, range(n, n + 1)) for n in range(min(2, run.most_seeds))]
        digests = [digest for each in alone for digest in each.digests]
        return replace(alone[0], digests=digests, step_seconds=min(each.step_seconds for each in alone))
    measured = _together(run, way, range(way.seeds))
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        free, total = torch.cuda.mem_get_info()
        # What others hold on the card counts too.
        peak = total - free - torch.cuda.memory_reserved() + torch.cuda.max_memory_reserved()
        if peak > MOST_MEMORY * total:
            raise TooLittleMemory(f"it took {peak / total:.0%} of the card's memory")
    return measured

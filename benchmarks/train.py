"""Runs each station model's trial, then times the real regression task: eagerly, and in the trial's way.

    make bench-train ARGS="--data data/stations"
    make bench-train ARGS="--models stgode --set precision=bf16 --set compile=true"

The first epoch holds start-up and capture. The second, validation included, is timed and scaled to a whole
epoch. A GPU is timed by the clock, and a CPU by CPU time.
"""

import argparse
import contextlib
import multiprocessing
import os
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
import yaml

from campaign import Run, Trial
from campaign_jobs.stations import task
from campaign_jobs.stations.prepare import prepare
from campaign_jobs.stations.synthetic import synthetic_network
from campaign_jobs.stations.train import regression
from campaign_jobs.training.trial import trial

RUNS = {"agcrn": 50, "clcrn": 50, "mtgode": 50, "stgode": 40}  # in the full campaign
GOALS = {"agcrn": 0.7, "clcrn": 2.5, "mtgode": 0.8, "stgode": 2.5}  # seconds a run and epoch, on an H100


class TimedRun(Run):
    """Counts its epochs."""

    epochs = 0

    def log(self, values):
        self.epochs += 1


def apart(function, *arguments):
    """Call a function in a fresh process, as a worker does, with its printing hidden."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(quietly, function, *arguments).result()


def quietly(function, *arguments):
    with open(os.devnull, "w") as quiet, contextlib.redirect_stdout(quiet), contextlib.redirect_stderr(quiet):
        return function(*arguments)


def card():
    return torch.cuda.get_device_name() if torch.cuda.is_available() else ""


def peak_memory():
    if torch.cuda.is_initialized():
        return torch.cuda.max_memory_reserved()
    # getrusage would report the parent's peak.
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def second_epoch(params, way, scratch):
    """Seconds a run, and the peak bytes of the process."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    runs = [
        TimedRun(params, 42 + n, folder / str(n), cache=scratch / "cache", way=way)
        for n in range(way["seeds"])
    ]
    tasks, ends = {run: regression(run) for run in runs}, []
    for epoch in (1, 2):
        while behind := [run for run in runs if run.epochs < epoch]:
            for run in behind:
                next(tasks[run])
        ends.append(time.monotonic() if torch.cuda.is_initialized() else time.process_time())
    return (ends[1] - ends[0]) / len(runs), peak_memory()


def tried(params, seeds, scratch):
    run = Trial(params, 42, tempfile.mkdtemp(dir=scratch), cache=scratch / "cache")
    run.function, run.most_seeds = task.regression.function, seeds
    return trial(run)


def made_up_data(folder):
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from station_networks import write

    return write(folder, synthetic_network(stations=32))


def table(options, scratch):
    """Print the table, and return each model's way."""
    torch.set_num_threads(1)
    name = apart(card)  # this process must not start CUDA, or its forks could not
    stride, seeds = options.stride or (23 if name else 411), options.seeds or (10 if name else 3)
    source = options.data.absolute() if options.data else made_up_data(scratch / "data")
    split = prepare(source, scratch / "cache").split
    scale = len(split.starts("train", 1)) / len(split.starts("train", stride))
    extra = {key: yaml.safe_load(value) for key, value in (each.split("=", 1) for each in options.set)}

    def resolved(**given):
        return task.RegressionParams(data=source, **given).model_dump(mode="json")

    print(f"{name or 'One CPU thread'}, torch {torch.__version__}, {options.data or 'synthetic data'}.")
    print(f"Seconds a run and whole epoch, from every {stride}th window. {extra or ''}\n")
    print("| Model | Eager | Trial's way | Ratio | H100 goal | Peak MB | Trial (s) | The trial said |")
    print("|---" * 8 + "|")
    ways, totals = {}, [0.0, 0.0]
    for model in options.models:
        # A whole run is too long for a CPU, so its trial is of the short one.
        whole = resolved(model=model, **extra, **({} if name else {"stride": stride}))
        way = ways[model] = apart(tried, whole, seeds, scratch)
        short = {"model": model, "stride": stride, "max_epochs": 2}
        eager, _ = apart(second_epoch, resolved(**short), {"seeds": 1}, scratch)
        fast, memory = apart(second_epoch, resolved(**short | extra), way, scratch)
        times = f"{scale * eager:.2f} | {scale * fast:.2f} | {eager / fast:.1f} | {GOALS[model]}"
        print(
            f"| {model} | {times} | {memory / 1e6:,.0f} | {way['seconds']:.0f} | {way['summary']} |",
            flush=True,
        )
        totals = [
            total + RUNS[model] * scale * each for total, each in zip(totals, (eager, fast), strict=True)
        ]
    runs = sum(RUNS[model] for model in options.models)
    print(f"| {runs} runs | {totals[0]:,.0f} | {totals[1]:,.0f} | {totals[0] / totals[1]:.1f} | | | | |")
    return ways


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, help="a station data set (default: synthetic, of 32 stations)")
    parser.add_argument("--models", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument(
        "--stride", type=int, help="default 23 on a GPU and 411 on a CPU; 1 times whole epochs"
    )
    parser.add_argument("--seeds", type=int, help="the most in one process: 10 on a GPU, 3 on a CPU")
    parser.add_argument(
        "--set", action="append", default=[], metavar="PARAM=VALUE", help="for all but the eager baseline"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        return table(options, Path(scratch))


if __name__ == "__main__":
    main()

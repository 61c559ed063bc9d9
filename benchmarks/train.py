"""Times each station model through the real regression task: eager baselines against the tuned path.

    make bench-train ARGS="--data data/stations"
    make bench-train ARGS="--models stgode --set precision=bf16 --set compile=false"

The first epoch holds start-up, compilation and capture. The later ones, validation included, give the time of
an epoch. A GPU is timed by the clock, and a CPU by its processes' CPU time.
"""

import argparse
import contextlib
import logging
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
from torch.utils.flop_counter import FlopCounterMode

from campaign import Run
from campaign_jobs.stations.forecaster import build_model
from campaign_jobs.stations.prepare import prepare
from campaign_jobs.stations.synthetic import synthetic_network
from campaign_jobs.stations.task import RegressionParams
from campaign_jobs.stations.train import regression
from campaign_jobs.stations.variables import HOURS_IN

RUNS = {"agcrn": 50, "clcrn": 50, "mtgode": 50, "stgode": 40}  # in the full campaign
GPU = torch.cuda.is_available()
TUNED = {
    "cuda_graphs": True,
    "fused_adam": True,
    "compile": True,
    "precision": "tf32",
    "eval_batch_size": 512,
}
clock = time.monotonic if GPU else time.process_time


class TimedRun(Run):
    def log(self, values):
        self.ends = [*getattr(self, "ends", []), clock()]


def peak_memory():
    if GPU:
        return torch.cuda.max_memory_reserved()
    # getrusage would report the parent's peak, which survives exec.
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def train(params, seeds, folder, cache, barrier):
    """One process. Gives the seconds of its later epochs, its seconds in all, and its peak bytes."""
    began = clock()
    runs = [TimedRun(params, seed, folder / str(seed), cache=cache) for seed in seeds]
    tasks = {run: regression(run) for run in runs}
    warm = None
    logging.basicConfig(format="%(message)s")  # a fall-back to eager must still be heard
    with open(os.devnull, "w") as quiet, contextlib.redirect_stdout(quiet), contextlib.redirect_stderr(quiet):
        while tasks:
            # Seeds wait for each other, so that the timed span holds the later epochs and nothing else.
            epochs = {run: len(getattr(run, "ends", [])) for run in tasks}
            fewest = min(epochs.values())
            if fewest and warm is None:
                barrier.wait()
                warm = clock()
            for run in [run for run in tasks if epochs[run] == fewest]:
                try:
                    next(tasks[run])
                except StopIteration:
                    del tasks[run]
    ended = max(run.ends[-1] for run in runs)
    return ended - warm, clock() - began, peak_memory()


def guarded(*arguments):
    try:
        return train(*arguments)
    except BaseException:
        arguments[-1].abort()  # or the other processes would wait for ever
        raise


def measure(params, processes, seeds, cache):
    """Seconds per run and later epoch, seconds per run in all, and peak memory."""
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        context.Manager() as manager,
        ProcessPoolExecutor(processes, context, max_tasks_per_child=1) as pool,
    ):
        barrier = manager.Barrier(processes)
        jobs = [
            pool.submit(guarded, params, range(42 + n, 42 + n + seeds), Path(folder), cache, barrier)
            for n in range(processes)
        ]
        epochs, whole, memory = zip(*(job.result() for job in jobs), strict=True)
    combine, runs = max if GPU else sum, processes * seeds
    return combine(epochs) / runs / (params["max_epochs"] - 1), combine(whole) / runs, sum(memory)


def epoch_flops(params, data):
    """Operations in the products of one epoch, forward and backward, with validation."""
    model = build_model(params, data, [params.target])
    with FlopCounterMode(display=False) as counter:
        y = model(torch.zeros(params.batch_size, HOURS_IN, *data.inputs.shape[1:]))
        forward = counter.get_total_flops()
        y.sum().backward()
    train, val = (len(data.split.starts(part, params.stride)) for part in ("train", "val"))
    return (train * counter.get_total_flops() + val * forward) / params.batch_size


def peak_flops(precision):
    """The best rate of a large matrix product on this device: the limit that a program can reach."""
    size, device = (8192, "cuda") if GPU else (1024, "cpu")
    torch.set_float32_matmul_precision("high" if GPU and precision == "tf32" else "highest")
    square = torch.randn(size, size, device=device).to(
        torch.bfloat16 if GPU and precision == "bf16" else torch.float32
    )
    times = []
    for _ in range(8):
        began = clock()
        float((square @ square)[0, 0])
        times.append(clock() - began)
    return 2 * size**3 / min(times)


def made_up_data(folder):
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from station_networks import write

    return write(folder, synthetic_network(stations=32))


def main(options, scratch):
    torch.set_num_threads(1)
    source = options.data.absolute() if options.data else made_up_data(scratch / "data")
    data = prepare(source, scratch / "cache")
    tuned = (TUNED if GPU else {}) | {k: yaml.safe_load(v) for k, v in (s.split("=", 1) for s in options.set)}
    paths = {
        "eager": ({}, 1, 1),
        "3 processes": ({}, 3, 1),
        f"tuned, {options.seeds} seeds": (tuned, 1, options.seeds),
    }
    limits = {precision: peak_flops(precision) for precision in {"fp32", tuned.get("precision", "fp32")}}
    if GPU:
        torch.cuda.empty_cache()
    windows = [len(data.split.starts("train", stride)) for stride in (options.stride, 1)]

    print(
        f"{torch.cuda.get_device_name() if GPU else 'CPU, one thread a process'}; torch {torch.__version__}"
    )
    shape = f"{data.inputs.shape[1]} stations, {windows[0]:,} of {windows[1]:,} training windows"
    print(f"{options.data or 'Synthetic data'}: {shape}")
    print(f"Tuned: one process, {tuned or 'no other option'}")
    print("Limit:", ", ".join(f"{rate / 1e9:,.0f} GFLOP/s in {name}" for name, rate in limits.items()), "\n")
    print("model   path              s/run/epoch  ratio  s/run in all  peak MB  of limit")
    mix = dict.fromkeys(paths, 0.0)
    for model in options.models:
        given = {"data": source, "model": model, "stride": options.stride}
        given |= {"max_epochs": options.epochs, "patience": options.epochs}
        flops, eager = epoch_flops(RegressionParams(**given), data), None
        for path, (extra, processes, seeds) in paths.items():
            params = RegressionParams(**given | extra).model_dump(mode="json")
            epoch, whole, memory = measure(params, processes, seeds, scratch / "cache")
            eager = eager or epoch
            mix[path] += RUNS[model] * epoch * windows[1] / windows[0]
            share = flops / epoch / limits[params["precision"]]
            row = f"{model:8}{path:17}{epoch:12.2f}{eager / epoch:7.2f}{whole:14.1f}"
            print(f"{row}{memory / 1e6:9,.0f}{share:10.1%}", flush=True)

    runs = sum(RUNS[model] for model in options.models)
    print(f"\nOne whole epoch of {runs} runs, scaled up from these times:")
    for path, seconds in mix.items():
        print(f"  {path:17}{seconds:10,.0f} s{mix['eager'] / seconds:7.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--data", type=Path, help="a station data set (default: synthetic, of the study's shape)"
    )
    parser.add_argument("--models", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--stride", type=int, default=7 if GPU else 411, help="1 times whole epochs")
    parser.add_argument("--epochs", type=int, default=3 if GPU else 2)
    parser.add_argument("--seeds", type=int, default=10 if GPU else 3, help="in the tuned process")
    parser.add_argument(
        "--set", action="append", default=[], metavar="PARAM=VALUE", help="for the tuned path"
    )
    arguments = parser.parse_args()
    if arguments.epochs < 2:
        parser.error("--epochs must be at least 2, since the first is not timed")
    with tempfile.TemporaryDirectory() as temporary:
        main(arguments, Path(temporary))

"""Speed and memory of the planetary study. All data here is synthetic.

python benchmarks/planets.py graph [--files 2 20]
python benchmarks/planets.py step [--device cuda]
"""

import argparse
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))


def write_archive(folder, count, steps):
    """Files of OpenMARS's shape: 35 levels of 36 × 72 cells, float32, uncompressed.

    As in the study, one year of six trains. In a record too short for that, one of two does.
    """
    import numpy as np
    from synthetic_planet import atmosphere

    data = atmosphere(steps, lat=36, lon=72, levels=35)
    years = 6 if count * steps >= 6 * 14 * 8 else 2
    for number in range(count):
        step = number * steps + np.arange(steps)
        part = data.assign(MY=("time", 28 + years * step // (count * steps)))
        part.assign_coords(time=(2671 + step / 12).astype(np.float32)).to_netcdf(folder / f"{number}.nc")
    return list(range(29, 28 + years))


def measure(what, folder, test_years, cold):
    """In a fresh process: seconds, CPU seconds and peak megabytes."""
    import xarray as xr

    from campaign_jobs.planets.build import prepare
    from campaign_jobs.planets.layout import Layout

    layout = Layout(test_years=test_years, start_ls=None, val_fraction=0.5)
    paths = sorted(folder.iterdir())
    xr.open_dataset(paths[0], decode_times=False).close()  # so that neither side times its imports
    for path in paths if cold else []:
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    with tempfile.TemporaryDirectory(dir=folder.parent) as cache:
        began = time.perf_counter(), time.process_time()
        if what == "build":
            prepare(folder, layout, Path(cache))
        else:
            for path in paths:
                with xr.open_dataset(path, decode_times=False) as data:
                    data[layout.variables].load()
        spent = time.perf_counter() - began[0], time.process_time() - began[1]
    return *spent, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def apart(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def graph(options):
    for count in options.files:
        with tempfile.TemporaryDirectory() as root:
            folder = Path(root, "archive")
            folder.mkdir()
            years = apart(write_archive, folder, count, options.steps)
            size = sum(path.stat().st_size for path in folder.iterdir())
            for cold in (True, False):
                runs = {"read": [], "build": []}
                for what in [*runs] * options.repeats:
                    runs[what].append(apart(measure, what, folder, years, cold))
                # The least disturbed repeat of each: the cost of a page fault varies severalfold.
                read, build = ([*map(min, zip(*side, strict=True))] for side in runs.values())
                print(
                    f"{count} files, {size / 1e9:.2f} GB, {'from disk' if cold else 'from the page cache'}: "
                    f"building takes {build[0] / read[0]:.2f}× the time of reading ({build[0]:.2f} s and "
                    f"{read[0]:.2f} s) and {build[1] / read[1]:.2f}× the CPU time; "
                    f"peak memory {build[2]:.0f} MB, reading {read[2]:.0f} MB"
                )


def step(options):
    """Forward, loss, backward, clipping and AdamW on one batch of the real shape: 8 slices of 288 nodes."""
    import torch
    from plain_magma import PlainMagma

    from campaign_jobs.planets.loss import total_loss
    from campaign_jobs.training.adam import Adam
    from campaign_jobs.training.device import choose
    from campaign_jobs.training.params import TrainingParams
    from campaign_models.magma import Magma, Persistence, Sizes
    from campaign_models.magma_graph import Lattice

    params = TrainingParams(lr=0.002, weight_decay=1e-4, clip=1.0, device=options.device)
    device = choose(params)
    torch.set_default_device(device)
    torch.manual_seed(0)
    sizes = Sizes(6, 8, 81, 5 if options.levels else 0, 3, 7, regime=True)
    features, targets = torch.randn(8, 288, 81), torch.randn(8, 288, 3, 7)
    column, storm = torch.randn(8, sizes.channels, options.levels, 288), torch.rand(8, 288) < 0.1
    similar = torch.rand(8, 288, 288).topk(5).indices
    edges = Lattice(12, True, similar).edges()
    forms = {"fast": Magma, "a message an edge": PlainMagma, "scatter, then a product a type": PlainMagma}
    models = {
        name: form(sizes, Persistence(sizes, torch.ones(6), torch.zeros(6))) for name, form in forms.items()
    }
    models["scatter, then a product a type"].per_edge = False
    for model in models.values():
        model.load_state_dict(models["fast"].state_dict())
    optimisers = {name: Adam(model, params, device) for name, model in models.items()}
    clock = time.process_time if device.type == "cpu" else time.perf_counter
    seconds, first = {name: [] for name in models}, {}
    for _ in range(options.repeats + 1):
        for name, model in models.items():
            torch.manual_seed(1)
            optimisers[name].schedule(1)
            began = clock()
            output = model(features, column, Lattice(12, True, similar) if name == "fast" else edges)
            loss = total_loss(output, targets, storm, torch.ones(7), 0.25)
            optimisers[name].backward(loss, add=False)
            assert optimisers[name].step(loss.detach())
            seconds[name].append(clock() - began)
            first.setdefault(name, output.forecast.detach())
    fast = statistics.median(seconds.pop("fast")[1:])
    for name, times in seconds.items():
        print(
            f"{statistics.median(times[1:]) / fast:.2f}× faster than {name} "
            f"({fast:.2f} s and {statistics.median(times[1:]):.2f} s a step); "
            f"forecasts differ by at most {(first[name] - first['fast']).abs().max():.1e}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["graph", "step"])
    parser.add_argument("--files", type=int, nargs="+", default=[2, 20])
    parser.add_argument("--steps", type=int, default=360, help="in a file, as in the archive")
    parser.add_argument("--levels", type=int, default=35, help="0 leaves out the column branch")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    {"graph": graph, "step": step}[options.what](options)

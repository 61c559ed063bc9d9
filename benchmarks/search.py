"""How much compute an adaptive search saves, and what it costs. docs/benchmarks.md has the method."""

import argparse
import contextlib
import io
import math
import os
import resource
import statistics
import tempfile
import time
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import optuna
from searching import training
from sklearn.datasets import load_digits

import campaign

SPACE = {
    "lr": {"log": [1e-4, 1]},
    "momentum": {"uniform": [0, 0.99]},
    "decay": {"log": [1e-6, 0.1]},
    "dropout": {"uniform": [0, 0.7]},
    "scale": {"log": [0.1, 10]},
}
RANDOM_TRIALS = 60
BUDGET = RANDOM_TRIALS * training.EPOCHS
# A trial that costs nothing leaves the cost of the search itself.
FREE = """
def trial(run):
    run.log(epoch=1, val_loss=abs(run.params["lr"] - 0.01))
    return {"val_loss": abs(run.params["lr"] - 0.01)}
"""


def suggest(trial):
    return {
        name: trial.suggest_float(name, *bounds, log=kind == "log")
        for name, each in SPACE.items()
        for kind, bounds in each.items()
    }


def direct(data, sampler, pruner, count):
    """Each trial's epochs and score, from Optuna in this process."""
    study = optuna.create_study(sampler=sampler, pruner=pruner)
    for _ in range(count):
        trial = study.ask()
        for epoch, loss in enumerate(training.losses(data, **suggest(trial)), 1):
            trial.report(loss, epoch)
            if pruned := epoch < training.EPOCHS and trial.should_prune():
                break
        if pruned or not math.isfinite(loss):
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)
            yield epoch, math.inf
        else:
            study.tell(trial, loss)
            yield epoch, loss


def submit(name, **group):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return campaign.submit({"name": name, "groups": {"main": group}}, local=True, workers=1)


def search(name, task, trials, **group):
    spec = {"trials": trials, "prune": True, "space": SPACE}
    return submit(name, task=task, search=spec, select="val_loss", **group)


def ours(data, repeat, step, most):
    """The same from campaign. The search is extended `step` trials at a time, for as long as it is asked."""
    for first in range(0, most, step):
        group = {"params": {"data": data}, "sample_seed": repeat}
        results = campaign.read(search(f"repeat-{repeat}", "training:train", first + step, **group))
        for run in results.runs[first:]:
            loss = run.metrics.get("val_loss", math.nan)
            yield len(results.history(run)), loss if math.isfinite(loss) and not run.pruned else math.inf


def share_to_reach(target, trials):
    """The epochs trained until a trial matched the target, as a share of the random search's."""
    spent = 0
    for epochs, loss in trials:
        spent += epochs
        if loss <= target:
            return spent / BUDGET
        if spent > BUDGET:
            break
    return math.inf


def saving(data, repeats, most=200):
    shares = {"campaign": [], "Optuna": []}
    for repeat in range(repeats):
        plain = optuna.samplers.RandomSampler(repeat), optuna.pruners.NopPruner()
        target = min(loss for _, loss in direct(data, *plain, RANDOM_TRIALS))
        # With the same seed, TPE's first trials would be those of the random search.
        adaptive = optuna.samplers.TPESampler(seed=repeats + repeat), optuna.pruners.MedianPruner()
        shares["Optuna"].append(share_to_reach(target, direct(data, *adaptive, most)))
        shares["campaign"].append(share_to_reach(target, ours(data, repeat, 20, most)))
        print(
            f"repeat {repeat}: best random loss {target:.4f};",
            *(f"{k} {v[-1]:.2f}" for k, v in shares.items()),
        )
    for name, each in shares.items():
        within = sum(share <= 0.5 for share in each)
        print(f"{name}: median share {statistics.median(each):.2f}; at most half in {within} of {repeats}")


def cpu_seconds(work):
    def used():
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    before = used()
    work()
    return used() - before


def cost(trials):
    Path("free.py").write_text(FREE)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    for name, work in {
        "campaign, a search": lambda: search("cost", "free:trial", trials),
        "campaign, a grid": lambda: submit("grid", task="free:trial", grid={"lr": range(trials)}),
        "Optuna in one process": lambda: study.optimize(
            lambda trial: abs(suggest(trial)["lr"] - 0.01), trials
        ),
    }.items():
        print(f"{name}: {cpu_seconds(work) / trials:.3f} CPU-seconds a trial, at {trials:,} trials")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--trials", type=int, default=1000, help="for the cost of the search itself")
    args = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    source = Path(training.__file__).read_text()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("training.py").write_text(source)
        x, y = load_digits(return_X_y=True)
        np.savez("digits.npz", x=x / 16, y=y)
        if args.repeats:
            saving(os.path.abspath("digits.npz"), args.repeats)
        if args.trials:
            cost(args.trials)

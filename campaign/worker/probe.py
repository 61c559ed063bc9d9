"""The task of `campaign doctor --job`: what does a run see on a worker?"""

from __future__ import annotations

import importlib.util
import sys

from campaign.run import Run, Trial

SEEDS = 4  # that the trial may put into one process


def probe(run: Run) -> dict[str, object]:
    # First, as a trial forks, which a process cannot do once it has used CUDA.
    found = _trial(run) if run.params["trial"] else {}
    return {**found, **_python_and_cuda(run)}


def _trial(run: Run) -> dict[str, str]:
    module, _, function = run.params["trial"].partition(":")
    trial = Trial({}, run.seed, run.dir / "trial", gpus=run.gpus)
    trial.most_seeds = SEEDS
    try:
        return {"way": getattr(importlib.import_module(module), function)(trial)["summary"]}
    except Exception as error:  # whatever it is, the user should hear of it and of the rest
        return {"failure": f"{type(error).__name__}: {error}"}


def _python_and_cuda(run: Run) -> dict[str, float]:
    print(f"Python {sys.version.split()[0]} at {sys.executable}")
    (run.dir / "probe").write_bytes(b"written on a worker")
    if importlib.util.find_spec("torch") is None:
        return {"torch": 0, "cuda": 0}
    import torch

    print(f"torch {torch.__version__}, built for CUDA {torch.version.cuda}")
    if not torch.cuda.is_available():
        return {"torch": 1, "cuda": 0}
    ones = torch.ones(64, 64, device="cuda")
    print(torch.cuda.get_device_name())
    return {"torch": 1, "cuda": float((ones @ ones).sum().item() == 64**3)}

"""`make gpu-check`: the tests that need a GPU, then each station model's trial and benchmark.

It takes the options of train.py, and fails if a test does, or if a trial refuses CUDA graphs.
"""

import subprocess
import sys
import time
from pathlib import Path

import train

from campaign import InputError
from campaign_jobs.training.device import choose
from campaign_jobs.training.params import TrainingParams

if __name__ == "__main__":
    began = time.monotonic()
    try:
        train.apart(choose, TrainingParams(device="cuda"), 0)
    except InputError as error:
        sys.exit(f"{error}\n`make bench-train` runs the trial and the benchmark on a CPU.")
    # Compiling would take a large share of the time. `make test` covers it.
    command = [sys.executable, "-m", "pytest", "-q", "tests/training", "-k", "on_a_gpu and not compile"]
    tests = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    print(tests.stdout + tests.stderr if tests.returncode else f"Tests: {tests.stdout.splitlines()[-1]}")
    failed = [f"graphs for {model}" for model, way in train.main().items() if not way["graphs"]]
    if tests.returncode:
        failed.append("the tests")
    print(f"\n{(time.monotonic() - began) / 60:.1f} minutes.")
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}.")
